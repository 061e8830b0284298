"""What linear leaves add to margins, and to each feature's share of them."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.table import Table
from hornbeam.model import Forest
from hornbeam.model.slopes import FEATURE, SLOPE, offset_of
from hornbeam.predict.job import Job
from hornbeam.runtime.jit import task
from hornbeam.runtime.spans import I32, I64, F64x2, F64x3, I32x2
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.team import Team

_CELLS = 1 << 21  # of leaves, values and results at a time
_BLOCK = 256


class _Terms(Struct):
    slopes: F64x3
    roots: I64  # of the trees in use
    outputs: I32
    leaves: I32x2  # (rows, trees)
    values: F64x2  # (features, rows)
    sums: F64x3  # (rows, outputs, 1 or features)


def add_slopes(
    forest: Forest,
    trees: range,
    table: Table,
    walk: Callable[[Job], None],
    result: NDArray[np.float64],
    team: Team,
) -> None:
    """Add to `result`: (rows, outputs, 1) for margins, or (rows, outputs, features)."""
    chosen = slice(trees.start, trees.stop)
    state = _Terms(
        slopes=forest.slopes, roots=forest.tree_start[chosen], outputs=forest.tree_output[chosen]
    )
    step = _CELLS // (len(trees) + table.width * result.shape[1]) + 1
    for first in range(0, table.rows, step):
        part = table if step >= table.rows else table.take(slice(first, first + step))
        state.leaves = np.empty((part.rows, len(trees)), np.int32)
        walk(Job(part, trees, leaves=state.leaves))
        state.values = np.ascontiguousarray(part.to_numpy().T)
        state.sums = np.zeros((part.rows, *result.shape[1:]))
        team.run(_add_block, state, -(-part.rows // _BLOCK))
        result[first : first + step] += state.sums


@task
def _add_block(state: _Terms, block: int, thread: int) -> None:
    sums, by_feature = state.sums, state.sums.shape[2] > 1
    for tree in range(len(state.roots)):
        slopes, output = state.slopes[state.roots[tree] :], state.outputs[tree]
        for row in range(block * _BLOCK, min((block + 1) * _BLOCK, len(sums))):
            terms = slopes[state.leaves[row, tree]]
            for number in range(len(terms)):
                term, feature = terms[number], int(terms[number, FEATURE])
                step = term[SLOPE] * offset_of(term, state.values[feature, row])
                sums[row, output, feature * by_feature] += step
