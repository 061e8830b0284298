"""What the features are: saved with the model, so that later input is read as training's was."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclasses.dataclass(frozen=True)
class Column:
    """A feature that is not a plain number."""

    kind: str  # "number", "category", "datetime" or "duration"
    categories: tuple[Any, ...] = ()  # a category's code is its place here
    offset: int = 0  # subtracted from integers too large for float64 to tell apart


@dataclasses.dataclass(frozen=True)
class Schema:
    width: int
    names: tuple[str, ...] | None = None
    columns: Mapping[int, Column] = dataclasses.field(default_factory=dict)  # by feature index
    missing: float = float("nan")
    absent_is_missing: bool = False  # XGBoost's reading of a sparse matrix

    def name(self, feature: int) -> str:
        return self.names[feature] if self.names else f"f{feature}"

    def is_categorical(self, feature: int) -> bool:
        return feature in self.columns and self.columns[feature].kind == "category"

    def category_counts(self) -> NDArray[np.int64]:
        """Per feature, how many categories it has; -1 if it is not categorical."""
        counts = np.full(self.width, -1, np.int64)
        for feature, column in self.columns.items():
            if column.kind == "category":
                counts[feature] = len(column.categories)
        return counts

    def to_json(self) -> dict[str, Any]:
        """Plain values that `json` writes and `from_json` takes back without loss."""
        columns = {str(feature): dataclasses.asdict(c) for feature, c in self.columns.items()}
        return {**vars(self), "columns": columns}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Schema":
        columns = {
            int(feature): Column(column["kind"], tuple(column["categories"]), column["offset"])
            for feature, column in stored["columns"].items()
        }
        names = None if stored["names"] is None else tuple(stored["names"])
        return cls(stored["width"], names, columns, stored["missing"], stored["absent_is_missing"])
