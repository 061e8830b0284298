import zlib

import numpy as np
import pytest

from hornbeam.formats.checksum import LEAST_FOLDED, crc32


@pytest.mark.parametrize("size", [0, LEAST_FOLDED - 1, LEAST_FOLDED, LEAST_FOLDED + 63, 1_000_001])
@pytest.mark.parametrize("before", [0, 0xFFFFFFFF, 0x89ABCDEF])
def test_it_is_zlibs(size, before):
    data = memoryview(np.random.default_rng(size).bytes(size + 3))[3:]
    assert crc32(data, before) == zlib.crc32(data, before)
