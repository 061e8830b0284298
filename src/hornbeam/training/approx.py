"""The approximate method: each tree gets its own cuts, at quantiles weighted by the hessian.

The rows are binned finely, once. For each tree the hessians in the fine bins are a weighted
summary of each feature, which is pruned to `max_bin`; a table lookup then bins the rows again.
"""

from typing import Any

import numpy as np

from hornbeam.data.columns import Columns, empty_columns, stored_bytes
from hornbeam.data.cuts import Cuts, choose_edges, edges_of, whole_weights
from hornbeam.data.page import fill_page, make_page
from hornbeam.params.declared import MAX_BINS
from hornbeam.runtime.jit import helper, task
from hornbeam.runtime.spans import F64, I64, F32x2, I32x2, I64x2, clear, starts_of, view_as
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.team import Team


def fine_bins(max_bin: int) -> int:
    return min(16 * max_bin, MAX_BINS)


class _Recut(Struct):
    fine: Columns
    coarse: Columns
    features: I64  # those with more fine bins than coarse
    weights: I64  # per row
    total: int
    sums: I64x2  # (threads, fine bins)
    tables: I32x2  # (threads, fine bins): the coarse bin of each


class Recutter:
    """Owns a page, and bins it again when the weights change."""

    def __init__(self, fine: Columns, max_bin: int, team: Team) -> None:
        bins = np.where(fine.cuts.categorical, fine.cuts.bins, np.minimum(fine.cuts.bins, max_bin))
        start = starts_of(bins)
        places = np.arange(start[-1]) + np.repeat(fine.cuts.start[:-1] - start[:-1], bins)
        cuts = Cuts(start, fine.cuts.values[places], fine.cuts.categorical)
        is_fixed = bins == fine.cuts.bins
        if fine.is_sparse:
            coarse = empty_columns(cuts, fine.rows, is_dense=False)
            coarse.is_sparse, coarse.absent_bin = True, fine.absent_bin * is_fixed
            coarse.entry_start, coarse.entry_row = fine.entry_start, fine.entry_row
            coarse.entry_bin = fine.entry_bin * np.repeat(is_fixed, np.diff(fine.entry_start))
        else:
            coarse = empty_columns(cuts, fine.rows)
            for feature in np.flatnonzero(is_fixed).tolist():
                coarse.bins(feature)[:] = fine.bins(feature)
        room = (team.size, int(fine.cuts.bins.max()) + 16)
        self._state = _Recut(
            fine=fine,
            coarse=coarse,
            features=np.flatnonzero(~is_fixed),
            sums=np.zeros(room, np.int64),
            tables=np.zeros(room, np.int32),
        )
        self._last = np.zeros(0)
        self.page = make_page(coarse, [], team)

    def recut(self, team: Team, hessian: F32x2, weight: F64 | None) -> None:
        state = self._state
        if len(state.features) == 0:
            return
        mass = hessian.sum(axis=0, dtype=np.float64)
        mass = mass if weight is None else mass * weight
        if np.array_equal(mass, self._last):
            return
        self._last = mass
        state.weights = whole_weights(np.where((mass > 0) & (mass < np.inf), mass, 0))
        state.total = int(state.weights.sum())
        team.run(_recut_feature, state, len(state.features))
        fill_page(self.page, team)


@helper
def _weigh_bins(bins: Any, weights: I64, sums: I64) -> None:
    for row in range(len(weights)):
        sums[bins[row]] += weights[row]


@helper
def _look_up(source: Any, table: Any, target: Any, count: int) -> None:
    for i in range(count):
        target[i] = table[source[i]]


@task
def _recut_feature(state: _Recut, item: int, thread: int) -> None:
    fine, coarse, feature = state.fine, state.coarse, state.features[item]
    fine_edges, edges = edges_of(fine.cuts, feature), edges_of(coarse.cuts, feature)
    sums, table = state.sums[thread][: len(fine_edges) + 1], state.tables[thread]
    clear(sums)
    if fine.is_sparse:
        first, stop = fine.entry_start[feature], fine.entry_start[feature + 1]
        sums[fine.absent_bin[feature]] = state.total
        for i in range(first, stop):
            sums[fine.entry_bin[i]] += state.weights[fine.entry_row[i]]
            sums[fine.absent_bin[feature]] -= state.weights[fine.entry_row[i]]
    elif fine.size[feature] == 1:
        _weigh_bins(stored_bytes(fine, feature), state.weights, sums)
    else:
        _weigh_bins(view_as(stored_bytes(fine, feature), np.uint16), state.weights, sums)
    chosen = sums[1:]
    count = choose_edges(chosen, len(edges), chosen)
    for bin_ in range(len(edges)):  # a bin that is not needed begins at NaN, above every value
        edges[bin_] = fine_edges[chosen[bin_]] if bin_ < count else np.nan
    for bin_ in range(count):
        for place in range(chosen[bin_], chosen[bin_ + 1] if bin_ + 1 < count else len(fine_edges)):
            table[place + 1] = bin_ + 1
    if fine.is_sparse:
        _look_up(fine.entry_bin[first:], table, coarse.entry_bin[first:], stop - first)
        coarse.absent_bin[feature] = table[fine.absent_bin[feature]]
        return
    source, target = stored_bytes(fine, feature), stored_bytes(coarse, feature)
    if fine.size[feature] == 1:
        _look_up(source, table, target, fine.rows)
    elif coarse.size[feature] == 1:
        _look_up(view_as(source, np.uint16), table, target, fine.rows)
    else:
        _look_up(view_as(source, np.uint16), table, view_as(target, np.uint16), fine.rows)
