"""A walk straight over the forest's arrays and the table, with nothing to set up."""

import numpy as np

from hornbeam.data.table import DenseTable, SparseTable, Table, read_column
from hornbeam.model.forest import LEAF, Forest
from hornbeam.predict.nodes import Nodes, goes_right, place_of
from hornbeam.runtime.jit import helper, task
from hornbeam.runtime.spans import F64x2, I32x2, scratch
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.team import Team

BLOCK = 256


class _Walk(Struct):
    nodes: Nodes
    dense: DenseTable
    sparse: SparseTable
    rows: int
    margin: F64x2
    leaves: I32x2


@helper
def _stored(table: SparseTable, row: int, feature: int) -> float:
    place = place_of(table.feature, table.row_start[row], table.row_start[row + 1], feature)
    return table.value[place] if place >= 0 else table.absent[feature]


@task
def _walk(job: _Walk, block: int, thread: int, is_sparse: int) -> None:
    nodes, cell = job.nodes, scratch(1, np.float64)
    for tree in range(len(nodes.tree_output)):
        root = nodes.tree_start[tree]
        for row in range(block * BLOCK, min(job.rows, (block + 1) * BLOCK)):
            node = root
            while nodes.feature[node] != LEAF:
                feature = nodes.feature[node]
                if is_sparse:
                    cell[0] = _stored(job.sparse, row, feature)
                else:
                    read_column(job.dense, feature, row, cell)
                node = root + nodes.left[node] + goes_right(nodes, node, cell[0])
            if len(job.leaves):
                job.leaves[row, tree] = node - root
            else:
                for lane in range(nodes.value.shape[1]):
                    job.margin[nodes.tree_output[tree] + lane, row] += nodes.value[node, lane]


def walk(forest: Forest, table: Table, team: Team, **result: object) -> None:
    is_sparse = isinstance(table, SparseTable)
    source = {"sparse" if is_sparse else "dense": table}
    job = _Walk(nodes=Nodes(forest), rows=table.rows, **source, **result)
    team.run(_walk.address(is_sparse), job, -(-table.rows // BLOCK))


def add_margins(forest: Forest, table: Table, margin: F64x2, team: Team) -> None:
    """Add each row's leaves to `margin` (outputs, rows), one by one in the order of the trees."""
    walk(forest, table, team, margin=margin)
