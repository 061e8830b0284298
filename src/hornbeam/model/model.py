"""Everything that affects a prediction, and the record of how it was trained."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.schema import Schema
from hornbeam.model.derived import Derived
from hornbeam.model.forest import Forest
from hornbeam.params import Params

ENSEMBLE_RECORD = "hornbeam.ensemble"  # the attribute in which such an estimator keeps the rest


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """A row's margin is the intercept plus the leaves it reaches; the objective transforms it."""

    schema: Schema
    forest: Forest
    intercept: NDArray[np.float64]  # (outputs,), as margins
    params: Params
    classes: tuple[Any, ...] | None = None  # a classifier's labels, in order of their codes
    best_round: int | None = None  # zero-based; predictions stop after it unless told otherwise
    best_score: float | None = None
    attributes: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # Per evaluation set and metric, the score after each round.
    history: Mapping[str, Mapping[str, list[float]]] = dataclasses.field(default_factory=dict)
    # Features with a split between training values that float32 cannot tell apart.
    finer_than_float32: tuple[int, ...] = ()
    derived: Derived | None = None  # if given, the trees' features are not the schema's columns

    @functools.cached_property
    def _over_derived(self) -> "Model":
        assert self.derived is not None
        schema = self.derived.schema(self.schema, self.classes)
        return dataclasses.replace(self, schema=schema, derived=None)

    @property
    def expanded(self) -> "Model":
        """The model whose schema lists the features that the trees split on."""
        return self if self.derived is None else self._over_derived

    @property
    def outputs(self) -> int:
        return len(self.intercept)

    @property
    def default_rounds(self) -> range:
        """The rounds that predictions and explanations use."""
        return range(self.forest.rounds if self.best_round is None else self.best_round + 1)
