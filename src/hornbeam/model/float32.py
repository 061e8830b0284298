"""Thresholds that act on float64 values as XGBoost's act on their float32 roundings."""

import numpy as np
from numpy.typing import NDArray

LARGEST = float(np.finfo(np.float32).max)


def boundary(threshold: NDArray[np.float32]) -> NDArray[np.float64]:
    """For each threshold, the least float64 that rounds to it or to a greater float32."""
    beyond = 2.0**128  # where the float32 after the largest would be
    with np.errstate(over="ignore", invalid="ignore"):
        below = np.nextafter(threshold, np.float32(-np.inf)).astype(np.float64)
        middle = (below.clip(-beyond) + threshold.astype(np.float64).clip(None, beyond)) / 2
        rounds_up = middle.astype(np.float32) >= threshold
    # One step up, without the cost of nextafter: the middle is never zero.
    middle.view(np.int64)[...] += ~rounds_up * (1 - 2 * np.signbit(middle))
    middle[threshold == -np.inf] = -np.inf
    return middle


def readable(threshold: NDArray[np.float64]) -> NDArray[np.float64]:
    """Thresholds for display: an imported boundary as the float32 that it came from."""
    with np.errstate(over="ignore"):
        rounded = threshold.astype(np.float32)
    return np.where(boundary(rounded) == threshold, rounded, threshold)
