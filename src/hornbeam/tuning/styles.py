"""The kinds of trees that are worth trying on data of a given shape."""

from collections.abc import Collection
from typing import Any, NamedTuple

from hornbeam.data.schema import Schema

Settings = dict[str, Any]

ONLY_HORNBEAM_FILES_HOLD = frozenset(
    {"target_statistics", "category_pairs", "calendar_parts", "linear_leaves"}
)
CHOOSABLE = ONLY_HORNBEAM_FILES_HOLD | {
    "learning_rate",
    "grow_policy",
    "max_depth",
    "max_bin",
    "reg_lambda",
    "min_child_weight",
    "max_cat_to_onehot",
    "multi_strategy",
    "subsample",
    "colsample_bylevel",
    "colsample_bynode",
    "split_noise",
}
# For rows too few to tell good settings from bad.
PLAIN: Settings = {"learning_rate": 0.1, "max_depth": 3}

_CATEGORIES_WORTH_STATISTICS = 10
_OUTPUTS_WORTH_VECTOR_LEAVES = 9


class Shape(NamedTuple):
    rows: int
    schema: Schema
    outputs: int
    is_dense: bool
    has_curvature: bool  # the loss has, so leaves can have slopes
    row_hessian: float  # the default of reg_lambda


def styles_for(shape: Shape, given: Collection[str]) -> dict[str, Settings]:
    """By name, the most dependable first. The learning rates are those of the trials."""
    shared = _shared(shape)
    symmetric = {
        "grow_policy": "symmetric",
        "max_depth": 4 if shape.rows < 4_000 else 5,
        "colsample_bylevel": 0.5,
        "reg_lambda": 3 * shape.row_hessian,
        "min_child_weight": 0,
        "linear_leaves": 3 if shape.is_dense and shape.has_curvature else 0,
    }
    deep = {"max_depth": 6, "colsample_bynode": 0.3}
    return {"symmetric": shared | symmetric, "deep": shared | deep}


def _shared(shape: Shape) -> Settings:
    """Members can be summed only if they have the same features and leaves of one width."""
    rows = shape.rows
    shared: Settings = {
        "learning_rate": 0.15 if rows < 5_000 else 0.2,
        "max_bin": 48 if rows < 2_000 else 128 if rows < 5_000 else 256,
        "subsample": 0.8,
        "split_noise": 0.5,
    }
    if shape.outputs >= _OUTPUTS_WORTH_VECTOR_LEAVES:
        shared["multi_strategy"] = "multi_output_tree"
    if shape.is_dense and shape.schema.category_counts().max() >= _CATEGORIES_WORTH_STATISTICS:
        shared |= {"target_statistics": True, "category_pairs": 16}
    if shape.is_dense and any(each.kind == "datetime" for each in shape.schema.columns.values()):
        shared["calendar_parts"] = True
    return shared
