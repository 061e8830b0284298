"""Cuts for a table that is in memory.

One rule serves dense and sparse tables, so both give the same cuts. A feature whose distinct
values fit gets a bin for each. Otherwise its cuts are weighted quantiles of a fixed sample of the
rows, or of all rows if the sample shows too few distinct values to fill the bins. Rows of zero
weight are not there.
"""

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.cuts import Cuts, keep_edges, merge_equal, thin_sorted, whole_weights
from hornbeam.data.table import DenseTable, SparseTable, Table, read_column
from hornbeam.runtime.jit import helper, kernel
from hornbeam.runtime.ordering import count_below
from hornbeam.runtime.simd import reinterpret
from hornbeam.runtime.spans import F64, I32, I64, Bools, F64x2, I64x2, copy_into, scratch
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.team import Team

EVERY_VALUE = 2**31  # as max_bin: a bin for each distinct value
_SAMPLE_PER_BIN, _LEAST_SAMPLE = 64, 65_536
_BLOCK = 1024
_NAN_BITS = int(np.array(np.nan).view(np.int64))


def find_cuts(
    table: Table, category_counts: I64, weight: F64 | None, max_bin: int, team: Team
) -> Cuts:
    weights = whole_weights(weight)
    sample = sample_rows(table.rows, weights, max(_LEAST_SAMPLE, _SAMPLE_PER_BIN * max_bin))
    limit = min(max_bin - 1, table.rows)
    if isinstance(table, SparseTable):
        return _sparse_cuts(table, category_counts, weights, sample, limit)
    edges = [np.arange(count, dtype=np.float64) for count in category_counts]
    numeric = np.flatnonzero(category_counts < 0)
    # Neighbouring features share cache lines in a row-major matrix, so a thread takes several.
    group = max(1, min(16, len(numeric) // team.size, 2**19 // len(sample)))

    def cut_group(item: int) -> None:
        features = numeric[item * group : (item + 1) * group]
        for feature, found in _dense_edges(table, features, weights, sample, limit).items():
            edges[feature] = found

    team.each(cut_group, -(-len(numeric) // group))
    return Cuts.from_edges(edges, category_counts >= 0)


def _rows_in_use(rows: int, weights: I64) -> I64:
    return np.flatnonzero(weights) if len(weights) else np.arange(rows)


def sample_rows(rows: int, weights: I64, size: int) -> I64:
    """One row at random from each of `size` equal stretches, so no period can defeat it."""
    used = np.count_nonzero(weights) if len(weights) else rows
    if used <= size:
        return _rows_in_use(rows, weights)
    bounds = np.arange(size + 1) * used // size
    noise = np.random.PCG64(0).random_raw(size) >> np.uint64(1)  # a stream that NumPy keeps fixed
    places = bounds[:-1] + noise.astype(np.int64) % np.diff(bounds)
    return places if used == rows else np.flatnonzero(weights)[places]


def _dense_edges(
    table: DenseTable, features: I64, weights: I64, sample: I64, limit: int
) -> dict[int, NDArray[np.float64]]:
    edges = {}
    used = np.count_nonzero(weights) if len(weights) else table.rows
    if used > len(sample):
        slots = np.full((len(features), 8 << limit.bit_length()), _NAN_BITS)
        counts = np.zeros(len(features), np.int64)
        _collect_distinct(table, features, weights, limit, slots, counts)
        for feature, found in zip(features[counts <= limit], slots[counts <= limit], strict=True):
            edges[feature] = np.sort(found[found != _NAN_BITS].view(np.float64))
        features = features[counts > limit]
    sampled = read_rows(table, features, sample)
    sample_weights = weights[sample] if len(weights) else weights
    for feature, values in zip(features, sampled, strict=True):
        edges[feature], distinct = _edges_of_values(values, sample_weights, limit)
        if distinct <= limit and used > len(sample):
            rows = _rows_in_use(table.rows, weights)
            (values,) = read_rows(table, np.array([feature]), rows)
            edges[feature], _ = _edges_of_values(values, weights[weights > 0], limit)
    return edges


def _edges_of_values(values: F64, weights: I64, limit: int) -> tuple[F64, int]:
    if len(weights):
        present = np.flatnonzero(values == values)  # NaN would take argsort off its fast path
        order = present[np.argsort(values[present])]
        values, totals = values[order], weights[order]
    else:
        values.sort()
        totals = np.empty(len(values), np.int64)
    count, distinct = thin_sorted(values, totals, len(weights) > 0, limit)
    return values[:count].copy(), distinct


def read_rows(table: DenseTable, features: I64, rows: I64) -> F64x2:
    values = np.empty((len(features), len(rows)))
    _gather(table, features, rows, values)
    return values


@kernel
def _gather(table: DenseTable, features: I64, rows: I64, values: F64x2) -> None:
    """values (features, rows), from rising row numbers."""
    block = scratch(_BLOCK, np.float64)
    first = 0
    while first < len(rows):
        base, stop = rows[first], first + 1
        if first + 32 >= len(rows) or rows[first + 32] < base + 8 * 32:  # worth reading in bulk
            stop = first + count_below(rows[first:], base + _BLOCK)
        for place in range(len(features)):
            read_column(table, features[place], base, block[: rows[stop - 1] + 1 - base])
            for i in range(first, stop):
                values[place, i] = block[rows[i] - base]
        first = stop


@kernel
def _collect_distinct(
    table: DenseTable, features: I64, weights: I64, limit: int, slots: I64x2, counts: I64
) -> None:
    """Put each feature's values in its hash set, until it holds more than `limit`."""
    block = scratch(_BLOCK, np.float64)
    mask = slots.shape[1] - 1
    for first in range(0, table.rows, _BLOCK):
        values = block[: min(_BLOCK, table.rows - first)]
        for place in range(len(features)):
            found, count = slots[place], counts[place]
            if count > limit:
                continue
            read_column(table, features[place], first, values)
            for i in range(len(values)):
                bits = reinterpret(values[i] + 0.0, np.int64)
                slot = ((bits ^ bits >> 31) * 0x2545F4914F6CDD1D) >> 40 & mask
                if found[slot] == bits or values[i] != values[i]:
                    continue
                while found[slot] != bits and found[slot] != _NAN_BITS:
                    slot = (slot + 1) & mask
                if found[slot] != bits and (len(weights) == 0 or weights[first + i] > 0):
                    found[slot] = bits
                    count += 1
                    if count > limit:
                        break
            counts[place] = count


class _SortedEntries(Struct):
    """A sparse table's entries by feature and then by value, with room to work on one feature."""

    start: I64
    row: I32
    value: F64
    absent: F64
    category_counts: I64
    weights: I64  # per row
    in_sample: Bools
    values: F64
    totals: I64


def _sparse_cuts(
    table: SparseTable, category_counts: I64, weights: I64, sample: I64, limit: int
) -> Cuts:
    start, row, value = entries_by_feature(table)
    sort_within_features(start, row, value)
    weights = weights if len(weights) else np.ones(table.rows, np.int64)
    in_sample = np.zeros(table.rows, np.bool_)
    in_sample[sample] = True
    stored = np.diff(start)
    room = max(stored.max(), category_counts.max()) + 1
    entries = _SortedEntries(
        start=start,
        row=row,
        value=value,
        absent=table.absent,
        category_counts=category_counts,
        weights=weights,
        in_sample=in_sample,
        values=np.empty(room),
        totals=np.empty(room, np.int64),
    )
    most = np.where(category_counts < 0, np.minimum(stored + 1, limit), category_counts) + 1
    cut_start, values = np.zeros(table.width + 1, np.int64), np.empty(most.sum())
    _cut_entries(entries, weights[sample].sum(), weights.sum(), limit, cut_start, values)
    return Cuts(cut_start, values[: cut_start[-1]], category_counts >= 0)


def entries_by_feature(table: SparseTable) -> tuple[I64, I32, F64]:
    """Where each feature's entries start, and their rows (rising) and values, as fresh arrays."""
    columns = table.matrix.tocsc()
    return columns.indptr.astype(np.int64), columns.indices.astype(np.int32), columns.data


_SHORT_RUN = 96


def sort_within_features(start: I64, row: I32, value: F64) -> None:
    for feature in np.flatnonzero(np.diff(start) > _SHORT_RUN):
        run = slice(start[feature], start[feature + 1])
        order = np.argsort(value[run])
        row[run], value[run] = row[run][order], value[run][order]
    _sort_short_runs(start, row, value)


@kernel
def _sort_short_runs(start: I64, row: I32, value: F64) -> None:
    for feature in range(len(start) - 1):
        first, stop = start[feature], start[feature + 1]
        for i in range(first + 1, stop if stop - first <= _SHORT_RUN else first):
            moving_row, moving, place = row[i], value[i], i
            while place > first and moving == moving and not value[place - 1] <= moving:
                row[place], value[place] = row[place - 1], value[place - 1]
                place -= 1
            row[place], value[place] = moving_row, moving


@helper
def _distinct_entries(entries: _SortedEntries, feature: int, sampled: bool, weight: int) -> int:
    """Fill the room with a feature's distinct values, given the total weight of the rows."""
    values, totals, count = entries.values, entries.totals, 0
    for i in range(entries.start[feature], entries.start[feature + 1]):
        row, value = entries.row[i], entries.value[i]
        if entries.weights[row] > 0 and (entries.in_sample[row] or not sampled):
            weight -= entries.weights[row]
            values[count], totals[count] = value, entries.weights[row]
            count += value == value
    absent = entries.absent[feature]
    if weight > 0 and absent == absent:
        place = count_below(values[:count], absent)
        copy_into(values[place + 1 :], values[place:count])
        copy_into(totals[place + 1 :], totals[place:count])
        values[place], totals[place] = absent, weight
        count += 1
    return merge_equal(values[:count], totals, True)


@kernel
def _cut_entries(
    entries: _SortedEntries, sample_weight: int, all_weight: int, limit: int, start: I64, cuts: F64
) -> None:
    for feature in range(len(start) - 1):
        count = entries.category_counts[feature]
        for code in range(count):
            entries.values[code] = code
        if count < 0:
            if entries.start[feature + 1] - entries.start[feature] >= limit:
                count = _distinct_entries(entries, feature, True, sample_weight)
            if count <= limit:
                count = _distinct_entries(entries, feature, False, all_weight)
            count = keep_edges(entries.values, entries.totals[:count], limit)
        cuts[start[feature]] = np.nan
        copy_into(cuts[start[feature] + 1 :], entries.values[:count])
        start[feature + 1] = start[feature] + 1 + count
