"""Exact SHAP values against a background set: an unknown feature takes a background row's value.

For a row and one reference, a leaf is reached when `a` features come from the row and `b` from the
reference; the two agree on the rest of its path. With c = a! b! / (a + b)!, each of the first gains
`leaf * c / a` and each of the second loses `leaf * c / b`. The search carries 64 references as the
bits of a word, and parts them only where they differ.
"""

import numpy as np

from hornbeam.explain.blocks import Job, leaf_place, read_block, rows_of, write_block
from hornbeam.explain.plan import COLUMN, NODE, Plan
from hornbeam.model.forest import LEAF
from hornbeam.predict.nodes import goes_right
from hornbeam.runtime.jit import helper, task
from hornbeam.runtime.simd import count_ones
from hornbeam.runtime.spans import F64, I64, F64x2, I64x2, clear
from hornbeam.runtime.structs import Counter, Struct

REFERENCES = 64
_FREE, _ROW, _REFERENCE = 0, 1, 2  # where a feature's value comes from
# A branch that waits: the claims above it, those of them for the row, and its own claim.
_NODE, _MEMBERS, _CLAIMS, _ROW_CLAIMS, _COLUMN, _SOURCE = range(6)


class Search(Struct):
    waiting: I64x2
    factor: F64  # per waiting branch: c
    source: I64  # per column
    claimed: I64  # the columns that are not free, in order
    inverse: F64  # 1 / n, and 0 for 0

    def __init__(self, plan: Plan) -> None:
        size = 2 * plan.levels + 16
        super().__init__(
            waiting=np.zeros((size, 6), np.int64),
            factor=np.zeros(size),
            source=np.zeros(len(plan.used) + 16, np.int64),
            claimed=np.zeros(size, np.int64),
            inverse=np.append(0.0, 1 / np.arange(1, size)),
        )


class Comparison(Struct):
    job: Job
    searches: list[Search]
    references: F64x2  # (columns, REFERENCES)
    reference_count: Counter
    rightward: I64  # per split node: the references that go right
    share: float  # one over the size of the whole background


@task
def read_references(background: Job, item: int, thread: int) -> None:
    first, count = rows_of(background, item)
    read_block(background, first, count, background.values[0])


@task
def route_references(comparison: Comparison, item: int, thread: int) -> None:
    plan, tree = comparison.job.plan, comparison.job.trees[item]
    for split in range(plan.split_start[tree], plan.split_start[tree + 1]):
        node, values = (
            plan.integers[split, NODE],
            comparison.references[plan.integers[split, COLUMN]],
        )
        members = 0
        for reference in range(comparison.reference_count):
            members |= goes_right(plan, node, values[reference]) << reference
        comparison.rightward[node] = members


@helper(inline=True)
def _put_off(
    search: Search, count: int, branch: tuple[int, int, int, int, int, int], factor: float
) -> int:
    entry = search.waiting[count]
    entry[0], entry[1], entry[2], entry[3], entry[4], entry[5] = branch
    search.factor[count] = factor
    return count + 1


@helper
def _search_tree(
    comparison: Comparison, thread: int, root: int, row: int, place: int, everyone: int
) -> None:
    """A claim is credited with what `gained` or `lost` grows by while it stands."""
    job, search = comparison.job, comparison.searches[thread]
    plan, values, sums = job.plan, job.values[thread], job.sums[thread]
    source, inverse = search.source, search.inverse
    count = _put_off(search, 0, (root, everyone, 0, 0, 0, _FREE), comparison.share)
    claims, gained, lost = 0, 0.0, 0.0
    while True:
        while claims > (search.waiting[count - 1, _CLAIMS] if count else 0):
            claims -= 1
            column = search.claimed[claims]
            sums[column, row] += gained if source[column] == _ROW else -lost
            source[column] = _FREE
        if not count:
            return
        count -= 1
        entry, factor = search.waiting[count], search.factor[count]
        node, members, own, column = (
            entry[_NODE],
            entry[_MEMBERS],
            entry[_ROW_CLAIMS],
            entry[_COLUMN],
        )
        if entry[_SOURCE] != _FREE:
            for_row = entry[_SOURCE] == _ROW
            source[column], search.claimed[claims] = entry[_SOURCE], column
            sums[column, row] -= gained if for_row else -lost
            claims, own = claims + 1, own + for_row
            factor *= (own if for_row else claims - own) * inverse[claims]
        while members and plan.feature[node] != LEAF:
            column, left = plan.column[plan.feature[node]], root + plan.left[node]
            side = int(goes_right(plan, node, values[column, row]))
            others = members & (comparison.rightward[node] ^ -side)
            node = left + side
            if others and source[column] != _ROW:
                members ^= others
                claim = _REFERENCE if source[column] == _FREE else _FREE
                branch = (left + 1 - side, others, claims, own, column, claim)
                count = _put_off(search, count, branch, factor)
                if claim != _FREE:
                    count = _put_off(
                        search, count, (node, others, claims, own, column, _ROW), factor
                    )
        amount = plan.mean[node, place] * factor * count_ones(members)
        gained += amount * inverse[own]
        lost += amount * inverse[claims - own]


@task
def compare_block(comparison: Comparison, item: int, thread: int) -> None:
    job, plan = comparison.job, comparison.job.plan
    first, count = rows_of(job, item)
    read_block(job, first, count, job.values[thread])
    everyone = ~(-2 << (comparison.reference_count - 1))
    for output in range(len(job.first_tree)):
        place = leaf_place(plan, output)
        for tree in range(job.first_tree[output], job.stop_tree[output]):
            root = plan.tree_start[job.trees[tree]]
            for row in range(count):
                _search_tree(comparison, thread, root, row, place, everyone)
        write_block(job, first, count, output, job.sums[thread])
        clear(job.sums[thread])
