"""zlib's CRC-32, which would be a third of the time of loading a model, several times sooner.

CRC-32's polynomial divides x^300 + x^155 + x^117 + x^89 + 1 (as the Chorba method has it), and so
the same in powers of x^512. The checksum therefore stays as it is when a block of 512 bits is
cleared, and added by exclusive or to the blocks 145, 183, 211 and 300 further on. That leaves zlib
only the last 300 blocks.
"""

import zlib
from typing import Any

import numpy as np

from hornbeam.runtime import simd
from hornbeam.runtime.jit import kernel
from hornbeam.runtime.spans import U8, clear, scratch

_BLOCK, _KEPT, _RING = 64, 300, 512
_RING_BYTES = _RING * _BLOCK
LEAST_FOLDED = 1 << 16  # bytes


def crc32(data: Any, before: int = 0) -> int:
    """As `zlib.crc32`."""
    octets = np.frombuffer(data, np.uint8)
    if len(octets) < LEAST_FOLDED:
        return zlib.crc32(data, before)
    whole, kept = len(octets) & -_BLOCK, np.empty(_KEPT * _BLOCK, np.uint8)
    _fold.unchecked(octets[:whole], ~before, kept)
    return zlib.crc32(octets[whole:].data, zlib.crc32(kept.data, 0xFFFFFFFF))


@kernel
def _fold(octets: U8, register: int, kept: U8) -> None:
    ring, cleared = scratch(_RING_BYTES, np.uint8), len(octets) // _BLOCK - _KEPT
    clear(ring)
    for byte in range(4):  # from here it is added to the first block alone
        ring[(_RING - _KEPT) * _BLOCK + byte] = register >> 8 * byte
    for block in range(cleared + _KEPT):
        total = simd.load(octets, block * _BLOCK, _BLOCK)
        for lag in (145, 183, 211, _KEPT):
            total ^= simd.load(ring, ((block - lag) & (_RING - 1)) * _BLOCK, _BLOCK)
        if block >= cleared:
            simd.store(kept, (block - cleared) * _BLOCK, total)
            total ^= total
        simd.store(ring, (block & (_RING - 1)) * _BLOCK, total)
