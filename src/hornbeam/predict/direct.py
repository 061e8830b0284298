"""The engine with nothing to set up: it walks the forest's own arrays and reads the table in place.

A block's rows go down a tree together, one step each per pass, so that no row waits for memory or
for a mispredicted branch of the row before.
"""

import numpy as np

from hornbeam.data.table import SparseTable
from hornbeam.model.forest import LEAF
from hornbeam.predict.job import Job, dense_value, start_margins
from hornbeam.predict.nodes import Nodes, goes_right, place_of
from hornbeam.runtime.jit import helper, task
from hornbeam.runtime.spans import I64, scratch
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.team import Team

BLOCK = 256


class _Run(Struct):
    nodes: Nodes
    job: Job


def walk_directly(nodes: Nodes, job: Job, team: Team) -> None:
    team.run(_walk.address(job.is_sparse), _Run(nodes=nodes, job=job), -(-job.rows // BLOCK))


@helper
def _sparse_value(table: SparseTable, row: int, feature: int) -> float:
    place = place_of(table.feature, table.row_start[row], table.row_start[row + 1], feature)
    return table.value[place] if place >= 0 else table.absent[feature]


@task
def _walk(run: _Run, block: int, thread: int, is_sparse: int) -> None:
    nodes, job, first = run.nodes, run.job, block * BLOCK
    count = min(BLOCK, job.rows - first)
    reached, moving = scratch(BLOCK, np.int64)[:count], scratch(BLOCK, np.int64)
    start_margins(job, first, first + count)
    for tree in range(job.first_tree, job.stop_tree):
        root = nodes.tree_start[tree]
        for row in range(count):
            reached[row], moving[row] = root, row
        remaining = 0 if nodes.feature[root] == LEAF else count
        while remaining:
            kept = 0
            for place in range(remaining):
                row = moving[place]
                node = reached[row]
                if is_sparse:
                    value = _sparse_value(job.sparse, first + row, nodes.feature[node])
                else:
                    value = dense_value(job.dense, first + row, nodes.feature[node])
                child = root + nodes.left[node] + goes_right(nodes, node, value)
                reached[row], moving[kept] = child, row
                kept += nodes.feature[child] != LEAF
            remaining = kept
        _record(nodes, job, tree, first, reached)


@helper
def _record(nodes: Nodes, job: Job, tree: int, first: int, reached: I64) -> None:
    if len(job.leaves):
        for row in range(len(reached)):
            job.leaves[first + row, tree - job.first_tree] = reached[row] - nodes.tree_start[tree]
        return
    for lane in range(nodes.value.shape[1]):
        margin = job.margin[nodes.tree_output[tree] + lane]
        for row in range(len(reached)):
            margin[first + row] += nodes.value[reached[row], lane]
