"""Losses on real numbers."""

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.targets import Targets
from hornbeam.objectives.pointwise import Pointwise, row_derivatives
from hornbeam.objectives.weights import with_positive_weight
from hornbeam.runtime.collective import ALONE, Collective
from hornbeam.runtime.spans import F64
from hornbeam.runtime.vectors import Vector


class SquaredError(Pointwise):
    name, default_metric, has_unit_hessian = "reg:squarederror", "rmse", True

    def row_weights(
        self, targets: Targets, collective: Collective = ALONE
    ) -> NDArray[np.float64] | None:
        return with_positive_weight(targets.weight, targets, self.params)

    @staticmethod
    @row_derivatives
    def derivatives(margin: Vector, label: Vector, settings: F64) -> tuple[Vector, Vector]:
        return margin - label, 1.0
