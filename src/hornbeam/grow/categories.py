"""Splits on a categorical feature: a set of categories goes right, and the rest left.

Categories are sorted by their own weight, and sets are taken from either end. Where categories
are many or rare, each is first pulled towards the node's mean by a prior, and one that is far
lighter than the prior is never set apart.
"""

import numpy as np

from hornbeam.grow.gain import (
    best_candidate,
    decode,
    gradient_lane,
    hessian_lane,
    real_sums,
    weight_and_score,
)
from hornbeam.grow.scan import claim
from hornbeam.grow.state import NONE, Desk, Growth
from hornbeam.runtime import simd
from hornbeam.runtime.jit import helper, task
from hornbeam.runtime.ordering import move_smallest_first
from hornbeam.runtime.spans import I64, I64x2, copy_into
from hornbeam.runtime.team import release
from hornbeam.runtime.vectors import Vector

_BIN = (1 << 20) - 1  # a key is a weight's ordered bits, and then the category's bin
_LEAST_SHARE_OF_PRIOR = 0.15
_LAST = (1 << 63) - 1


@helper
def _own_sums(growth: Growth, cells: I64x2, at: int, output: int) -> tuple[Vector, Vector]:
    """The sums of the 8 bins after cell `at`."""
    rule = growth.rule
    g, h = cells[gradient_lane(rule, output)], cells[hessian_lane(rule, output)]
    own_g = simd.load_part(g, at + 1, 8) - simd.load(g, at, 8)
    return decode(rule, output, own_g, simd.load_part(h, at + 1, 8) - simd.load(h, at, 8))


@helper
def _telling_output(growth: Growth, desk: Desk, cells: I64x2, count: int) -> int:
    """With vector leaves, the output on which the categories differ most."""
    rule, best, best_spread = growth.rule, 0, -1.0
    for output in range(rule.outputs if rule.outputs > 1 else 0):
        total_g, total_h = real_sums(rule, growth.nodes.sums[desk.node], output)
        spread = simd.splat(np.float64(0), 8)
        for code in range(0, count, 8):
            g, h = _own_sums(growth, cells, desk.first + code, output)
            excess = g - h * (total_g / total_h)
            counts = (h > 0.0) & (simd.lane_numbers(np.int64, 8) < count - code)
            spread += simd.select(counts, excess * excess / (h + rule.reg_lambda), 0.0)
        if simd.total(spread) > best_spread:
            best, best_spread = output, simd.total(spread)
    return best


@helper
def _list_keys(growth: Growth, desk: Desk, cells: I64x2, count: int, prior_rows: float) -> int:
    """Fill `desk.keys` for the categories that may be set apart. Returns how many there are."""
    rule, output = growth.rule, _telling_output(growth, desk, cells, count)
    total_g, total_h = real_sums(rule, growth.nodes.sums[desk.node], output)
    prior, listed = _prior(growth, output, prior_rows), 0
    for code in range(0, count, 8):
        g, h = _own_sums(growth, cells, desk.first + code, output)
        bins = simd.lane_numbers(np.int64, 8) + (code + 1)
        chosen = bins <= count
        if prior_rows > 0:
            chosen = chosen & (h >= prior * _LEAST_SHARE_OF_PRIOR)
            if simd.mask_bits(chosen) == 0:
                continue
            weight = (h * (total_g / total_h) - g) / (h + prior)
        else:
            weight = weight_and_score(rule, g, h, -rule.max_step, rule.max_step)[0]
        bits = simd.reinterpret(weight + 0.0, np.int64) + (1 << 28)
        keys = ((bits ^ (bits >> 63 & _LAST)) & -(1 << 29)) | bins
        simd.store(desk.keys, listed, simd.compress(keys, chosen))
        listed += simd.count_ones(simd.mask_bits(chosen))
    return listed


@helper
def _prior(growth: Growth, output: int, rows: float) -> float:
    """The hessian of so many average rows."""
    root_h = real_sums(growth.rule, growth.nodes.sums[0], output)[1]
    return rows * root_h / growth.whole_rows


@helper
def _sort_smallest(keys: I64, count: int, ordered: I64) -> None:
    """Write the `count` smallest keys in order. Each key's rank is counted, without a branch."""
    if len(keys) > count + 16:
        move_smallest_first(keys, count)
        keys = keys[:count]
    for i in range(len(keys)):
        rank = 0
        for at in range(0, len(keys), 8):
            lower = simd.mask_bits(simd.load_part(keys, at, 8) < keys[i])
            rank += simd.count_ones(lower & ((1 << min(8, len(keys) - at)) - 1))
        ordered[min(rank, count)] = keys[i]


