"""What is worked out from two numeric columns."""

import numpy as np

from hornbeam.runtime.jit import helper

PAIR_PARTS = ("difference", "sum", "ratio")
PARTS_OF_A_PAIR = len(PAIR_PARTS)


@helper
def pair_part(one: float, other: float, scale: float, shift: float, part: int) -> float:
    """`scale` gives the other column the spread of the first. `shift` centres a difference or a
    sum, so that float32 can hold it. A ratio is kept within -1 and 1, and 0 over 0 is missing."""
    scaled = other * scale
    if part == 0:
        return one - scaled - shift
    if part == 1:
        return one + scaled - shift
    size = abs(one) + abs(scaled)
    return one / size if size > 0 else np.nan
