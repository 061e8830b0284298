"""A block of binned rows, arranged for building histograms.

Features are grouped into tiles whose histogram stays in a core's cache. A tile of a dense page
keeps a short record per row: first its one-byte slots (bundles, then single features), then its
two-byte slots. A tile of a sparse page keeps each row's entries as the cells that they add to.

Rows are added into a thread's raw cells. The layout says where each feature is among those, and
where among the cells of a finished histogram.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.bundles import Bundle
from hornbeam.data.columns import Columns
from hornbeam.runtime.jit import kernel, task
from hornbeam.runtime.spans import (
    I32,
    I64,
    U8,
    I64x2,
    aligned,
    clear,
    round_up,
    span_at,
    starts_of,
    view_as,
)
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.team import Team

RECORD_BYTES = 32
SLOT_CELLS = 264  # 256 bins and a cache line, so that slots do not share cache sets
CELL_GROUP = 8  # each feature's cells are padded to a whole number of vectors
NO_DEFAULT = -1
_SPARSE_TILE_CELLS = 16_384
_BLOCK = 1024


class Layout(Struct):
    """Features in tile order. A feature's index in that order is its place."""

    tile_start: I64  # (tiles + 1,) into the places
    feature: I64
    cell_start: I64  # (places + 1,) in a finished histogram
    raw_start: I64
    slot: I64  # which of its tile's slots holds it
    default_bin: I64  # a bin that is not added up, but found as the node's total less the rest
    raw_cells: int
    tile_cells: int  # the most that a tile has in a finished histogram
    place_of_group: I32  # sparse pages only: for each CELL_GROUP cells, counted within the tile
    # Dense pages only, per tile:
    record_bytes: I64
    byte_slots: I64
    slots: I64
    bundles: I64
    slot_raw_start: I64x2  # (tiles, RECORD_BYTES)
    unfold_start: I64  # (tiles + 1,) into the additions that sum members out of bundles
    unfold_from: I64
    unfold_to: I64


class Page(Struct):
    columns: Columns
    layout: Layout
    updates_per_row: float
    records: U8
    record_start: I64  # per tile
    source: I64x2  # (tiles, RECORD_BYTES): the address of the values that fill each slot
    row_start: I64x2  # sparse: (tiles, rows + 1) into `row_cells`
    row_cells: I32


def make_page(
    columns: Columns, bundles: Sequence[Bundle], team: Team, entries_per_row: int | None = None
) -> Page:
    """Pages have the same layout if they have the same cuts and no bundles, and, if sparse, are
    given the same `entries_per_row`."""
    if columns.is_sparse:
        return _sparse_page(columns, entries_per_row)
    return _dense_page(columns, bundles, team)


def _padded(bins: NDArray[Any]) -> NDArray[Any]:
    return (bins + CELL_GROUP - 1) // CELL_GROUP * CELL_GROUP


class _Slot(NamedTuple):
    features: list[int]
    values: NDArray[Any]  # per row: a bin, or a bundle's code
    bundle: Bundle | None = None


