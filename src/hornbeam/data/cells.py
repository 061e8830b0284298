"""Finds a combination of categories by its key, in a hash table of cell numbers."""

import numpy as np

from hornbeam.runtime.jit import helper
from hornbeam.runtime.simd import reinterpret
from hornbeam.runtime.spans import I32, I64

EMPTY = -1
_SCATTER = 0x9E3779B97F4A7C15


def slots_for(cells: int) -> int:
    """A power of two that leaves at least half the slots empty."""
    return 2 << int(cells).bit_length()


@helper
def key_with(key: int, code: float) -> int:
    """A key, with one more column's category."""
    return key << 16 | (int(code) + 1 if code == code else 0)


@helper(inline=True)
def slot_of(slots: I32, keys: I64, key: int) -> int:
    """The slot that holds the key's cell, or else the empty one where it belongs."""
    bits = reinterpret(key, np.uint64) * np.uint64(_SCATTER)
    bits = (bits ^ bits >> np.uint64(32)) * np.uint64(_SCATTER)
    slot = reinterpret(bits >> np.uint64(32), np.int64) & (len(slots) - 1)
    while slots[slot] != EMPTY and keys[slots[slot]] != key:
        slot = (slot + 1) & (len(slots) - 1)
    return slot
