"""The same values in every kind of frame, and in every layout of an array."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa


def mixed_columns(rows, seed=0):
    """Lists of plain values, of every type that a column can have, with None for the gaps."""
    rng = np.random.default_rng(seed)
    start = dt.datetime(2024, 3, 1)
    makers = {
        "real": lambda k: k * 0.37,
        "count": lambda k: k,
        "huge": lambda k: 2**62 + k,
        "flag": lambda k: k % 2 == 0,
        "text": lambda k: ["", "é", "東京", "a name of over sixteen bytes"][k % 4] + "x" * (k % 3),
        "money": lambda k: Decimal(k * 1013) / 100,
        "day": lambda k: start.date() + dt.timedelta(days=k),
        "moment": lambda k: start + dt.timedelta(microseconds=k),
        "zoned": lambda k: start.replace(tzinfo=dt.UTC) + dt.timedelta(hours=k),
        "wait": lambda k: dt.timedelta(seconds=k - 5.25),
        "clock": lambda k: dt.time(k, 30),
    }
    return {
        name: [None if k < 0 else make(k) for k in rng.integers(-1, 12, rows).tolist()]
        for name, make in makers.items()
    }


def _nullable(columns):
    kinds = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
    return pa.table(columns).to_pandas(types_mapper=kinds.get)


def _chunked(columns):
    table = pa.table(columns)
    return pa.concat_tables([table[:1], table[1:1], table[1:]])


def _with_text_as(frame, convert):
    names = [name for name, dtype in frame.schema.items() if dtype == pl.String]
    return frame.with_columns(frame[name].cast(convert(frame[name])) for name in names)


def _enum(series):
    return pl.Enum(["never used", *series.drop_nulls().unique().sort(descending=True)])


def _categorical(columns):
    frame = _nullable(columns)
    for name, values in columns.items():
        if any(isinstance(value, str) for value in values):
            levels = sorted(set(values) - {None}, reverse=True)
            frame[name] = pd.Categorical(values, [*levels, "never used"])
    return frame


FRAME_MAKERS = {
    "dict of lists": dict,
    "records": lambda columns: pa.table(columns).to_pylist(),
    "pandas objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas nullable": _nullable,
    "pandas categorical": _categorical,
    "pandas arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "polars lazy": pl.LazyFrame,
    "polars categorical": lambda c: _with_text_as(pl.DataFrame(c), lambda _: pl.Categorical),
    "polars enum": lambda columns: _with_text_as(pl.DataFrame(columns), _enum),
    "arrow": pa.table,
    "arrow batch": pa.record_batch,
    "arrow chunks": _chunked,
    "arrow dictionary": lambda columns: pa.Table.from_pandas(_categorical(columns)),
}

NUMBER_DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "g", "O"]


def _unaligned(matrix):
    if matrix.dtype == object:
        return matrix
    memory = np.zeros(matrix.nbytes + 1, np.uint8)[1:]
    shifted = memory.view(matrix.dtype).reshape(matrix.shape)
    shifted[...] = matrix
    return shifted


def _read_only(matrix):
    matrix = matrix.copy()
    matrix.flags.writeable = False
    return matrix


LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "reversed": lambda matrix: matrix[::-1, ::-1].copy()[::-1, ::-1],
    "strided": lambda matrix: matrix.repeat(2, 0).repeat(3, 1)[::2, ::3],
    "swapped": lambda matrix: matrix.astype(matrix.dtype.newbyteorder()),
    "unaligned": _unaligned,
    "read-only": _read_only,
    "nothing masked": np.ma.array,
    "matrix": lambda matrix: matrix.view(np.matrix),
    "lists": np.ndarray.tolist,
}
