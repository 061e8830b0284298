"""What the trainer asks of a loss."""

import abc
from collections.abc import Callable
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.targets import Targets
from hornbeam.params import Params
from hornbeam.runtime.collective import Collective
from hornbeam.runtime.spans import I32, F32x2, F64x2
from hornbeam.runtime.team import Team

# Fills the gradient and hessian arrays from the margins as they now are, given the round's number.
GradientStep = Callable[[Team, int], None]
# Given the team, an output, each row's leaf (0..leaves-1, or -1 for a row that the tree did not
# see) and the number of leaves: the step in each leaf, before shrinkage, that minimises the loss.
LeafFit = Callable[[Team, int, I32, int], NDArray[np.float64]]


class Objective(abc.ABC):
    name: ClassVar[str]
    default_max_delta_step: ClassVar[float] = 0.0

    def __init__(self, params: Params) -> None:
        self.params = params

    @property
    @abc.abstractmethod
    def default_metric(self) -> str: ...

    @abc.abstractmethod
    def check(self, targets: Targets) -> None:
        """Raise `DataError`, naming the row, if a label is absent or outside the loss's domain."""

    @abc.abstractmethod
    def outputs(self, targets: Targets, collective: Collective) -> int:
        """How many margins a row has."""

    def row_weights(self, targets: Targets) -> NDArray[np.float64] | None:
        """What the grower multiplies each row's gradient and hessian by."""
        return targets.weight

    @abc.abstractmethod
    def intercept(
        self, targets: Targets, outputs: int, team: Team, collective: Collective
    ) -> NDArray[np.float64]:
        """Each output's starting margin: from `base_score` if given, else the best constant."""

    @abc.abstractmethod
    def gradients(
        self,
        targets: Targets,
        margin: F64x2,
        gradient: F32x2,
        hessian: F32x2,
        collective: Collective,
    ) -> GradientStep:
        """Bind a fit's arrays, each (outputs, rows). The step leaves `row_weights` out."""

    def leaf_fit(self, targets: Targets, margin: F64x2, collective: Collective) -> LeafFit | None:
        """For a loss without useful curvature, how to set leaves in place of the Newton step."""
        return None

    def transform(self, margin: NDArray[np.float64]) -> NDArray[np.float64]:
        """Predictions from margins of shape (rows, outputs), which it may overwrite."""
        return margin
