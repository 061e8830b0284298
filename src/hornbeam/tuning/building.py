"""Trains a plan's members on all the rows, and makes one forest of their weighted sum."""

import contextlib
import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hornbeam.model import Forest, Model
from hornbeam.model.forest import take_runs
from hornbeam.params import Params
from hornbeam.training.dataset import Dataset
from hornbeam.training.trainer import Trainer
from hornbeam.tuning.clock import Clock


@dataclasses.dataclass(frozen=True)
class Member:
    name: str
    params: Params
    rounds: int
    weight: float = 1.0


def build(members: Sequence[Member], data: Dataset, clock: Clock, held: Dataset | None) -> Model:
    """The members take turns, so the first rounds of the model are the first rounds of each, and
    training can stop anywhere. The model has the first member's parameters, and that one's
    scores on `held`."""
    turns = _turns([member.rounds for member in members])
    evals = [] if held is None else [("holdout", held)]
    history: dict[str, dict[str, list[float]]] = {}
    with contextlib.ExitStack() as stack:
        trainers = [stack.enter_context(Trainer(members[0].params, data, evals))]
        trainers += [stack.enter_context(Trainer(each.params, data)) for each in members[1:]]
        for done, turn in enumerate(turns.tolist(), 1):
            trainers[turn].boost()
            for score in trainers[turn].evaluate() if evals else ():
                history.setdefault(score.data, {}).setdefault(score.metric, []).append(score.value)
            if clock.is_up("Training", done):
                turns = turns[:done]
                break
        models = [trainer.model() for trainer in trainers]
    model = _weighted_sum(models, [member.weight for member in members], turns)
    return dataclasses.replace(model, history=history)


def _turns(rounds: list[int]) -> NDArray[np.int64]:
    """Which member each round belongs to."""
    progress = np.concatenate([np.arange(count) / max(count, 1) for count in rounds])
    return np.repeat(np.arange(len(rounds)), rounds)[np.argsort(progress, kind="stable")]


def _weighted_sum(models: list[Model], weights: list[float], turns: NDArray[np.int64]) -> Model:
    """All the models have one intercept, since they have one objective and the same rows."""
    if weights == [1.0]:
        return models[0]
    forest = Forest.join([_scaled(m.forest, w) for m, w in zip(models, weights, strict=True)])
    round_start, trees = take_runs(forest.round_start, np.argsort(np.argsort(turns, kind="stable")))
    too_fine = {feature for model in models for feature in model.finer_than_float32}
    return dataclasses.replace(
        models[0],
        forest=forest.take_trees(trees, round_start),
        finer_than_float32=tuple(sorted(too_fine)),
    )


def _scaled(forest: Forest, weight: float) -> Forest:
    scaled = forest.scaled(np.full(forest.trees, weight))
    return dataclasses.replace(scaled, gain=forest.gain * weight)
