"""What a DMatrix knows beside its features, and XGBoost's ways to set and get it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.schema import Schema
from hornbeam.data.targets import Targets, make_targets
from hornbeam.errors import DataError
from hornbeam.native.labels import Classes, is_text, read_classes
from hornbeam.params import parse

_FLOAT_FIELDS = {
    "label": "label",
    "weight": "weight",
    "base_margin": "base_margin",
    "label_lower_bound": "lower_bound",
    "label_upper_bound": "upper_bound",
}


class MatrixInfo:
    schema: Schema
    targets: Targets
    classes: Classes | None = None  # set when the labels are codes for these
    feature_weights: tuple[float, ...] | None = None
    feature_names: Any  # these two are a DMatrix's properties
    feature_types: Any
    _early_weight: Any = None  # too few for the rows, so perhaps for queries that are yet to be set

    def num_row(self) -> int:
        return self.targets.rows

    def num_col(self) -> int:
        return self.schema.width

    def set_info(
        self,
        *,
        label: Any = None,
        weight: Any = None,
        base_margin: Any = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | None = None,
        feature_weights: Any = None,
    ) -> None:
        """Replace whatever is given. Labels that are text become class codes."""
        classes, early = self.classes, self._early_weight if weight is None else None
        if group is not None or qid is not None:
            weight, early = early if weight is None else weight, None
        elif self._awaits_queries(weight):
            weight, early = None, np.array(weight)
            self.targets = dataclasses.replace(self.targets)  # so that a fit under way notices
        if label is not None:
            classes, label = read_classes(label) if is_text(label) else (None, label)
        self.targets = _updated(
            self.targets,
            label=label,
            weight=weight,
            base_margin=base_margin,
            group=group,
            qid=qid,
            lower_bound=label_lower_bound,
            upper_bound=label_upper_bound,
        )
        self.classes, self._early_weight = classes, early
        if feature_names is not None:
            self.feature_names = feature_names
        if feature_types is not None:
            self.feature_types = feature_types
        if feature_weights is not None:
            weights = parse({"feature_weights": feature_weights}).feature_weights
            if weights and len(weights) != self.num_col():
                raise DataError(f"{len(weights)} feature_weights for {self.num_col()} features")
            self.feature_weights = weights

    def _awaits_queries(self, weight: Any) -> bool:
        if weight is None or self.targets.query is not None or self.targets.weight is not None:
            return False
        return np.ndim(weight) == 1 and 0 < len(weight) < self.num_row()

    def _require_weights_to_fit(self) -> None:
        if self._early_weight is not None:
            raise DataError(
                f"weight has {len(self._early_weight)} rows, but the data has {self.num_row()}; "
                "for a weight per query, set group or qid too"
            )

    def set_label(self, label: Any) -> None:
        self.set_info(label=label)

    def set_weight(self, weight: Any) -> None:
        self._set_or_clear("weight", weight)

    def set_base_margin(self, margin: Any) -> None:
        self._set_or_clear("base_margin", margin)

    def _set_or_clear(self, field: str, values: Any) -> None:
        """An empty array, which the getters give for a field that is not set, unsets it."""
        if np.shape(values) == (0,):
            self._early_weight = None if field == "weight" else self._early_weight
            self.targets = dataclasses.replace(self.targets, **{field: None})  # type: ignore[arg-type]
        else:
            self.set_info(**{field: values})

    def set_group(self, group: Any) -> None:
        self.set_info(group=group)

    def set_float_info(self, field: str, data: Any) -> None:
        self.set_info(**{_known(field, [*_FLOAT_FIELDS, "feature_weights"]): data})

    set_float_info_npy2d = set_float_info

    def set_uint_info(self, field: str, data: Any) -> None:
        if _known(field, ["group", "group_ptr", "qid"]) == "group_ptr":
            field, data = "group", np.diff(data)
        self.set_info(**{field: data})

    def get_float_info(self, field: str) -> NDArray[np.float64]:
        """A copy, (rows,) or (rows, outputs); empty if the field is not set."""
        if field == "feature_weights":
            return np.array(self.feature_weights or (), np.float64)
        if field == "weight" and self._early_weight is not None:
            return np.array(self._early_weight, np.float64)
        values = getattr(self.targets, _FLOAT_FIELDS[_known(field, _FLOAT_FIELDS)])
        if values is None:
            return np.zeros(0)
        return values.T.copy() if values.ndim == 2 and len(values) > 1 else values.flatten()

    def get_uint_info(self, field: str) -> NDArray[np.uint32]:
        """For "group_ptr": the row at which each query starts, and then the number of rows."""
        _known(field, ["group_ptr"])
        query = self.targets.query
        if query is None or not len(query):
            return np.zeros(0, np.uint32)
        starts = np.flatnonzero(np.diff(query, prepend=-1))
        if len(starts) != query.max() + 1:
            raise DataError("the rows of a query are not together, so there are no group sizes")
        return np.append(starts, len(query)).astype(np.uint32)

    def get_label(self) -> NDArray[np.float64]:
        return self.get_float_info("label")

    def get_weight(self) -> NDArray[np.float64]:
        return self.get_float_info("weight")

    def get_base_margin(self) -> NDArray[np.float64]:
        return self.get_float_info("base_margin")

    def get_group(self) -> NDArray[np.uint32]:
        return np.diff(self.get_uint_info("group_ptr"))


def _known(field: str, fields: Any) -> str:
    if field not in fields:
        raise DataError(f"unknown field {field!r}; there are {', '.join(fields)}")
    return field


def _updated(targets: Targets, **given: Any) -> Targets:
    """`targets` with the given fields in place of its own."""
    given = {name: value for name, value in given.items() if value is not None}
    if not given:
        return targets
    if "weight" in given and not given.keys() & {"group", "qid"}:
        given["qid"] = targets.query  # a weight may be given per query
    fields = vars(make_targets(targets.rows, **given))
    return dataclasses.replace(targets, **{k: v for k, v in fields.items() if v is not None})
