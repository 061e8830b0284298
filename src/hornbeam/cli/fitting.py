"""Fits a recipe: first beside a holdout, which sets the rounds and gives the scores, then on all.

Rounds chosen on the rows that are then scored would flatter the model. So the holdout has two
halves, and each is scored at the round that the other half found best.
"""

import dataclasses
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hornbeam.cli.arguments import task_of
from hornbeam.cli.labels import Rows
from hornbeam.cli.recipe import Recipe
from hornbeam.cli.scores import Score, score
from hornbeam.cli.terminal import Advance, noting_interrupts, progress, short_number
from hornbeam.data.targets import Targets
from hornbeam.errors import DataError
from hornbeam.model import Model
from hornbeam.native.callbacks import History, TrainingCallback
from hornbeam.native.folds import holdout
from hornbeam.native.rounds import RoundLoop
from hornbeam.params import Params
from hornbeam.predict import Predictor
from hornbeam.training.dataset import Dataset
from hornbeam.training.trainer import Trainer

_TOO_FEW = "there are too few rows or groups for a holdout: raise --holdout, or use --holdout 0"


class Fit(NamedTuple):
    model: Model
    rows: int  # that the model was trained on
    holdout_rows: int
    scores: dict[str, Score]
    was_interrupted: bool


def fit(params: Params, recipe: Recipe, data: Dataset, groups: Rows | None) -> Fit:
    """After Ctrl-C, the best model that there is by then. `groups` are held out whole."""
    rows = data.targets.rows
    with noting_interrupts() as interrupt:
        if not recipe.holdout:
            model = _boost("Training", params, data, recipe.rounds, interrupt)[0]
            return Fit(model, rows, 0, {}, interrupt.is_set())
        first = _fit_beside_holdout(params, recipe, data, groups, interrupt)
        if interrupt.is_set() or not recipe.refit:
            return first
        rounds = first.model.forest.rounds
        model = _boost("Training on all rows", params, data, rounds, interrupt)[0]
    if model.forest.rounds < rounds:
        return first._replace(was_interrupted=True)
    return first._replace(model=dataclasses.replace(model, history=first.model.history), rows=rows)


def _fit_beside_holdout(
    params: Params, recipe: Recipe, data: Dataset, groups: Rows | None, interrupt: threading.Event
) -> Fit:
    by_group = dataclasses.replace(data.targets, query=groups)
    stratify = task_of(params.objective) == "classification"
    try:
        training, held = holdout(by_group, recipe.holdout, params.seed, stratify)
    except DataError:
        raise DataError(_TOO_FEW) from None
    halves = [held[half] for half in _halves(by_group.take(held))]
    watched = [data.take(rows) for rows in halves]
    model, history = _boost(
        "Training", params, data.take(training), recipe.rounds, interrupt, watched, recipe.patience
    )
    last = model.forest.rounds
    rounds, rounds_of_halves = last, [last, last]
    if recipe.patience:
        merits = _merits(history)
        rounds = _best_count(np.nansum(merits, axis=0))
        rounds_of_halves = [_best_count(merit) for merit in merits[::-1]]
    predictor, held = Predictor(model), np.concatenate(halves)
    margins = [
        predictor.margin(data.table.take(rows), range(count), None, params.nthread)
        for rows, count in zip(halves, rounds_of_halves, strict=True)
    ]
    scores = score(model, np.concatenate(margins), data.targets.take(held))
    curves = {
        metric: np.mean([half[metric] for half in history.values()], axis=0).tolist()
        for metric in history.directions
    }
    forest = model.forest.take_rounds(range(rounds))
    model = dataclasses.replace(model, forest=forest, history={"holdout": curves})
    return Fit(model, len(training), len(held), scores, interrupt.is_set())


def _halves(targets: Targets) -> list[Rows]:
    """Alike in their labels, or else in their numbers of groups."""
    turn = targets.query
    if turn is None:
        turn = np.arange(targets.rows)
        if targets.label is not None:
            turn[np.argsort(targets.label[0], kind="stable")] = np.arange(targets.rows)
    halves = [np.flatnonzero(turn % 2 == side) for side in (0, 1)]
    if not len(halves[1]):
        raise DataError(_TOO_FEW)
    return halves


def _merits(history: History) -> NDArray[np.float64]:
    """(halves, rounds): the last metric, signed so that more is better."""
    if not history.directions:
        raise DataError("there is no metric to stop by: give --eval-metric or --rounds")
    metric = list(history.directions)[-1]
    scores = np.array([half[metric] for half in history.values()])
    return scores if history.directions[metric] else -scores


def _best_count(merit: NDArray[np.float64]) -> int:
    """How many rounds are best: of equally good counts the greatest."""
    return len(merit) - int(np.argmax(np.where(np.isnan(merit), -np.inf, merit)[::-1]))


class _Watch(TrainingCallback):
    """Moves the bar. Stops at Ctrl-C, or once the holdout's score has stopped improving."""

    def __init__(self, advance: Advance, interrupt: threading.Event, patience: int | None) -> None:
        self._advance, self._interrupt, self._patience = advance, interrupt, patience
        self._best, self._best_round = -np.inf, 0

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        state = f"round {epoch + 1:,}"
        for metric, is_maximized in list(evals_log.directions.items())[-1:]:
            values = [half[metric][-1] for half in evals_log.values()]
            values = [value for value in values if value == value] or [np.nan]
            mean = sum(values) / len(values)
            state += f", holdout {metric} {short_number(mean)}"
            if (merit := mean if is_maximized else -mean) > self._best:
                self._best, self._best_round = merit, epoch
        self._advance(epoch + 1, state)
        is_stale = self._patience is not None and epoch - self._best_round >= self._patience
        return is_stale or self._interrupt.is_set()


def _boost(
    label: str,
    params: Params,
    data: Dataset,
    rounds: int,
    interrupt: threading.Event,
    watched: Sequence[Dataset] = (),
    patience: int | None = None,
) -> tuple[Model, History]:
    history, evals = History(), [(f"half {at + 1}", half) for at, half in enumerate(watched)]
    with (
        progress(label, None if patience else rounds, params.verbosity > 0) as advance,
        Trainer(params, data, evals) as trainer,
    ):
        loop = RoundLoop(rounds, [_Watch(advance, interrupt, patience)])
        loop.run(trainer, trainer.boost, trainer.evaluate, history)
        return trainer.model(), history
