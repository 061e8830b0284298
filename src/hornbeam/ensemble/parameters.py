"""What scikit-learn's parameters may be. Those that mean one thing everywhere are checked here."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from hornbeam.errors import ParameterError
from hornbeam.params.declared import MAX_BINS, MAX_DEPTH, MAX_THREADS
from hornbeam.params.setting import Kind, choice, integer, number


def optional(kind: Kind) -> Kind:
    return Kind(f"None or {kind.description}", lambda value: value is None or kind.read(value))


def only(*values: Any, because: str) -> Kind:
    """For a parameter whose other values are not supported."""
    return Kind(f"{' or '.join(map(repr, values))}, because {because}", values.index)


def count_or_share(least: int, interval: str, *names: str) -> Kind:
    def read(value: Any) -> Any:
        if isinstance(value, str):
            return names.index(value)
        return (integer(least) if is_count(value) else number(interval)).read(value)

    named = "".join(f"{name!r}, " for name in names)
    return Kind(f"{named}an integer from {least} or a share in {interval}", read)


def is_count(value: Any) -> bool:
    return isinstance(value, numbers.Integral)


def _unquoted(kind: Kind) -> Kind:
    """These values are used as they are given, so text will not do for a number."""

    def read(value: Any) -> Any:
        return kind.read(value if isinstance(value, numbers.Real) else None)

    return Kind(kind.description, read)


def real(interval: str) -> Kind:
    return _unquoted(number(interval))


def whole(low: float = -np.inf, high: float = np.inf) -> Kind:
    kind = integer(low, high)
    return Kind(kind.description, lambda value: kind.read(value if is_count(value) else None))


FLAG = Kind("True or False", (False, True).index)

KINDS: Mapping[str, Kind] = {
    "n_estimators": whole(1),
    "learning_rate": real("(0, inf)"),
    "max_depth": optional(whole(1, MAX_DEPTH)),
    "max_leaf_nodes": optional(whole(2)),
    "min_samples_split": count_or_share(2, "(0, 1]"),
    "min_samples_leaf": count_or_share(1, "(0, 1)"),
    "min_weight_fraction_leaf": real("[0, 0.5]"),
    "min_impurity_decrease": real("[0, inf)"),
    "max_features": optional(count_or_share(1, "(0, 1]", "sqrt", "log2")),
    "ccp_alpha": only(0.0, because="only a single DecisionTree is pruned"),
    "warm_start": only(
        False, because="every fit starts afresh: fit the most trees, and use staged_predict"
    ),
    "verbose": whole(0),
    "tree_method": choice("auto", "exact", "hist"),
    "max_bin": whole(2, MAX_BINS),
    "n_jobs": optional(whole(high=MAX_THREADS)),
}


def check(values: Mapping[str, Any], kinds: Mapping[str, Kind], owner: str) -> None:
    for name, value in values.items():
        try:
            if name in kinds:
                kinds[name].read(value)
        except (TypeError, ValueError, OverflowError):
            raise ParameterError(
                f"{name} of {owner} must be {kinds[name].description}; got {value!r}"
            ) from None
