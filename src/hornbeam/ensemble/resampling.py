"""The bootstrap, as a count of each row's copies."""

import numpy as np

from hornbeam.runtime.spans import F64


def copies(weight: F64, luck: F64) -> F64:
    """How often each row is drawn, in proportion to its weight, by numbers uniform in [0, 1)."""
    edges = np.cumsum(weight)
    # Looking rising edges up among sorted draws is many times quicker than the other way round.
    below = np.searchsorted(np.sort(luck), edges / edges[-1])
    return np.diff(below, prepend=0).astype(np.float64)
