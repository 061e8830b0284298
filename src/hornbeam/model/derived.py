"""Features that a model works out from its columns, for its trees to split on."""

import dataclasses
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.number_pairs import PAIR_PARTS
from hornbeam.data.schema import Schema

CALENDAR_PARTS = ("month", "day_of_month", "day_of_year", "weekday", "hour")
GROUP_SIZE = 3  # the most columns in a group
NO_COLUMN = -1


@dataclasses.dataclass(frozen=True, eq=False)
class Derived:
    """The trees' features are the kept columns, each group's statistics, calendar parts, and then
    the parts of each pair of numbers.

    A *group* is one categorical column, or a few taken together. A *cell* is a combination of its
    categories that training rows held; its key has 16 bits per column, the first column highest,
    for the category's code plus one, or 0 if it is missing. A cell's statistics are its count of
    rows and then, per target, its *effect*: how far its smoothed mean lies above that of all rows.
    A combination that is no cell has zeros.
    """

    kept: NDArray[np.int32]  # the columns that the trees see as they are, rising
    groups: NDArray[np.int32]  # (groups, GROUP_SIZE) columns, padded with NO_COLUMN
    cell_start: NDArray[np.int64]  # (groups + 1,) into the cells
    keys: NDArray[np.int64]  # (cells,)
    statistics: NDArray[np.float32]  # (cells, 1 + targets)
    targets: NDArray[np.int32]  # (targets,) each one's class, or its place among the labels
    calendar: NDArray[np.int32]  # (parts, 2): a column, and a place in CALENDAR_PARTS
    # A hash of each training row's columns, rising. Predictions do not use them: when training
    # goes on, they tell the rows whose labels are in the statistics.
    marks: NDArray[np.uint32]
    pairs: NDArray[np.int32] = dataclasses.field(default_factory=lambda: np.zeros((0, 2), np.int32))
    # Per pair, the scale of its second column, and then each part's shift.
    pair_scales: NDArray[np.float64] = dataclasses.field(
        default_factory=lambda: np.zeros((0, 1 + len(PAIR_PARTS)))
    )

    @property
    def width(self) -> int:
        """How many features the trees have."""
        parts = len(self.calendar) + len(self.pairs) * len(PAIR_PARTS)
        return len(self.kept) + len(self.groups) * self.statistics.shape[1] + parts

    @functools.cached_property
    def sources(self) -> list[tuple[int, ...]]:
        """The columns behind each of the trees' features."""
        groups = [tuple(c for c in group if c != NO_COLUMN) for group in self.groups.tolist()]
        return [
            *((column,) for column in self.kept.tolist()),
            *(group for group in groups for _ in range(self.statistics.shape[1])),
            *((column,) for column in self.calendar[:, 0].tolist()),
            *(tuple(pair) for pair in self.pairs.tolist() for _ in PAIR_PARTS),
        ]

    def schema(self, columns: Schema, classes: tuple[Any, ...] | None = None) -> Schema:
        """The trees' features, named for people to read."""
        targets = self.targets.tolist()
        effects = ["effect"] * len(targets)
        if len(targets) > 1:
            labels = dict(enumerate(classes or ()))
            effects = [f"effect_on_{labels.get(target, target)}" for target in targets]
        kinds = [""] * len(self.kept) + ["count", *effects] * len(self.groups)
        kinds += [CALENDAR_PARTS[part] for part in self.calendar[:, 1]]
        kinds += PAIR_PARTS * len(self.pairs)
        listed = (", ".join(map(columns.name, source)) for source in self.sources)
        names = (f"{kind}({of})" if kind else of for kind, of in zip(kinds, listed, strict=True))
        kept = enumerate(self.kept.tolist())
        described = {place: columns.columns[at] for place, at in kept if at in columns.columns}
        return Schema(self.width, tuple(names), described)

    def credit(self, amounts: NDArray[Any], width: int) -> NDArray[np.float64]:
        """Along the last axis, share each feature's amount equally among its columns.

        Entries past the features, such as SHAP's base value, stay at the end.
        """
        kept = len(self.kept)
        credited = np.zeros((*amounts.shape[:-1], width + amounts.shape[-1] - self.width))
        credited[..., self.kept] = amounts[..., :kept]
        credited[..., width:] = amounts[..., self.width :]
        for feature, source in enumerate(self.sources[kept:], kept):
            share = amounts[..., feature] / len(source)
            for column in source:
                credited[..., column] += share
        return credited


# Each array's type, and its number of axes.
DERIVED_ARRAYS: dict[str, tuple[Any, int]] = {
    "kept": (np.int32, 1),
    "groups": (np.int32, 2),
    "cell_start": (np.int64, 1),
    "keys": (np.int64, 1),
    "statistics": (np.float32, 2),
    "targets": (np.int32, 1),
    "calendar": (np.int32, 2),
    "marks": (np.uint32, 1),
    "pairs": (np.int32, 2),
    "pair_scales": (np.float64, 2),
}
