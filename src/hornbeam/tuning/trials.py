"""One kind of trees, trained on all the folds in step until their held-out loss stops falling."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Sequence

import numpy as np

from hornbeam.params import Params
from hornbeam.runtime.spans import F64x2
from hornbeam.training.dataset import Dataset
from hornbeam.training.trainer import Trainer
from hornbeam.tuning.clock import Clock

_LEAST_PATIENCE, _PATIENCE_PER_ROUND = 12, 0.15
_LEAST_PROGRESS = 1e-4  # as a share of the loss


@dataclasses.dataclass(frozen=True, eq=False)
class Trial:
    name: str
    params: Params
    rounds: int  # the best number
    loss: float  # after those rounds; less is better, whatever the metric
    margin: F64x2  # (outputs, held-out rows), after those rounds
    curves: dict[str, list[float]]  # by metric, the folds' mean after each round
    seconds_per_round: float  # of one fold
    was_cut_short: bool


@dataclasses.dataclass(frozen=True)
class Stopping:
    most_rounds: int
    patience: float | None = None  # by default it grows with the rounds; infinity keeps them all

    def is_stale(self, rounds: int, best: int) -> bool:
        return rounds - best >= (self.patience or _LEAST_PATIENCE + _PATIENCE_PER_ROUND * best)


def run_trial(
    name: str,
    params: Params,
    folds: Sequence[tuple[Dataset, Dataset]],
    stopping: Stopping,
    clock: Clock,
) -> Trial:
    """The last metric decides. There is always at least one round."""
    curves: dict[str, list[float]] = {}
    best, best_loss, margins, is_up = 0, math.inf, [], False
    with contextlib.ExitStack() as stack:
        trainers = [stack.enter_context(Trainer(params, fit, [("", held)])) for fit, held in folds]
        started, rounds = time.perf_counter(), 0
        while not (is_up or rounds >= stopping.most_rounds or stopping.is_stale(rounds, best)):
            loss = _advance(trainers, curves)
            rounds += 1
            is_better = loss + _LEAST_PROGRESS * abs(loss) < best_loss
            if is_better or best_loss == math.inf or stopping.patience == math.inf:
                best, best_loss = rounds, loss
                margins = [trainer.margin(0) for trainer in trainers]
            is_up = clock.is_up(f"Trying {name} trees", rounds)
        pace = (time.perf_counter() - started) / (rounds * len(folds))
    margin = np.ascontiguousarray(np.concatenate(margins).T)
    return Trial(name, params, best, best_loss, margin, curves, pace, is_up)


def _advance(trainers: list[Trainer], curves: dict[str, list[float]]) -> float:
    """One round. A fold on which a metric is not defined has no say in it."""
    for trainer in trainers:
        trainer.boost()
    loss = math.inf
    for scores in zip(*[trainer.evaluate() for trainer in trainers], strict=True):
        values = [score.value for score in scores if score.value == score.value]
        mean = sum(values) / len(values) if values else math.nan
        curves.setdefault(scores[0].metric, []).append(mean)
        loss = math.inf if not values else -mean if scores[0].maximize else mean
    return loss
