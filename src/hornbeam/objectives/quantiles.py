"""Medians, quantiles and expectiles."""

from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hornbeam.data.targets import Targets
from hornbeam.metrics.labels import checked_labels
from hornbeam.metrics.links import in_order_of
from hornbeam.metrics.regression import levels
from hornbeam.objectives.base import LeafFit
from hornbeam.objectives.leaves import LeafFitter, best_constants
from hornbeam.objectives.pointwise import Pointwise, row_derivatives
from hornbeam.objectives.solvers import quantile_step, root_step
from hornbeam.params import Params
from hornbeam.runtime.collective import Collective
from hornbeam.runtime.jit import Task
from hornbeam.runtime.simd import select
from hornbeam.runtime.spans import F64, F64x2
from hornbeam.runtime.team import Team
from hornbeam.runtime.vectors import Vector


class _AtLevels(Pointwise):
    """An output for each level, or with one level an output for each label."""

    solver: ClassVar[Task]

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self.transform = in_order_of(getattr(params, f"{self.default_metric}_alpha", None) or ())

    @property
    def levels(self) -> tuple[float, ...]:
        return levels(self.params, f"{self.default_metric}_alpha", self.name)

    def settings(self) -> ArrayLike:
        return np.array(self.levels)[:, None]

    def check(self, targets: Targets) -> None:
        checked_labels(targets, self.name, self.domain, single=len(self.levels) > 1)

    def outputs(self, targets: Targets, collective: Collective) -> int:
        return max(len(self.levels), super().outputs(targets, collective))

    def best_constant(
        self, targets: Targets, outputs: int, team: Team, collective: Collective
    ) -> NDArray[np.float64]:
        return best_constants(self.solver, self.settings(), targets, outputs, team, collective)


class Quantile(_AtLevels):
    name, default_metric, has_unit_hessian = "reg:quantileerror", "quantile", True
    solver = quantile_step

    @staticmethod
    @row_derivatives
    def derivatives(margin: Vector, label: Vector, settings: F64) -> tuple[Vector, Vector]:
        return select(
            margin > label, 1 - settings[0], select(margin < label, -settings[0], 0.0)
        ), 1.0

    def leaf_fit(self, targets: Targets, margin: F64x2, collective: Collective) -> LeafFit:
        return LeafFitter(self.solver, self.settings(), targets, margin, collective)


class AbsoluteError(Quantile):
    name, default_metric, levels = "reg:absoluteerror", "mae", (0.5,)

    @staticmethod
    @row_derivatives
    def derivatives(margin: Vector, label: Vector, settings: F64) -> tuple[Vector, Vector]:
        return select(margin > label, 1.0, select(margin < label, -1.0, 0.0)), 1.0


class Expectile(_AtLevels):
    name, default_metric = "reg:expectileerror", "expectile"

    @staticmethod
    @row_derivatives
    def derivatives(margin: Vector, label: Vector, settings: F64) -> tuple[Vector, Vector]:
        side = select(margin < label, settings[0], 1 - settings[0])
        return side * (margin - label), side

    @staticmethod
    @root_step
    def solver(error: Vector, margin: Vector, settings: F64) -> tuple[Vector, Vector]:
        side = select(error < 0.0, settings[0], 1 - settings[0])
        return side * error, side
