"""The query that reads a file's columns, and the way from its result back to each column."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.cli.files.readings import Reading
from hornbeam.cli.files.source import TEXT

_LOOKS_LIKE_A_CODE = r"(^|,) *(0\d+|-?\d{16,}) *(,|$)"
# DuckDB's time to plan a query grows faster than the number of expressions in it. So this many
# columns that are read alike go as one list.
_WORTH_A_LIST = 200


class Selection:
    """Called with the columns' SQL types, it gives the expressions for `Source.select`."""

    def __init__(self, readings: Sequence[Reading], carried: Sequence[int]) -> None:
        self._readings, self._carried = readings, carried
        self._groups: list[list[int]] = []  # of readings, each with one expression

    def __call__(self, types: Sequence[str]) -> list[str]:
        alike = collections.defaultdict(list)
        for at, reading in enumerate(self._readings):
            kind = types[reading.column]
            alike[kind, _value(reading, "cell", kind), reading.needs_care(kind)].append(at)
        self._groups, selected = [], []
        for (kind, value, needs_care), members in alike.items():
            groups = [members] if len(members) >= _WORTH_A_LIST else [[at] for at in members]
            for group in groups:
                names = ", ".join(f"c{self._readings[at].column}" for at in group)
                if len(group) > 1:
                    values, texts = f"[{value} FOR cell IN [{names}]]", f"[{names}]::VARCHAR[]"
                else:
                    values = _value(self._readings[group[0]], names, kind)
                    texts = f"{names}::VARCHAR"
                selected.append(f"{values} AS values{len(self._groups)}")
                selected += [f"{texts} AS texts{len(self._groups)}"] * needs_care
                self._groups.append(group)
        selected += [f"c{column}::VARCHAR AS carried{column}" for column in {*self._carried}]
        if watched := [f"c{each.column}" for each in self._readings if each.watches_for_codes]:
            row = f"concat_ws(',', {', '.join(watched)})"  # a match per cell is five times slower
            selected.append(f"regexp_matches({row}, '{_LOOKS_LIKE_A_CODE}') AS doubtful")
        return [*selected, f"{_is_blank(types)} AS blank"]

    def columns(self, arrays: dict[str, Any]) -> list[tuple[NDArray[Any], Any]]:
        """Of one batch, for each reading: what its quick part read, and the cells as Arrow text
        if any of them may need its careful part."""
        from arro3.core import Array, list_flatten

        found: list[Any] = [None] * len(self._readings)
        doubtful = arrays["doubtful"].to_numpy() if "doubtful" in arrays else np.False_
        has_doubts = doubtful.any()
        for number, group in enumerate(self._groups):
            values, texts = arrays[f"values{number}"], arrays.get(f"texts{number}")
            if len(group) > 1:
                values, texts = list_flatten(values), None if texts is None else list_flatten(texts)
            for place, column in enumerate(values.to_numpy().reshape(-1, len(group)).T):
                reading, cells = self._readings[group[place]], texts
                if has_doubts and reading.watches_for_codes:
                    column = np.where(doubtful, reading.gap, column)
                if texts is not None and len(group) > 1:
                    cells = texts.take(Array.from_numpy(np.arange(place, len(texts), len(group))))
                found[group[place]] = column, cells
        return found


def _value(reading: Reading, name: str, kind: str) -> str:
    return f"coalesce({reading.quick(name, kind)}, {reading.gap_in_sql})"


def _is_blank(types: Sequence[str]) -> str:
    """One test for each type, not for each column."""
    empty, by_type = [], collections.defaultdict(list)
    for at, kind in enumerate(types):
        if kind == TEXT and at < 2:
            empty.append(f"coalesce(trim(c{at}), '') = ''")
        else:
            by_type[kind].append(f"c{at}")
    empty += [f"coalesce({', '.join(names)}) IS NULL" for names in by_type.values()]
    return " AND ".join(empty)
