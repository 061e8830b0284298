"""The engine for large batches: a block of rows goes down a crown a level at a time, a byte each.

Every row looks up its position's choice of column, limit and next position by byte permutes. Its
byte is then picked out of the few columns that the level uses. Nothing is gathered from memory.
"""

import numpy as np

from hornbeam.predict.block import BLOCK, IN_TABLE, SINGLES, STRIP, Batch, Block, choose_reader
from hornbeam.predict.crowns import (
    CHOICE,
    FIRST_CHOICE,
    FRINGE,
    IS_UNIFORM,
    LIMIT,
    MASK,
    NEXT,
    POSITIONS,
    SIZE,
    STOP_CHOICE,
    TABLES,
    Crowns,
)
from hornbeam.predict.job import Job, sparse_value, start_margins
from hornbeam.predict.packed import cell_of, step
from hornbeam.runtime import simd
from hornbeam.runtime.jit import helper, task
from hornbeam.runtime.lookup import (
    PADDING,
    REGISTER_BYTES,
    WIDE_LANES,
    look_up,
    look_up_wide,
    opaque,
)
from hornbeam.runtime.spans import I32, copy_into, scratch, view_as
from hornbeam.runtime.target import HAS_AVX512
from hornbeam.runtime.team import Team, call

LANES = REGISTER_BYTES * (8 if HAS_AVX512 else 4)


