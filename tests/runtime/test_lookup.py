import numpy as np
import pytest

from hornbeam.runtime import simd
from hornbeam.runtime.jit import kernel
from hornbeam.runtime.lookup import (
    PADDING,
    REGISTER_BYTES,
    WIDE_LANES,
    look_up,
    look_up_wide,
    opaque,
    transpose_tile,
    wide_table,
)
from hornbeam.runtime.spans import F32, F64, I32, I64, U8, round_up

SIZES = [1, 16, 17, 64, 65, 200, 256]


@kernel
def look_up_all(
    octets: U8, singles: F32, wide: U8, size: int, places: U8, out: U8, out32: F32, out64: F64
):
    indices = simd.load(places, 0, 64)
    simd.store(out, 0, look_up(octets, PADDING, size, indices))
    simd.store(out32, 0, look_up(singles, PADDING, size, simd.convert(indices, np.int32)))
    for first in range(0, 64, WIDE_LANES):
        simd.store(out64, first, look_up_wide(wide, PADDING, size, places, first))


@kernel
def transpose(source: I32, stride: int, target: I32, places: I64):
    transpose_tile(source, 3, stride, target, places, opaque(2))


@pytest.mark.parametrize("size", SIZES)
def test_lookups_match_indexing(size):
    rng = np.random.default_rng(size)
    doubles = rng.normal(size=PADDING + round_up(size, PADDING))
    tables = [rng.integers(256, size=len(doubles), dtype=np.uint8), doubles.astype("f4"), doubles]
    places = np.append(rng.integers(size, size=62), [0, size - 1]).astype(np.uint8)
    found = [np.zeros(64, table.dtype) for table in tables]
    look_up_all(*tables[:2], wide_table(doubles), size, places, *found)
    for table, values in zip(tables, found, strict=True):
        np.testing.assert_array_equal(values, table[PADDING:][places])


def test_a_tile_is_transposed_and_nothing_else_is_written():
    lanes = REGISTER_BYTES // 4
    source = np.arange(lanes * 25, dtype=np.int32).reshape(lanes, 25)
    target, order = np.full((lanes, 30), -1, np.int32), np.arange(lanes)[::-1]
    expected = target.copy()
    expected[order, 2 : 2 + lanes] = source[:, 3 : 3 + lanes].T
    transpose(source.ravel(), 25, target.ravel(), order * 30)
    np.testing.assert_array_equal(target, expected)
