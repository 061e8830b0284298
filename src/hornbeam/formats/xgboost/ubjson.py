"""Universal Binary JSON, as XGBoost writes it: big-endian, with typed and counted arrays."""

import struct
from typing import Any

import numpy as np

from hornbeam.errors import ModelError
from hornbeam.model.checks import require

_LAYOUTS = {"i": "b", "U": "B", "I": "h", "l": "i", "L": "q", "d": "f", "D": "d"}
_NUMBERS = {ord(marker): struct.Struct(f">{code}") for marker, code in _LAYOUTS.items()}
_ARRAY_TYPES = {ord(marker): np.dtype(f">{code}") for marker, code in _LAYOUTS.items()}
_CONSTANTS = {ord("Z"): None, ord("T"): True, ord("F"): False}
_DEEPEST = 32


def decode(data: bytes) -> Any:
    """The document, with its typed arrays as NumPy arrays that refer to `data`."""
    reader = _Reader(data)
    try:
        document = reader.value(0)
    except (IndexError, struct.error):
        raise ModelError("the model is damaged: the file is cut short") from None
    require(reader.place == len(data), "other bytes follow it in the file")
    return document


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data, self.place = data, 0

    def value(self, depth: int) -> Any:
        marker = self.data[self.place]
        if marker in _NUMBERS:
            return self.number()
        self.place += 1
        if marker in _CONSTANTS:
            return _CONSTANTS[marker]
        if marker == ord("S"):
            return self.text()
        require(depth < _DEEPEST, "its parts are nested too deeply")
        if marker == ord("["):
            return self.array(depth + 1)
        require(marker == ord("{"), f"byte {self.place - 1:,} starts no UBJSON value")
        members = {}
        while not self.skip("}"):
            key = self.text()
            members[key] = self.value(depth + 1)
        return members

    def skip(self, marker: str) -> bool:
        found = self.data[self.place] == ord(marker)
        self.place += found
        return found

    def number(self) -> Any:
        layout = _NUMBERS.get(self.data[self.place])
        if layout is None:
            raise ModelError(f"the model is damaged: byte {self.place:,} starts no number")
        (number,) = layout.unpack_from(self.data, self.place + 1)
        self.place += 1 + layout.size
        return number

    def count(self, item_size: int = 1) -> int:
        count = self.number()
        if type(count) is not int or not 0 <= count * item_size <= len(self.data) - self.place:
            raise ModelError(
                f"the model is damaged or cut short: a part claims {count:,} entries, "
                "more than the file holds"
            )
        return count

    def text(self) -> str:
        size = self.count()
        self.place += size
        return self.data[self.place - size : self.place].decode()

    def array(self, depth: int) -> Any:
        if self.skip("$"):
            marker = self.data[self.place]
            self.place += 1
            require(marker in _ARRAY_TYPES and self.skip("#"), "an array has an unknown type")
            dtype = _ARRAY_TYPES[marker]
            count = self.count(dtype.itemsize)
            values = np.frombuffer(self.data, dtype, count, self.place)
            self.place += values.nbytes
            return values
        if self.skip("#"):
            return [self.value(depth) for _ in range(self.count())]
        items = []
        while not self.skip("]"):
            items.append(self.value(depth))
        return items
