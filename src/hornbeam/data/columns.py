"""Bins stored feature by feature: what a split reads to part its rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.cuts import MISSING_BIN, Cuts, bin_of, edges_of
from hornbeam.data.cutting import entries_by_feature
from hornbeam.data.table import DenseTable, SparseTable, Table, read_column
from hornbeam.runtime import simd
from hornbeam.runtime.jit import helper, kernel, task
from hornbeam.runtime.ordering import count_below
from hornbeam.runtime.spans import F64, I32, I64, U8, aligned, scratch, starts_of, view_as
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.team import Team

BIN_TYPES = {1: np.uint8, 2: np.uint16, 4: np.int32}
_BLOCK = 1024


class Columns(Struct):
    """Dense: a feature's bins are `size` bytes each, from `start`. Sparse: its entries are."""

    cuts: Cuts
    rows: int
    is_sparse: bool
    start: I64  # (features + 1,)
    size: I64
    dense: U8
    entry_row: I32  # rising within a feature
    entry_bin: I32
    absent_bin: I32  # per feature: the bin of the rows that have no entry

    def bins(self, feature: int) -> NDArray[Any]:
        """A dense feature's bins, as a view."""
        stored = self.dense[self.start[feature] : self.start[feature + 1]]
        return stored.view(BIN_TYPES[self.size[feature]])[: self.rows]

    def take(self, rows: I64) -> "Columns":
        """Some of the rows of dense columns."""
        part = empty_columns(self.cuts, len(rows))
        for feature in range(len(self.size)):
            np.take(self.bins(feature), rows, out=part.bins(feature), mode="clip")
        return part


