"""Which rows are held out. The rows of a query always stay together."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.targets import Targets
from hornbeam.errors import DataError, ParameterError

Rows = NDArray[np.int64]
Fold = tuple[Rows, Rows]  # training rows, test rows


def _parted(held: NDArray[np.bool_]) -> Fold:
    return np.flatnonzero(~held), np.flatnonzero(held)


def _units(targets: Targets) -> tuple[Rows, int]:
    """What each row is held out as a part of (its query, or itself), and how many those are."""
    units = np.arange(targets.rows) if targets.query is None else targets.query
    return units, int(units.max(initial=-1)) + 1


def holdout(targets: Targets, fraction: float, seed: int, stratify: bool) -> Fold:
    """One random split. If stratified, each class is held out in proportion, but never wholly."""
    units, count = _units(targets)
    order = np.random.default_rng(seed % 2**64).permutation(count)
    strata = [order]
    label = targets.label
    if stratify and targets.query is None and label is not None and len(label) == 1:
        order = order[np.argsort(label[0, order], kind="stable")]
        strata = np.split(order, np.flatnonzero(np.diff(label[0, order])) + 1)
    held = np.zeros(count, bool)
    for stratum in strata:
        held[stratum[: min(max(round(fraction * len(stratum)), 1), len(stratum) - 1)]] = True
    if not held.any():
        raise DataError(f"{targets.rows} rows are too few to hold some out for validation")
    return _parted(held[units])


def make_folds(
    targets: Targets, nfold: int, stratified: bool, folds: Any, shuffle: bool, seed: int
) -> list[Fold]:
    """`cv`'s folds. For a given seed they are the ones that XGBoost draws."""
    units, count = _units(targets)
    if folds is None and not (isinstance(nfold, int | np.integer) and 2 <= nfold <= count):
        raise ParameterError(f"nfold must be an integer from 2 to {count}, not {nfold!r}")
    if folds is None and not stratified:
        order = np.random.RandomState(seed).permutation(count) if shuffle else np.arange(count)
        fold_of = np.empty(count, np.int64)
        for fold, members in enumerate(np.array_split(order, nfold)):
            fold_of[members] = fold
        return [_parted(fold_of[units] == fold) for fold in range(nfold)]
    if folds is None:
        from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

        splitter = StratifiedKFold if targets.query is None else StratifiedGroupKFold
        folds = splitter(nfold, shuffle=shuffle, random_state=seed if shuffle else None)
    if hasattr(folds, "split"):
        label = None if targets.label is None else targets.label.T.squeeze()
        queries = {} if targets.query is None else {"groups": targets.query}
        folds = folds.split(units, label, **queries)
    rows = np.arange(targets.rows)
    try:
        chosen = [(rows[np.asarray(fit)], rows[np.asarray(test)]) for fit, test in folds]
    except (IndexError, TypeError, ValueError) as error:
        raise ParameterError(f"folds must give pairs of training and test rows: {error}") from None
    if not chosen:
        raise ParameterError("folds is empty")
    return chosen
