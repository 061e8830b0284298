"""The settings that `hornbeam train` chooses when it is given none."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from hornbeam.errors import ParameterError

_HOLDOUT_SHARE, _MOST_HOLDOUT_ROWS, _FEWEST_ROWS_TO_SPLIT = 0.2, 20_000, 20
_SHARE_WORTH_A_REFIT = 0.05
_MOST_ROUNDS, _ROUNDS_UNWATCHED, _PATIENCE = 3000, 200, 50
_RATES = ((10_000, 0.03), (100_000, 0.05), (500_000, 0.1), (math.inf, 0.2))  # under so many rows


@dataclasses.dataclass(frozen=True)
class Recipe:
    parameters: dict[str, Any]
    rounds: int  # at most, if there is a patience
    patience: int | None  # rounds without a better holdout score after which to stop
    holdout: float
    refit: bool  # whether to train again with the held-out rows back in


def choose_recipe(
    rows: int,
    given: Mapping[str, Any],
    rounds: int | None,
    patience: int | None,
    holdout: float | None,
) -> Recipe:
    """Whatever is given wins. Given rounds, every other parameter has XGBoost's default."""
    if holdout is None:
        holdout = min(_HOLDOUT_SHARE, _MOST_HOLDOUT_ROWS / rows) * (rows >= _FEWEST_ROWS_TO_SPLIT)
    if patience and not holdout:
        raise ParameterError("--early-stopping-rounds needs a holdout, and at least 20 rows")
    chosen: dict[str, Any] = {}
    if rounds is None:
        chosen = _parameters(rows, given)
        rounds = _MOST_ROUNDS if holdout else _ROUNDS_UNWATCHED
        patience = (patience or _PATIENCE) if holdout else None
    return Recipe(chosen | dict(given), rounds, patience, holdout, holdout > _SHARE_WORTH_A_REFIT)


def _parameters(rows: int, given: Mapping[str, Any]) -> dict[str, Any]:
    chosen: dict[str, Any] = {
        "learning_rate": next(rate for most, rate in _RATES if rows < most),
        "colsample_bynode": 0.5,
    }
    if "max_leaves" not in given:
        chosen["max_depth"] = 4 if rows < 2_000 else 6 if rows < 100_000 else 8
    if "sampling_method" not in given and rows < 100_000:
        chosen["subsample"] = 0.8
    return chosen