def empty_columns(cuts: Cuts, rows: int) -> Columns:
    size = np.select([cuts.bins <= 2**8, cuts.bins <= 2**16], [1, 2], 4)
    start = starts_of((size * rows + 63) // 64 * 64)
    dense = aligned(int(start[-1]), np.uint8)
    return Columns(cuts=cuts, rows=rows, is_sparse=False, start=start, size=size, dense=dense)


def bin_table(table: Table, cuts: Cuts, team: Team) -> Columns:
    if isinstance(table, SparseTable):
        return _bin_sparse(table, cuts)
    columns = empty_columns(cuts, table.rows)
    team.run(_bin_block, _Binning(table=table, columns=columns), -(-table.rows // _BLOCK))
    return columns


class _Binning(Struct):
    table: DenseTable
    columns: Columns


@helper
def stored_bytes(columns: Columns, feature: int) -> U8:
    return columns.dense[columns.start[feature] : columns.start[feature + 1]]


@task
def _bin_block(state: _Binning, block: int, thread: int) -> None:
    columns, first = state.columns, block * _BLOCK
    values = scratch(_BLOCK, np.float64)[: min(_BLOCK, columns.rows - first)]
    bins = scratch(_BLOCK, np.int32)
    for feature in range(len(columns.size)):
        read_column(state.table, feature, first, values)
        edges, stored = edges_of(columns.cuts, feature), stored_bytes(columns, feature)
        if columns.size[feature] == 1:
            _bin_bytes(edges, values, stored[first:])
            continue
        if columns.cuts.categorical[feature]:
            for i in range(len(values)):
                bins[i] = int(values[i]) + 1 if values[i] >= 0 else MISSING_BIN
        else:
            _bin_many(edges, values, bins)
        for i in range(len(values)):
            if columns.size[feature] == 2:
                view_as(stored, np.uint16)[first + i] = bins[i]
            else:
                view_as(stored, np.int32)[first + i] = bins[i]


@helper
def _bin_many(edges: F64, values: F64, bins: I32) -> None:
    """Binary searches in lockstep, so that none waits for its own last step."""
    for i in range(len(values)):
        bins[i] = values[i] == values[i]
    length = len(edges)
    while length > 1:
        half = length >> 1
        for i in range(len(values)):
            bins[i] += half * (edges[bins[i] + half - 1] <= values[i])
        length -= half


@helper
def _count_at_most(edges: F64, first: int, value: float) -> int:
    return simd.count_ones(simd.mask_bits(simd.load(edges, first, 16) <= value))


@helper
def _bin_bytes(edges: F64, values: F64, bins: U8) -> None:
    """Search at most 255 edges by two comparisons of 16: every 16th edge, then those between."""
    fine, coarse = scratch(256, np.float64), scratch(16, np.float64)
    for i in range(256):
        fine[i] = edges[i] if i < len(edges) else np.nan
    if len(edges):
        fine[0] = -np.inf  # only NaN is below every edge, and so lands in the missing bin
    for i in range(16):
        coarse[i] = fine[16 * i + 15]
    if len(edges) <= 16:
        for i in range(len(values)):
            bins[i] = _count_at_most(fine, 0, values[i])
    else:
        for i in range(len(values)):
            passed = 16 * _count_at_most(coarse, 0, values[i])
            bins[i] = passed + _count_at_most(fine, passed, values[i])


def _bin_sparse(table: SparseTable, cuts: Cuts) -> Columns:
    start, row, value = entries_by_feature(table)
    columns = Columns(
        cuts=cuts,
        rows=table.rows,
        is_sparse=True,
        start=start,
        entry_row=row,
        entry_bin=np.empty(len(row), np.int32),
        absent_bin=np.full(table.width, MISSING_BIN, np.int32),
    )
    _bin_entries(columns, value, table.absent)
    return columns


@kernel
def _bin_entries(columns: Columns, value: F64, absent: F64) -> None:
    for feature in range(len(absent)):
        edges = edges_of(columns.cuts, feature)
        columns.absent_bin[feature] = bin_of(edges, absent[feature])
        for i in range(columns.start[feature], columns.start[feature + 1]):
            columns.entry_bin[i] = bin_of(edges, value[i])


@helper
def read_bins(columns: Columns, feature: int, rows: I32, bins: I32) -> None:
    """bins[i] = the feature's bin in rows[i], for one or more rising rows."""
    if columns.is_sparse:
        _read_sparse(columns, feature, rows, bins)
        return
    stored, size = stored_bytes(columns, feature), columns.size[feature]
    if size == 1 and rows[len(rows) - 1] - rows[0] == len(rows) - 1:
        run = stored[rows[0] :]
        for i in range(len(rows)):
            bins[i] = run[i]
    elif size == 1:
        _gather(stored, rows, bins)
    elif size == 2:
        _gather(view_as(stored, np.uint16), rows, bins)
    else:
        _gather(view_as(stored, np.int32), rows, bins)


@helper
def _gather(stored: Any, rows: I32, bins: I32) -> None:
    whole = len(rows) & -16
    for i in range(0, whole, 16):
        simd.store(bins, i, simd.convert(simd.gather(stored, rows, i, 16), np.int32))
    for i in range(whole, len(rows)):
        bins[i] = stored[rows[i]]


@helper
def _read_sparse(columns: Columns, feature: int, rows: I32, bins: I32) -> None:
    absent = columns.absent_bin[feature]
    for i in range(len(rows)):
        bins[i] = absent
    first = columns.start[feature]
    stored = columns.entry_row[first : columns.start[feature + 1]]
    entry, stop = count_below(stored, rows[0]), count_below(stored, rows[len(rows) - 1] + 1)
    # Merge the two rising lists, searching ahead in one that is much the longer.
    leap_entries, leap_rows = stop - entry > 8 * len(rows), len(rows) > 8 * (stop - entry)
    i = 0
    while entry < stop and i < len(rows):
        if leap_rows:
            i += count_below(rows[i:], stored[entry])
        elif leap_entries:
            entry += count_below(stored[entry : stop - 1], rows[i])
        row, stored_row = rows[i], stored[entry]
        bins[i] = simd.select(row == stored_row, columns.entry_bin[first + entry], absent)
        i += row <= stored_row
        entry += stored_row <= row