class Levels:
    """Keeps the room that finished calls worked in, for later ones."""

    def __init__(self, crowns: Crowns) -> None:
        self.crowns = crowns
        self._spare: dict[tuple[int, bool], list[Batch]] = {}

    def run(self, job: Job, team: Team) -> None:
        crowns, has_sets = self.crowns, self.crowns.packed.has_sets
        spare = self._spare.setdefault((team.size, job.is_sparse), [])
        try:
            batch = spare.pop()
        except IndexError:
            blocks = [Block(crowns, len(job.margin), job.is_sparse) for _ in range(team.size)]
            batch = Batch(crowns=crowns, blocks=blocks, tile_lanes=0)
        batch.job = job
        choose_reader(batch)
        if has_sets:
            batch.answer_sets = _answer_sets.address()
        if crowns.has_tails:
            batch.follow_tails = _follow_tails.address(batch.values_kept, has_sets)
        team.run(_predict_block.address(has_sets), batch, -(-job.rows // BLOCK))
        del batch.job  # lets the caller's table go
        spare.append(batch)


@task
def _predict_block(batch: Batch, item: int, thread: int, has_sets: int) -> None:
    crowns, job, block, first = batch.crowns, batch.job, batch.blocks[thread], item * BLOCK
    count = min(BLOCK, job.rows - first)
    block.first_row, block.rows = first, count
    call(batch.read, batch, first, thread)
    start_margins(job, first, first + count)
    for output in range(len(block.margin)):
        copy_into(block.margin[output], job.margin[output][first : first + count])
    for tree in range(job.first_tree, job.stop_tree):
        if has_sets:
            call(batch.answer_sets, batch, tree, thread)
        for row in range(0, count, LANES):
            _descend(crowns, tree, block, row, has_sets)
        _add_exits(crowns, tree, block, count)
        if crowns.has_tail[tree]:
            call(batch.follow_tails, batch, tree, thread)
    for output in range(len(block.margin)):
        copy_into(job.margin[output][first:], block.margin[output][:count])


@helper(inline=True)
def _descend(crowns: Crowns, tree: int, block: Block, row: int, has_sets: int) -> None:
    tables, ranks = crowns.tables, view_as(block.ranks, np.uint8)
    position = simd.splat(np.uint8(0), LANES)
    for number in range(crowns.first_level[tree], crowns.first_level[tree + 1]):
        level = crowns.levels[number]
        size, start, first = level[SIZE], level[TABLES], level[FIRST_CHOICE]
        stride = (size + PADDING - 1) & -PADDING
        byte = simd.load(ranks, crowns.choices[first] * BLOCK + row, LANES)
        if level[IS_UNIFORM]:
            if has_sets:
                byte &= tables[start + MASK * stride]
            byte -= tables[start + CHOICE * stride] >> 7
            position = simd.select(byte > tables[start + LIMIT * stride], position + size, position)
            continue
        flagged = look_up(tables, start + CHOICE * stride, size, position)
        choice = flagged & 127
        for other in range(1, level[STOP_CHOICE] - first):
            column = simd.load(ranks, crowns.choices[first + other] * BLOCK + row, LANES)
            byte = simd.select(choice == other, column, byte)
        if has_sets:
            byte &= look_up(tables, start + MASK * stride, size, position)
        byte = simd.select(flagged > 127, byte - 1, byte)
        limit = look_up(tables, start + LIMIT * stride, size, position)
        following = look_up(tables, start + NEXT * stride, size, position)
        position = simd.select(byte > limit, following, position)
        if size == POSITIONS:
            simd.store(block.in_fringe, row, simd.convert(byte > limit, np.uint8))
    simd.store(block.position, row, position)


@helper(inline=True)
def _add_exits(crowns: Crowns, tree: int, block: Block, count: int) -> None:
    nodes, start = crowns.packed.nodes, crowns.exit_start[tree]
    size, table = crowns.exit_start[tree + 1] - start, crowns.exit_values
    for lane in range(nodes.value.shape[1]):
        margin, first = (
            block.margin[nodes.tree_output[tree] + lane],
            lane * len(crowns.exit) + start,
        )
        for row in range(0, count, WIDE_LANES):
            values = look_up_wide(table, first, min(size, POSITIONS), block.position, row)
            if size > POSITIONS:
                further = look_up_wide(table, first + POSITIONS, FRINGE, block.position, row)
                in_fringe = simd.load(block.in_fringe, row, WIDE_LANES) != 0
                values = simd.select(in_fringe, further, values)
            simd.store(margin, row, simd.load(margin, row, WIDE_LANES) + values)


@task
def _answer_sets(batch: Batch, tree: int, thread: int) -> None:
    """Fill a tree's categorical columns."""
    columns, block = batch.crowns.columns, batch.blocks[thread]
    first = columns.first_of_tree[tree]
    for column in range(first, columns.first_of_tree[tree + 1]):
        target = block.ranks[len(columns.slot) + column - first]
        source, start = columns.source[column], columns.answer_start[column]
        size = columns.answer_start[column + 1] - start
        if size <= POSITIONS:
            for row in range(0, block.rows, LANES):
                small = simd.load(block.small_codes[source], row, LANES)
                simd.store(target, row, look_up(columns.answers, start, size, small))
        else:
            answers, codes = columns.answers[start:], block.codes[source]
            for row in range(0, block.rows, 16):
                simd.store(target, row, simd.gather(answers, codes, row, 16))


@task
def _follow_tails(batch: Batch, tree: int, thread: int, values_kept: int, has_sets: int) -> None:
    """Walk the rows that left a crown at a split down to their leaves, and add those."""
    crowns, block = batch.crowns, batch.blocks[thread]
    rows, places = scratch(BLOCK, np.int32), scratch(BLOCK, np.int32)
    start, count = crowns.exit_start[tree], 0
    size = crowns.exit_start[tree + 1] - start
    for first in range(0, block.rows, 64):
        position = simd.load(block.position, first, 64)
        is_tail = look_up(crowns.is_tail, start, min(size, POSITIONS), position)
        if size > POSITIONS:
            further = look_up(crowns.is_tail, start + POSITIONS, FRINGE, position)
            is_tail = simd.select(simd.load(block.in_fringe, first, 64) != 0, further, is_tail)
        bits = simd.mask_bits(is_tail != 0)
        if block.rows - first < 64:
            bits &= (1 << (block.rows - first)) - 1
        while bits:
            row = first + simd.trailing_zeros(bits)
            number = block.position[row] + (block.in_fringe[row] * POSITIONS & size - 1)
            rows[count], places[count] = row, 2 * crowns.exit[start + number]
            count, bits = count + 1, bits & (bits - 1)
    _walk_tails(batch, block, rows[:count], places, values_kept, has_sets)
    nodes = crowns.packed.nodes
    margin = block.margin[nodes.tree_output[tree] :]
    for index in range(count):
        margin[0, opaque(rows[index])] += crowns.packed.floats[places[index]]
    for lane in range(1, nodes.value.shape[1]):
        for index in range(count):
            margin[lane, opaque(rows[index])] += nodes.value[places[index] >> 1, lane]


@helper(inline=True)
def _walk_tails(
    batch: Batch, block: Block, rows: I32, places: I32, values_kept: int, has_sets: int
) -> None:
    packed, remaining, moving = batch.crowns.packed, len(rows), scratch(BLOCK, np.int32)
    offsets = scratch(BLOCK, np.int32)  # of each row in slot 0 of its strip
    for index in range(remaining):
        strip = (rows[index] & -STRIP) * len(packed.features)
        moving[index], offsets[index] = index, strip + (rows[index] & (STRIP - 1))
    while remaining:
        kept = 0
        for turn in range(remaining):
            index = moving[turn]
            cell = cell_of(packed, places[index], has_sets)
            if values_kept == IN_TABLE:
                row = block.first_row + rows[index]
                value = sparse_value(batch.job.sparse, row, packed.features[cell >> 1])
            else:
                value = _kept_value(block, offsets[index] + (cell >> 1) * STRIP, values_kept)
            value = simd.select((value != value) & (cell & 1 != 0), np.inf, value)
            child = step(packed, places[index], value, has_sets)
            places[index], moving[kept] = simd.select(cell != 0, child, places[index]), index
            simd.prefetch(packed.floats, child)  # so a leaf is noticed only at its next turn
            kept += cell != 0
        remaining = kept


@helper(inline=True)
def _kept_value(block: Block, place: int, values_kept: int) -> float:
    if values_kept == SINGLES:
        return np.float64(view_as(block.values, np.float32)[place])
    return block.values[place]
