"""The three forms that a column of any library is brought to, and the way there from NumPy."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.values import family, means_missing, plain
from hornbeam.errors import DataError

EXACT = 1 << 53  # float64 holds every integer up to here


class Numbers(NamedTuple):
    values: NDArray[Any]  # booleans, integers or floats
    hidden: NDArray[np.bool_] | None = None  # missing, besides NaN


class Times(NamedTuple):
    values: NDArray[Any]  # datetime64 or timedelta64, NaT where missing


class Coded(NamedTuple):
    """Row i holds `values[codes[i]]`, or nothing if its code is -1. Values may repeat."""

    codes: NDArray[np.signedinteger[Any]]
    values: Sequence[Any]
    declared: bool = False  # its type says categorical, whatever the values are


Raw = Numbers | Times | Coded


class ValueTypeError(DataError, TypeError):
    """A cell holds something that is no kind of feature."""


@contextlib.contextmanager
def naming(what: str) -> Iterator[None]:
    """Says where a fault was found."""
    try:
        yield
    except (TypeError, ValueError, OverflowError) as error:
        raise named(error, what) from error


def named(error: Exception, what: str) -> DataError:
    return (ValueTypeError if isinstance(error, TypeError) else DataError)(f"{what}: {error}")


def as_array(data: Any) -> NDArray[Any]:
    """An array of the same values: NumPy alone would make text of numbers that stand by text."""
    if isinstance(data, np.ndarray):
        return data if np.ma.isMaskedArray(data) else np.asarray(data)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise DataError("the rows are not all of one length") from error
    if isinstance(data, list | tuple):
        rounded = array.dtype.kind == "f" and bool((np.abs(array) >= EXACT).any())
        if rounded or array.dtype.kind in "SU":
            return np.array(data, object)
    return array


def from_numpy(values: NDArray[Any]) -> Raw:
    """A one-dimensional array of any type, masked or not."""
    hidden = None
    if type(values) is not np.ndarray:
        hidden = np.ma.getmaskarray(values) if np.ma.is_masked(values) else None
        values = np.asarray(values)
    kind = values.dtype.kind
    if kind in "biufMm":
        if not values.dtype.isnative:
            values = values.astype(values.dtype.newbyteorder("="))
        if kind in "biuf":
            return Numbers(values, hidden)
        if hidden is not None:
            values = np.where(hidden, np.array("NaT", values.dtype), values)
        return Times(values)
    if kind == "c":
        raise DataError("Complex data not supported")
    if kind not in "OSUT":
        raise TypeError(f"values of type {values.dtype} cannot be used")
    objects = values.astype(object, copy=False)
    return _from_objects(objects if hidden is None else np.where(hidden, np.array(None), objects))


def _from_objects(objects: NDArray[Any]) -> Raw:
    cells = objects.tolist()
    kinds = set(map(type, cells))
    present = {kind for kind in kinds if not means_missing(kind)}
    if all(family(kind) == "number" for kind in present):
        hidden = None
        if present != kinds:
            absent = (kinds - present).__contains__
            hidden = np.fromiter(map(absent, map(type, cells)), np.bool_, len(cells))
            objects = np.where(hidden, 0, objects)
        return _from_number_objects(objects, present, hidden)
    try:
        places = {value: place for place, value in enumerate(dict.fromkeys(cells))}
    except TypeError:
        for cell in cells:
            plain(cell)  # says which type is at fault
        raise
    return Coded(np.fromiter(map(places.__getitem__, cells), np.int32, len(cells)), list(places))


def _from_number_objects(
    objects: NDArray[Any], kinds: set[type], hidden: NDArray[np.bool_] | None
) -> Numbers:
    if kinds and all(issubclass(kind, bool | np.bool_) for kind in kinds):
        return Numbers(objects.astype(np.bool_), hidden)
    floats = objects.astype(np.float64)
    integers = [issubclass(kind, int | np.integer) for kind in kinds]
    if any(integers) and (all(integers) or (np.abs(floats) >= EXACT).any()):
        gaps = np.isnan(floats) if hidden is None else np.isnan(floats) | hidden
        if (gaps | (floats == np.floor(floats))).all():
            for dtype in (np.int64, np.uint64):
                with contextlib.suppress(OverflowError):
                    exact = np.array(np.where(gaps, 0, objects).tolist(), dtype)
                    return Numbers(exact, gaps if gaps.any() else None)
    return Numbers(floats, hidden)


def as_coded(raw: Raw) -> Coded:
    if isinstance(raw, Coded):
        return raw
    distinct, codes = np.unique(raw.values, return_inverse=True)
    if isinstance(raw, Times):
        return Coded(codes, list(distinct))
    if raw.hidden is not None:
        codes[raw.hidden] = -1
    return Coded(codes, distinct.tolist())


def used_places(
    codes: NDArray[np.signedinteger[Any]], count: int, rows: NDArray[np.bool_] | None = None
) -> list[int]:
    """The codes other than -1 that occur, on the given rows or on any."""
    seen = np.zeros(count + 1, np.bool_)
    seen[codes if rows is None else codes[rows]] = True
    places: list[int] = np.flatnonzero(seen[:count]).tolist()
    return places


def first_row(coded: Coded, place: int) -> int:
    return int(np.argmax(coded.codes == place))
