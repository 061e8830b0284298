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


def holdout(targets: Targets, fraction: float, seed: int, stratify: bool) -> Fold:
    """One random split. If stratified, each class is held out in proportion, but never wholly."""
    query, label = targets.query, targets.label
    count = targets.rows if query is None else int(query.max(initial=-1)) + 1
    order = np.arange(count, dtype=np.min_scalar_type(count))  # the rows may hardly fit in memory
    np.random.default_rng(seed % 2**64).shuffle(order)
    strata = [order]
    if stratify and query is None and label is not None and len(label) == 1:
        starts = np.cumsum(np.unique(label, return_counts=True)[1])[:-1]
        strata = np.split(order[np.argsort(label[0][order], kind="stable")], starts)
    held = np.zeros(count, bool)
    for stratum in strata:
        held[stratum[: min(max(round(fraction * len(stratum)), 1), len(stratum) - 1)]] = True
    if not held.any():
        raise DataError(f"{targets.rows} rows are too few to hold some out for validation")
    return _parted(held if query is None else held[query])


def make_folds(
    targets: Targets, nfold: int, stratified: bool, folds: Any, shuffle: bool, seed: int
) -> list[Fold]:
    """`cv`'s folds. For a given seed they are the ones that XGBoost draws."""
    units = np.arange(targets.rows) if targets.query is None else targets.query
    count = int(units.max(initial=-1)) + 1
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
