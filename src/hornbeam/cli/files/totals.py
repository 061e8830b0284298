"""Tells a last row of totals, which would be a giant outlier, from a row of data."""

import collections
import math
import re
from collections.abc import Iterable, Sequence

from hornbeam.cli.files.spellings import DECIMAL_MARKS, fold, is_number, read_number

_LABEL = re.compile(r"(grand )?totals?:?")
_MOST_COLUMNS = 20  # of the last row's numbers
_FEW_ROWS = 20
_ROUNDING = 1e-3  # a spreadsheet adds up more digits than it shows

Cells = Sequence[str]


def ends_with_totals(top: Sequence[Cells], bottom: Sequence[Cells], rows: Iterable[Cells]) -> bool:
    """Given the first rows and the last. All the `rows` are read only if the last stands out."""
    top, bottom = ([row for row in part if any(row)] for part in (top, bottom))
    if len(top) < 2 or not bottom:
        return False
    last, others = bottom[-1], bottom[:-1] + top[:-1]  # in a short file both end with the last
    word = next(filter(None, map(fold, last)), "")
    if _LABEL.fullmatch(word) and not any(fold(cell) == word for row in others for cell in row[:3]):
        return True
    columns = [at for at, cell in enumerate(last[: 2 * _MOST_COLUMNS]) if is_number(cell)]
    large = [
        (at, mark)
        for at in columns[:_MOST_COLUMNS]
        for mark in DECIMAL_MARKS
        if _stands_out(_number(last, at, mark), (_number(row, at, mark) for row in others))
    ]
    # The others may be averages, or counts.
    if not large or 2 * len(dict(large)) < len(columns[:_MOST_COLUMNS]):
        return False
    sums = collections.defaultdict[tuple[int, str], float](float)
    for row in rows:
        for place in large:
            sums[place] += _number(row, *place)
    fitting = {
        column
        for column, mark in large
        if math.isclose(sums[column, mark], 2 * _number(last, column, mark), rel_tol=_ROUNDING)
    }
    may_be_chance = len(top) < _FEW_ROWS and all(map(str.strip, last))  # as in 1, 2, 3, 4, 10
    return len(fitting) > may_be_chance


def _number(row: Cells, column: int, mark: str) -> float:
    return (read_number(row[column], mark) if column < len(row) else None) or 0.0


def _stands_out(value: float, others: Iterable[float]) -> bool:
    return math.isfinite(value) and all(2 * abs(other) < abs(value) for other in others)
