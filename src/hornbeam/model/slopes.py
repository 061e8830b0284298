"""Linear leaves: a leaf adds `slope * (x - centre)` for each of a few features, beside its value.

`x` is first clipped to the range that the leaf saw in training, so nothing is extrapolated. A
missing `x` adds nothing. `Forest.slopes` is (nodes, terms, FIELDS); a term not in use has slope 0.
"""

from hornbeam.runtime.jit import helper
from hornbeam.runtime.simd import maximum, minimum, select
from hornbeam.runtime.spans import F64

FEATURE, SLOPE, CENTRE, LOWEST, HIGHEST = range(5)
FIELDS = 5


@helper(inline=True)
def offset_of(term: F64, value: float) -> float:
    """How far a value counts as being from the centre."""
    clipped = minimum(maximum(value, term[LOWEST]), term[HIGHEST])
    return select(value == value, clipped - term[CENTRE], 0.0)
