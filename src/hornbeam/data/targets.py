"""Everything that is known per row, apart from the features."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclasses.dataclass(frozen=True, eq=False)
class Targets:
    """Checked, C-contiguous arrays whose last axis is the row. They are never written to."""

    rows: int
    label: NDArray[np.float64] | None = None  # (targets, rows); a class is its code 0..K-1
    weight: NDArray[np.float64] | None = None  # (rows,); a query's weight stands on all its rows
    base_margin: NDArray[np.float64] | None = None  # (outputs, rows); replaces the intercept
    query: NDArray[np.int64] | None = None  # (rows,) codes 0..Q-1, in any row order
    lower_bound: NDArray[np.float64] | None = None  # (rows,), for interval censoring
    upper_bound: NDArray[np.float64] | None = None

    def take(self, rows: NDArray[np.integer[Any]]) -> "Targets":
        arrays = {
            name: np.take(values, rows, axis=-1)
            for name, values in vars(self).items()
            if isinstance(values, np.ndarray)
        }
        if "query" in arrays:
            arrays["query"] = np.unique(arrays["query"], return_inverse=True)[1]
        return Targets(len(rows), **arrays)
