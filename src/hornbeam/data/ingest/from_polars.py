"""Polars' frames and series, with no help from pandas or PyArrow."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from hornbeam.data.ingest.columns import Coded, Numbers, Raw, Times, from_numpy
from hornbeam.data.ingest.frames import Frame


class PolarsFrame(Frame):
    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self.names = tuple(frame.columns)
        self.rows, self.width = frame.shape

    def column(self, place: int) -> Raw:
        return from_polars(self._frame.to_series(place))

    def first_row(self) -> Sequence[Any]:
        cells: tuple[Any, ...] = self._frame.row(0)
        return cells


def from_polars(series: Any) -> Raw:
    dtype = series.dtype
    if dtype.is_float():
        return Numbers(series.to_numpy())
    if isinstance(dtype, pl.Boolean) or (dtype.is_integer() and "128" not in type(dtype).__name__):
        if not series.null_count():
            return Numbers(series.to_numpy())
        return Numbers(series.fill_null(strategy="zero").to_numpy(), series.is_null().to_numpy())
    if isinstance(dtype, pl.Enum):
        return Coded(_codes(series), dtype.categories.to_list(), declared=True)
    if isinstance(dtype, pl.String | pl.Categorical):
        values = series.unique().drop_nulls().cast(pl.String).sort()
        codes = _codes(series.cast(pl.Enum(values)))
        return Coded(codes, values.to_list(), declared=isinstance(dtype, pl.Categorical))
    if isinstance(dtype, pl.Time):
        return Times(series.to_physical().cast(pl.Duration("ns")).to_numpy())
    if dtype.is_temporal():
        return Times(series.to_numpy())
    if dtype.is_decimal():  # a direct cast can differ from `float(Decimal)` in the last bit
        return Numbers(series.cast(pl.String).cast(pl.Float64).to_numpy())
    if dtype.is_nested():
        raise TypeError(f"values of type {dtype} cannot be used")
    return from_numpy(np.fromiter(series.to_list(), object, len(series)))


def _codes(series: Any) -> Any:
    codes = series.to_physical()
    if series.null_count():
        return codes.cast(pl.Int32).fill_null(-1).to_numpy()
    return codes.to_numpy().astype(np.int32)