def _share_out(slots: list[_Slot]) -> list[list[_Slot]]:
    """Tiles of about equal size."""
    total = sum(slot.values.itemsize for slot in slots)
    room = -(-total // max(1, -(-total // RECORD_BYTES)))
    room = min(RECORD_BYTES, round_up(room, 4))
    tiles: list[list[_Slot]] = []
    used = room
    for slot in slots:
        if used + slot.values.itemsize > room:
            tiles.append([])
            used = 0
        tiles[-1].append(slot)
        used += slot.values.itemsize
    return tiles


def _dense_layout(tiles: list[list[_Slot]], bins: I64) -> Layout:
    cells = _padded(bins).tolist()
    places: list[tuple[int, int, int, int]] = []  # feature, raw start, slot, default bin
    unfold: list[NDArray[np.int64]] = [np.zeros((2, 0), np.int64)]
    slot_raw_start = np.zeros((len(tiles), RECORD_BYTES), np.int64)
    byte_slots = [sum(slot.values.itemsize == 1 for slot in tile) for tile in tiles]
    unfold_counts, raw_cells = np.zeros(len(tiles), np.int64), 0
    for index, tile in enumerate(tiles):
        free = byte_slots[index] * SLOT_CELLS
        for number, slot in enumerate(tile):
            start = number * SLOT_CELLS if number < byte_slots[index] else free
            slot_raw_start[index, number] = start
            if slot.bundle is None:
                places.append((slot.features[0], start, number, NO_DEFAULT))
                free += cells[slot.features[0]] * (number >= byte_slots[index])
                continue
            for member, member_bins in zip(slot.features, slot.bundle.bins, strict=True):
                default = int(np.bincount(member_bins).argmax())
                codes = np.flatnonzero(member_bins != default)
                unfold.append(np.array([start + codes, free + member_bins[codes]]))
                unfold_counts[index] += len(codes)
                places.append((member, free, number, default))
                free += cells[member]
        raw_cells = max(raw_cells, free)
    feature, raw_start, slot_number, default_bin = (
        np.array(places, np.int64).reshape(-1, 4).T.copy()
    )
    unfold_from, unfold_to = np.hstack(unfold)
    tile_start = starts_of([sum(len(slot.features) for slot in tile) for tile in tiles])
    cell_start = starts_of(_padded(bins[feature]))
    slots, bytewide = (
        np.array([len(tile) for tile in tiles], np.int64),
        np.array(byte_slots, np.int64),
    )
    return Layout(
        tile_start=tile_start,
        feature=feature,
        cell_start=cell_start,
        raw_start=raw_start,
        slot=slot_number,
        default_bin=default_bin,
        raw_cells=raw_cells,
        tile_cells=np.diff(cell_start[tile_start]).max(initial=0),
        record_bytes=_record_size(2 * slots - bytewide),
        byte_slots=bytewide,
        slots=slots,
        bundles=np.array([sum(s.bundle is not None for s in tile) for tile in tiles], np.int64),
        slot_raw_start=slot_raw_start,
        unfold_start=starts_of(unfold_counts),
        unfold_from=unfold_from,
        unfold_to=unfold_to,
    )


def _record_size(used: I64) -> I64:
    """Padded where little is lost, so that few records straddle a cache line."""
    return np.where(used > 24, RECORD_BYTES, (used + 1) // 2 * 2)


def _dense_page(columns: Columns, bundles: Sequence[Bundle], team: Team) -> Page:
    bins = columns.cuts.bins
    alone = bins > 1
    for bundle in bundles:
        alone[bundle.features] = False
    slots = [_Slot(bundle.features, bundle.codes, bundle) for bundle in bundles]
    singles = [
        _Slot([feature], columns.bins(feature)) for feature in np.flatnonzero(alone).tolist()
    ]
    tiles = _share_out(slots + sorted(singles, key=lambda slot: slot.values.itemsize))
    layout = _dense_layout(tiles, bins)
    record_start = starts_of((layout.record_bytes * columns.rows + 63) // 64 * 64)
    page = Page(
        columns=columns,
        layout=layout,
        updates_per_row=layout.slots.sum(),
        records=aligned(int(record_start[-1]), np.uint8),
        record_start=record_start,
    )
    source = np.zeros((len(tiles), RECORD_BYTES), np.int64)
    for index, tile in enumerate(tiles):
        source[index, : len(tile)] = [slot.values.ctypes.data for slot in tile]
    page.source = source
    fill_page(page, team)
    return page


def fill_page(page: Page, team: Team) -> None:
    """Bring the rows into line with the columns. Once made, only a page without bundles can."""
    columns, layout = page.columns, page.layout
    if columns.is_sparse:
        layout.default_bin[:] = columns.absent_bin[layout.feature]
        _list_cells_by_row(page)
    else:
        team.run(_transpose, page, -(-columns.rows // _BLOCK))


@task
def _transpose(page: Page, block: int, thread: int) -> None:
    layout, rows = page.layout, page.columns.rows
    first, stop = block * _BLOCK, min(rows, (block + 1) * _BLOCK)
    for tile in range(len(layout.slots)):
        records = page.records[page.record_start[tile] : page.record_start[tile + 1]]
        size, byte_slots = layout.record_bytes[tile], layout.byte_slots[tile]
        for slot in range(byte_slots):
            values = span_at(page.source[tile, slot], rows, np.uint8)
            for row in range(first, stop):
                records[row * size + slot] = values[row]
        for slot in range(byte_slots, layout.slots[tile]):
            wide = view_as(records[2 * slot - byte_slots :], np.uint16)
            wide_values = span_at(page.source[tile, slot], rows, np.uint16)
            for row in range(first, stop):
                wide[row * (size >> 1)] = wide_values[row]


def _sparse_layout(columns: Columns, entries_per_row: int | None) -> Layout:
    bins = columns.cuts.bins
    may_vary = bins > 1
    if entries_per_row is None:
        may_vary &= np.diff(columns.entry_start) > 0
        entries_per_row = len(columns.entry_row) // max(1, columns.rows)
    feature = np.flatnonzero(may_vary)
    cell_start = starts_of(_padded(bins[feature]))
    # Every tile walks the rows, so it must have a few entries in each to be worth having.
    tiles = max(1, min(cell_start[-1] // _SPARSE_TILE_CELLS, max(2, entries_per_row // 4)))
    tile_start = np.unique(np.searchsorted(cell_start, np.linspace(0, cell_start[-1], tiles + 1)))
    first_cells = cell_start[tile_start]
    in_tile = np.arange(len(feature)) - np.repeat(tile_start[:-1], np.diff(tile_start))
    tile_cells = np.diff(first_cells).max(initial=0)
    return Layout(
        tile_start=tile_start,
        feature=feature,
        cell_start=cell_start,
        raw_start=cell_start[:-1] - np.repeat(first_cells[:-1], np.diff(tile_start)),
        slot=np.zeros(len(feature), np.int64),
        place_of_group=np.repeat(in_tile.astype(np.int32), np.diff(cell_start) // CELL_GROUP),
        default_bin=columns.absent_bin[feature].astype(np.int64),
        raw_cells=tile_cells,
        tile_cells=tile_cells,
    )


def _sparse_page(columns: Columns, entries_per_row: int | None) -> Page:
    layout = _sparse_layout(columns, entries_per_row)
    page = Page(
        columns=columns,
        layout=layout,
        updates_per_row=len(columns.entry_row) / max(1, columns.rows),
        row_start=np.zeros((len(layout.tile_start) - 1, columns.rows + 1), np.int64),
        row_cells=np.empty(len(columns.entry_row), np.int32),
    )
    _list_cells_by_row(page)
    return page


@kernel
def _list_cells_by_row(page: Page) -> None:
    """A counting sort of each tile's entries by row."""
    columns, layout, filled = page.columns, page.layout, 0
    for tile in range(len(page.row_start)):
        row_start = page.row_start[tile]
        clear(row_start)
        first, stop = layout.tile_start[tile], layout.tile_start[tile + 1]
        for place in range(first, stop):
            feature = layout.feature[place]
            for i in range(columns.entry_start[feature], columns.entry_start[feature + 1]):
                row_start[columns.entry_row[i]] += 1
        for row in range(len(row_start)):
            filled += row_start[row]
            row_start[row] = filled
        for place in range(stop - 1, first - 1, -1):
            feature = layout.feature[place]
            for i in range(columns.entry_start[feature], columns.entry_start[feature + 1]):
                row = columns.entry_row[i]
                row_start[row] -= 1
                page.row_cells[row_start[row]] = layout.raw_start[place] + columns.entry_bin[i]
