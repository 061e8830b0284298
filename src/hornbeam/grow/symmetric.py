"""Symmetric trees: all nodes of a level take the one split that gains most over all of them.

A node for which that split is not valid gains nothing, but is split all the same, so the tree stays
perfect; a child that is too light keeps its parent's weight. Categories go right one at a time.
"""

import numpy as np

from hornbeam.data.cuts import edges_of
from hornbeam.grow.frontier import divide, has_weight_for
from hornbeam.grow.gain import candidate_gains, coarsen, node_weight
from hornbeam.grow.scan import with_noise
from hornbeam.grow.state import Desk, Growth
from hornbeam.runtime import simd
from hornbeam.runtime.jit import helper, task
from hornbeam.runtime.spans import F64, I64, F64x2, I64x2, clear
from hornbeam.runtime.structs import Address, Struct
from hornbeam.runtime.team import run


class LevelSearch(Struct):
    growth: Growth
    gains: F64x2  # (threads, cells of a feature)
    # Per place, its best split:
    gain: F64
    bin: I64
    side: I64  # 1 if missing goes left
    search_place: Address


def make_level_search(growth: Growth, threads: int) -> LevelSearch:
    cells = np.diff(growth.layout.cell_start)
    return LevelSearch(
        growth=growth,
        gains=np.zeros((threads, cells.max(initial=0) + 16)),
        gain=np.zeros(len(cells)),
        bin=np.zeros(len(cells), np.int64),
        side=np.zeros(len(cells), np.int64),
        search_place=search_place.address(),
    )


@helper
def _left_sides(growth: Growth, desk: Desk, node: int, place: int, side: int) -> tuple[I64x2, int]:
    """Cells, and where they start, that less `desk.sums[1]` are the candidates' left sides."""
    layout, cells = growth.layout, growth.pool[growth.nodes.histogram[node]]
    first, stop = layout.cell_start[place], layout.cell_start[place + 1]
    for lane in range(len(cells)):
        desk.sums[1, lane] = 0 if side else cells[lane, first]
    if not growth.cuts.categorical[layout.feature[place]]:
        return cells, first
    for lane in range(len(cells)):
        running, total = cells[lane][first:stop], growth.nodes.sums[node, lane]
        desk.candidates[lane, 0] = desk.sums[1, lane]  # bin 0 is no category: an empty left side
        for bin_ in range(1, len(running)):
            desk.candidates[lane, bin_] = total - running[bin_] + running[bin_ - 1]
    return desk.candidates, 0


@helper
def _add_gains(growth: Growth, desk: Desk, node: int, place: int, side: int, gains: F64) -> None:
    cells, first = _left_sides(growth, desk, node, place, side)
    direction = growth.rule.monotone[growth.layout.feature[place]]
    for at in range(0, len(gains), 8):
        gain = candidate_gains(
            growth.rule, growth.nodes, node, cells, first + at, desk.sums[1], direction
        )
        simd.store(gains, at, simd.load(gains, at, 8) + simd.maximum(gain, 0.0))


@helper
def _has_missing(growth: Growth, place: int) -> bool:
    found, first = False, growth.layout.cell_start[place]
    for node in range(growth.cursor, growth.node_count):
        for lane in range(growth.rule.lanes):
            found |= growth.pool[growth.nodes.histogram[node], lane, first] != 0
    return found


@task
def search_place(state: LevelSearch, place: int, thread: int) -> None:
    growth, layout, desk = state.growth, state.growth.layout, state.growth.desks[thread]
    feature, best = layout.feature[place], 0.0
    edges, is_categorical = edges_of(growth.cuts, feature), growth.cuts.categorical[feature]
    # The last bin of numbers has no cut above it; bin 0 with missing left stands for that split.
    candidates = len(edges) + is_categorical
    while not is_categorical and edges[candidates - 1] != edges[candidates - 1]:  # unused by approx
        candidates -= 1
    gains = state.gains[thread][: layout.cell_start[place + 1] - layout.cell_start[place]]
    is_allowed = growth.allowed[growth.nodes.choice[growth.cursor], feature]
    for turn in range(1 + _has_missing(growth, place) if is_allowed else 0):
        side = turn ^ is_categorical
        clear(gains)
        for node in range(growth.cursor, growth.node_count):
            if has_weight_for(growth, node, 2):
                _add_gains(growth, desk, node, place, side, gains)
        for bin_ in range(candidates):
            if coarsen(gains[bin_]) > best:
                best, state.bin[place], state.side[place] = coarsen(gains[bin_]), bin_, side
    state.gain[place] = with_noise(growth, growth.cursor, feature, best)


@helper
def _impose(state: LevelSearch, node: int, place: int) -> None:
    growth, nodes, desk = state.growth, state.growth.nodes, state.growth.desks[0]
    feature, bin_, side = growth.layout.feature[place], state.bin[place], state.side[place]
    gains = state.gains[0][: (bin_ + 8) & -8]
    clear(gains)
    _add_gains(growth, desk, node, place, side, gains)
    cells, first = _left_sides(growth, desk, node, place, side)
    for lane in range(len(cells)):
        nodes.left_sums[node, lane] = cells[lane, first + bin_] - desk.sums[1, lane]
    nodes.feature[node], nodes.gain[node], nodes.default_left[node] = feature, gains[bin_], side
    nodes.kept[node], nodes.category_count[node] = True, growth.cuts.categorical[feature]
    if growth.cuts.categorical[feature]:
        nodes.categories[node, 0], nodes.last_left_bin[node], nodes.threshold[node] = bin_ - 1, 0, 0
    else:
        cut = growth.cuts.values[growth.cuts.start[feature] + bin_ + 1]
        nodes.last_left_bin[node], nodes.threshold[node] = bin_, cut if bin_ else -np.inf


@task
def choose_symmetric(state: LevelSearch, item: int, thread: int) -> None:
    growth, nodes, features = state.growth, state.growth.nodes, state.growth.layout.feature
    first, stop, best = growth.cursor, growth.node_count, 0
    if not nodes.wanted[first] or len(features) == 0:
        return
    run(growth.team, state.search_place, state, len(features))
    for place in range(len(features)):
        is_tie = state.gain[place] == state.gain[best] and features[place] < features[best]
        best = place if is_tie or state.gain[place] > state.gain[best] else best
    if state.gain[best] < coarsen(growth.rule.least_gain * (stop - first)):
        return
    growth.cursor = stop
    for node in range(first, stop):
        _impose(state, node, best)
        divide(growth, node)
        if growth.is_full:
            return
        for child in range(nodes.left[node], growth.node_count):
            for output in range(0 if has_weight_for(growth, child, 1) else growth.rule.outputs):
                weight = node_weight(growth.rule, nodes, node, output)[0]
                weight = min(max(weight, nodes.lower[child, output]), nodes.upper[child, output])
                nodes.lower[child, output] = nodes.upper[child, output] = weight