@helper
def _list_candidates(
    growth: Growth, desk: Desk, cells: I64x2, bins: I64, is_running: bool, prior_rows: float
) -> int:
    """The left sides that remain as categories go right, singly or together. Returns how many."""
    rule, totals, stop = growth.rule, growth.nodes.sums[desk.node], (len(bins) + 7) & -8
    for lane in range(rule.lanes):
        running, lefts, left = cells[lane][desk.first :], desk.candidates[lane], totals[lane]
        for i in range(len(bins)):
            left = (left if is_running else totals[lane]) - running[bins[i]] + running[bins[i] - 1]
            lefts[i] = left
        for i in range(len(bins), stop):
            lefts[i] = left
    for output in range(rule.outputs if prior_rows > 0 else 0):
        total_g, total_h = real_sums(rule, totals, output)
        g_lane, h_lane = gradient_lane(rule, output), hessian_lane(rule, output)
        gs, hs = cells[g_lane][desk.first :], cells[h_lane][desk.first :]
        prior, doubted = _prior(growth, output, prior_rows), 0.0
        for i in range(stop if total_h > 0 else 0):
            if i < len(bins):
                at = bins[i]
                g, h = decode(rule, output, gs[at] - gs[at - 1], hs[at] - hs[at - 1])
                doubted += (g - h * total_g / total_h) * prior / (max(h, 0.0) + prior)
            steps = int(doubted / rule.units[output, 0])
            desk.candidates[g_lane, i] += steps << (0 if rule.is_wide else 32)
    return stop


@helper
def _offer(
    growth: Growth, desk: Desk, feature: int, cells: I64x2, gain: float, bins: I64, less: I64
) -> None:
    nodes, node, left_sums, default_left = growth.nodes, desk.node, desk.sums[0], True
    for lane in range(len(left_sums)):
        running, left = cells[lane][desk.first :], nodes.sums[node, lane] - less[lane]
        for i in range(len(bins)):
            left -= running[bins[i]] - running[bins[i] - 1]
        left_sums[lane] = left
        default_left &= less[lane] == 0
    if claim(growth, node, feature, gain, left_sums):
        nodes.default_left[node], nodes.category_count[node] = default_left, len(bins)
        nodes.last_left_bin[node], nodes.threshold[node] = 0, 0.0
        for i in range(len(bins)):
            nodes.categories[node, i] = bins[i] - 1
        release(nodes.lock, node)


@task
def scan_categories(growth: Growth, feature: int, thread: int) -> None:
    """Offer the best set of a feature for `desk.node`, whose cells start at `desk.first`."""
    rule, desk = growth.rule, growth.desks[thread]
    cells = desk.cells if desk.histogram == NONE else growth.pool[desk.histogram]
    count = growth.cuts.start[feature + 1] - growth.cuts.start[feature] - 1
    takes_sets, missing = count >= growth.max_cat_to_onehot, desk.sums[1]
    prior_rows = growth.cat_smooth[feature] if takes_sets else 0.0
    listed = _list_keys(growth, desk, cells, count, prior_rows) if takes_sets else count
    most = min(growth.max_cat_threshold - 1, count - 1, listed) if takes_sets else count
    keys, ordered = desk.keys[:listed], desk.keys[count + 8 :]
    bins, best_bins = ordered[:most], ordered[most + 1 :]
    best, best_count, best_less = -np.inf, 0, desk.nothing
    for lane in range(rule.lanes):
        missing[lane] = cells[lane, desk.first]
    # Sets from the low end and then the high end; or single categories, with missing on each side.
    for turn in range(2 if most else 0):
        if takes_sets:
            _sort_smallest(keys, most, ordered)
            for i in range(most):
                bins[i] = (~bins[i] if turn else bins[i]) & _BIN
            for i in range(listed):
                keys[i] = ~keys[i]
        else:
            for i in range(count):
                bins[i] = i + 1
        less = missing if turn and not takes_sets else desk.nothing
        stop = _list_candidates(growth, desk, cells, bins, takes_sets, prior_rows)
        gain, place = best_candidate(
            rule, growth.nodes, desk.node, desk.candidates, 0, stop, less, 0, False
        )
        if gain > best:
            chosen = bins[0 if takes_sets else place : place + 1]
            copy_into(best_bins, chosen)
            best, best_count, best_less = gain, len(chosen), less
    if best_count:
        _offer(growth, desk, feature, cells, best, best_bins[:best_count], best_less)
