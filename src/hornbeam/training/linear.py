"""What linear leaves ask of a fit's data and loss."""

import numpy as np

from hornbeam.data.table import DenseTable
from hornbeam.errors import ParameterError
from hornbeam.objectives.base import LeafFit
from hornbeam.runtime.spans import F64x2
from hornbeam.training.dataset import Dataset


def values_for_slopes(data: Dataset, leaf_fit: LeafFit | None) -> F64x2:
    """The features as they are, (features, rows)."""
    if leaf_fit is not None:
        raise ParameterError("linear_leaves need a loss with curvature, which this objective lacks")
    if not data.is_whole or not isinstance(data.table, DenseTable):
        raise ParameterError("linear_leaves need dense data, in memory on one machine")
    return np.ascontiguousarray(data.table.to_numpy().T)
