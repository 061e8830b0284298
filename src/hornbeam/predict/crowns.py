"""The plan for large batches: the top of each tree as byte tables, one set per level.

A tree's *crown* is its 255 most visited splits, which for most trees is all of them. A row's
*position* in it is one byte. It starts at 0; going left keeps it, and going right takes the next
number not yet given out:

    level 0         0            next = [1]
    level 1      0     1         next = [2, -]      position 1 is already a leaf
    exits      0   2

A position that does not split has a test that nothing passes. An exit that is not a leaf begins a
*tail*, and has the value -0.0, which adds nothing to any float.

A crown that has used every number gets one more level, its *fringe*, since nothing need follow from
there: the rows that go right in it are marked, and their positions count from POSITIONS.
"""

import numpy as np

from hornbeam.model.forest import LEAF, Forest
from hornbeam.predict.columns import Columns, plan_columns
from hornbeam.predict.nodes import Nodes
from hornbeam.predict.packed import Packed
from hornbeam.runtime.jit import helper, kernel
from hornbeam.runtime.lookup import PADDING, wide_table
from hornbeam.runtime.spans import F64, I32, I64, U8, Bools, I64x2, aligned, starts_of
from hornbeam.runtime.structs import Struct

POSITIONS = 256
FRINGE = 128  # splits at most, as in any level: a choice has seven bits
# A level's tables, in this order. The top bit of a choice is its test's flip.
CHOICE, LIMIT, NEXT, MASK = range(4)
# What is known of a level: its count of positions, its tables, its run of `choices`, and whether
# all its positions make the same split, as in a symmetric tree. If so, only the first has entries.
SIZE, TABLES, FIRST_CHOICE, STOP_CHOICE, IS_UNIFORM = range(5)
# Below this depth, a level is left to the tails unless it holds this share of the root's cover.
_ALWAYS_WORTHWHILE, _WORTHWHILE_SHARE = 14, 0.04


class _Layout(Struct):
    nodes: Nodes
    cover: F64
    least_cover: F64  # (trees,) of a split in the crown
    split: I64  # the crowns' nodes, level by level,
    position: U8  # and their positions
    first_split: I64  # (levels + 1,)
    size: I64  # (levels,)
    is_uniform: Bools
    first_level: I64  # (trees + 1,)
    exit_start: I64  # (trees + 1,)
    exit: I32  # the node at each position


