"""A classifier's labels, and the codes 0..K-1 that stand for them."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.ingest.columns import Coded, Numbers, as_coded, first_row, naming, used_places
from hornbeam.data.ingest.sources import open_columns
from hornbeam.data.limits import MAX_CLASSES
from hornbeam.data.values import canonical, family, order_key, plain
from hornbeam.errors import DataError

_FEW_CLASSES = 100  # with more, classes of under two rows on average are taken for a quantity


def find_classes(y: Any) -> tuple[tuple[Any, ...], NDArray[np.int64]]:
    """The distinct labels in rising order, and each row's place among them."""
    classes, codes = rank_values(y, "label")
    for code, value in enumerate(classes):
        if family(type(value)) == "number" and not isinstance(canonical(value), int):
            raise DataError(
                f"Unknown label type: continuous. A classifier needs classes, but the label in row "
                f"{np.argmax(codes == code)} is {value}; use a regressor to predict a quantity"
            )
    count = len(classes)
    if count > MAX_CLASSES or count > max(_FEW_CLASSES, len(codes) / 2):
        raise DataError(
            f"the label has {count:,} distinct values in {len(codes):,} rows, which is too many "
            f"for classes (the limit is {MAX_CLASSES:,}, and past {_FEW_CLASSES} one per two "
            "rows); use a regressor to predict a quantity"
        )
    return classes, codes


def encode_classes(y: Any, classes: Sequence[Any]) -> NDArray[np.int64]:
    values, codes = rank_values(y, "label")
    known = {canonical(value): code for code, value in enumerate(classes)}
    for code, value in enumerate(values):
        if canonical(value) not in known:
            raise DataError(
                f"the label in row {np.argmax(codes == code)} is {value!r}, which is not one of "
                f"the model's classes: {', '.join(map(repr, classes[:10]))}"
                + (", ..." if len(classes) > 10 else "")
            )
    return np.array([known[canonical(value)] for value in values], np.int64).take(codes)


def decode_classes(codes: NDArray[np.integer[Any]], classes: Sequence[Any]) -> NDArray[Any]:
    return _class_array(tuple(classes), tuple(map(type, classes))).take(codes)


@functools.lru_cache(16)
def _class_array(classes: tuple[Any, ...], types: tuple[type, ...]) -> NDArray[Any]:
    """The types are part of the key because (0, 1) equals (False, True)."""
    if len(set(types)) == 1 and types[0] in (bool, int, float, str):
        array = np.array(classes)
        if tuple(array.tolist()) == classes:
            return array
    return np.fromiter(classes, object, len(classes))


def rank_values(data: Any, what: str) -> tuple[tuple[Any, ...], NDArray[np.int64]]:
    """One column's distinct values in rising order, and each row's place. None may be missing."""
    columns = open_columns(data, what)
    if len(columns) != 1:
        raise DataError(f"{what} must have one value per row, not {len(columns)}")
    with naming(what):
        coded = as_coded(columns[0])
        places = used_places(coded.codes, len(coded.values))
        found = [plain(coded.values[place]) for place in places]
    _check_present(coded, places, found, what)
    is_sorted = isinstance(columns[0], Numbers)
    distinct = found if is_sorted else sorted(set(found), key=order_key)
    rank = {value: code for code, value in enumerate(distinct)}
    lookup = np.zeros(len(coded.values), np.int64)
    lookup[places] = [rank[value] for value in found]
    return tuple(distinct), lookup.take(coded.codes)


def _check_present(coded: Coded, places: list[int], found: list[Any], what: str) -> None:
    gaps = [place for place, value in zip(places, found, strict=True) if value is None]
    if gaps or (coded.codes < 0).any():
        row = first_row(coded, gaps[0] if gaps else -1)
        raise DataError(f"the {what} in row {row} is missing (NaN or None)")
