"""Losses that are a formula of one margin and one label."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hornbeam.data.targets import Targets
from hornbeam.metrics.labels import labels_of
from hornbeam.metrics.pointwise import settings_table, task_around
from hornbeam.objectives.base import GradientStep, Objective
from hornbeam.runtime.collective import Collective
from hornbeam.runtime.jit import Task, helper
from hornbeam.runtime.mathematics import LANES
from hornbeam.runtime.simd import convert, load_part, maximum, minimum, splat, store_part
from hornbeam.runtime.spans import F32x2, F64x2
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.sums import BLOCK, mean_of
from hornbeam.runtime.team import Team
from hornbeam.runtime.vectors import Vector

LEAST_HESSIAN = 1e-16  # of losses on probabilities, as in XGBoost
_LARGEST = 1e36


class Derivatives(Struct):
    margin: F64x2  # (outputs, rows)
    label: F64x2  # (1 or outputs, rows)
    settings: F64x2  # (outputs, any)
    gradient: F32x2  # (outputs, rows)
    hessian: F32x2


@helper
def finite32(values: Vector) -> Vector:
    """A float vector or scalar as a vector of finite float32."""
    return minimum(
        splat(np.float32(_LARGEST), LANES), maximum(-_LARGEST, convert(values, np.float32))
    )


def row_derivatives(formula: Callable[..., Any]) -> Task:
    """Compile `formula(margin, label, settings) -> (gradient, hessian)`, on float64 vectors."""
    derivatives = helper(inline=True)(formula)

    def fill(state: Derivatives, block: int, thread: int) -> None:
        first = block * BLOCK
        stop = minimum(first + BLOCK, state.margin.shape[1])
        for output in range(len(state.margin)):
            margin, settings = state.margin[output], state.settings[output]
            label = state.label[minimum(output, len(state.label) - 1)]
            for row in range(first, stop, LANES):
                gradient, hessian = derivatives(
                    load_part(margin, row, LANES), load_part(label, row, LANES), settings
                )
                store_part(state.gradient[output], row, finite32(gradient))
                store_part(state.hessian[output], row, finite32(hessian))

    return task_around(formula, fill)


class Pointwise(Objective):
    derivatives: ClassVar[Task]  # made by `row_derivatives`

    def settings(self, targets: Targets) -> ArrayLike:
        """The numbers that the formula gets: one list for all outputs, or a list for each."""
        return ()

    def label_means(self, targets: Targets, collective: Collective) -> NDArray[np.float64]:
        weight, labels = self.row_weights(targets, collective), labels_of(targets, self.name)
        return np.array([mean_of(label, weight, collective) for label in labels])

    def best_constant(
        self, targets: Targets, outputs: int, team: Team, collective: Collective
    ) -> NDArray[np.float64]:
        return self.intercept_of(self.label_means(targets, collective))

    def gradients(
        self,
        targets: Targets,
        margin: F64x2,
        gradient: F32x2,
        hessian: F32x2,
        collective: Collective,
    ) -> GradientStep:
        state = Derivatives(
            margin=margin,
            label=labels_of(targets, self.name),
            settings=settings_table(self.settings(targets), len(margin)),
            gradient=gradient,
            hessian=hessian,
        )
        address, blocks = self.derivatives.address(), -(-targets.rows // BLOCK)
        return lambda team, round_number: team.run(address, state, blocks)