class Crowns(Struct):
    packed: Packed
    columns: Columns
    first_level: I64  # (trees + 1,)
    levels: I64x2
    tables: U8
    choices: I64  # the columns that each level's positions choose among
    exit_start: I64  # (trees + 1,) multiples of PADDING
    exit: I32
    exit_values: U8  # a wide table of (leaf width, exits)
    is_tail: U8  # (exits,)
    has_tail: Bools  # (trees,)

    def __init__(self, forest: Forest, packed: Packed) -> None:
        layout = _lay_out(forest, packed)
        level_count = layout.first_level[-1]
        splits = layout.split[: layout.first_split[level_count]]
        columns, tests = plan_columns(forest, packed, splits)
        super().__init__(packed=packed, columns=columns, first_level=layout.first_level)
        self.column_count = len(columns.slot) + int(np.diff(columns.first_of_tree).max())
        sizes = layout.size[:level_count]
        table_start = starts_of(-(-sizes // PADDING) * PADDING * (MASK + packed.has_sets))
        is_uniform = layout.is_uniform[:level_count]
        self.levels = np.stack([sizes, table_start[:-1], sizes, sizes, is_uniform], axis=1)
        self.tables = aligned(int(table_start[-1]), np.uint8)
        self.tables[:] = 255
        self.choices = np.empty(len(splits), np.int64)
        seen = np.full(self.column_count, -1, np.int64)
        masks = tests.mask if packed.has_sets else tests.mask[:0]
        _write_tables(self, layout, tests.column, masks, tests.flip, tests.limit, seen)
        self._plan_exits(forest, layout)

    def _plan_exits(self, forest: Forest, layout: _Layout) -> None:
        self.exit_start, self.exit = layout.exit_start, layout.exit[: layout.exit_start[-1]]
        is_tail = forest.feature.take(self.exit) != LEAF
        values = forest.value.take(self.exit, axis=0)
        values[is_tail] = -0.0
        self.exit_values = aligned(values.nbytes, np.uint8)
        self.exit_values[:] = wide_table(values.T)
        self.is_tail = is_tail.view(np.uint8)
        self.has_tail = np.logical_or.reduceat(is_tail, self.exit_start[:-1])
        self.has_tails = bool(self.has_tail.any())


def _lay_out(forest: Forest, packed: Packed) -> _Layout:
    splits = np.diff(forest.tree_start) // 2
    least_cover = np.full(forest.trees, -np.inf)
    for tree in np.flatnonzero(splits >= POSITIONS):
        nodes = slice(*forest.tree_start[tree : tree + 2])
        covers = np.where(forest.feature[nodes] == LEAF, -np.inf, forest.cover[nodes])
        least_cover[tree] = np.partition(covers, 1 - POSITIONS)[1 - POSITIONS]
    most = int(np.minimum(splits, POSITIONS - 1 + FRINGE).sum())
    padding = int(np.where(splits < POSITIONS, PADDING, POSITIONS + 1).sum())
    layout = _Layout(
        nodes=packed.nodes,
        cover=forest.cover,
        least_cover=least_cover,
        split=np.empty(most, np.int64),
        position=np.empty(most, np.uint8),
        first_split=np.empty(most + 1, np.int64),
        size=np.empty(most, np.int64),
        is_uniform=np.empty(most, np.bool_),
        first_level=np.zeros(forest.trees + 1, np.int64),
        exit_start=np.zeros(forest.trees + 1, np.int64),
        exit=np.empty(most + padding, np.int32),
    )
    _grow_crowns(layout)
    return layout


@helper
def _alike(nodes: Nodes, splits: I64) -> bool:
    first = splits[0]
    codes = nodes.categories[nodes.category_start[first] : nodes.category_start[first + 1]]
    for index in range(1, len(splits)):
        node = splits[index]
        start = nodes.category_start[node]
        if (
            nodes.feature[node] != nodes.feature[first]
            or nodes.default_left[node] != nodes.default_left[first]
            or nodes.category_start[node + 1] - start != len(codes)
            or (len(codes) == 0 and nodes.threshold[node] != nodes.threshold[first])
        ):
            return False
        for entry in range(len(codes)):
            if nodes.categories[start + entry] != codes[entry]:
                return False
    return True


@kernel
def _grow_crowns(layout: _Layout) -> None:
    nodes, level, splits = layout.nodes, 0, 0
    layout.first_split[0] = 0
    for tree in range(len(layout.least_cover)):
        root, size = nodes.tree_start[tree], 1
        exits = layout.exit[layout.exit_start[tree] :]
        exits[0] = root
        for depth in range(POSITIONS):
            before, cover, is_fringe = size, 0.0, size == POSITIONS
            for position in range(before):
                node = exits[position]
                if is_fringe:
                    fits = size < POSITIONS + FRINGE
                else:
                    fits = size < POSITIONS and not layout.cover[node] < layout.least_cover[tree]
                if fits and nodes.feature[node] != LEAF:
                    layout.split[splits], layout.position[splits] = node, position
                    exits[position] = root + nodes.left[node]
                    exits[size] = exits[position] + 1
                    size, splits, cover = size + 1, splits + 1, cover + layout.cover[node]
            if size == before:
                break
            first = layout.first_split[level]
            layout.is_uniform[level] = size == 2 * before and _alike(
                nodes, layout.split[first:splits]
            )
            splits = first + 1 if layout.is_uniform[level] else splits
            layout.size[level], layout.first_split[level + 1] = before, splits
            level += 1
            is_slight = cover < _WORTHWHILE_SHARE * layout.cover[root]
            if is_fringe or (depth >= _ALWAYS_WORTHWHILE and is_slight):
                break
        while size % (PADDING if size <= POSITIONS else POSITIONS):
            exits[size] = exits[0]
            size += 1
        layout.first_level[tree + 1] = level
        layout.exit_start[tree + 1] = layout.exit_start[tree] + size


@kernel
def _write_tables(
    crowns: Crowns, layout: _Layout, column: I64, mask: U8, flip: U8, limit: U8, seen: I64
) -> None:
    """`seen` (columns,) starts at -1, and holds where each column was last put in `choices`."""
    stop = 0
    for level in range(len(crowns.levels)):
        size, tables = crowns.levels[level, SIZE], crowns.tables[crowns.levels[level, TABLES] :]
        first, stride = stop, (size + PADDING - 1) & -PADDING
        for split in range(layout.first_split[level], layout.first_split[level + 1]):
            if seen[column[split]] < first:
                seen[column[split]], crowns.choices[stop] = stop, column[split]
                stop += 1
            position = layout.position[split]
            tables[CHOICE * stride + position] = seen[column[split]] - first | flip[split] << 7
            tables[LIMIT * stride + position] = limit[split]
            tables[NEXT * stride + position] = size + split - layout.first_split[level]
            if len(mask):
                tables[MASK * stride + position] = mask[split]
        crowns.levels[level, FIRST_CHOICE], crowns.levels[level, STOP_CHOICE] = first, stop
