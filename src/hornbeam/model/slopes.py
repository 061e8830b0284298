"""Linear leaves: a leaf adds `slope * (x - centre)` for each of a few features, beside its value.

`x` is first clipped to the range that the leaf saw in training, so nothing is extrapolated. A
missing `x` adds nothing. `Forest.slopes` is (nodes, terms, FIELDS); a term not in use has slope 0.
A margin takes the leaf's value and then each term in turn, in training and in every engine.
"""

from hornbeam.runtime.jit import helper
from hornbeam.runtime.simd import maximum, minimum, select
from hornbeam.runtime.spans import F64
from hornbeam.runtime.vectors import Vector

FEATURE, SLOPE, CENTRE, LOWEST, HIGHEST = range(5)
FIELDS = 5


@helper(inline=True)
def offset_of(term: F64, value: float) -> float:
    """How far a value counts as being from the centre."""
    return clipped_offset(value, term[CENTRE], term[LOWEST], term[HIGHEST])


@helper(inline=True)
def clipped_offset(value: Vector, centre: Vector, lowest: Vector, highest: Vector) -> Vector:
    return select(value == value, minimum(maximum(value, lowest), highest) - centre, 0.0)


@helper(inline=True)
def added_by(term: F64, value: Vector) -> Vector:
    return term[SLOPE] * offset_of(term, value)
