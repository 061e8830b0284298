"""From the document that XGBoost 1.7 or later writes to a model."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.schema import Column, Schema
from hornbeam.errors import ModelError
from hornbeam.formats.linked import arrange
from hornbeam.formats.xgboost import categories, objectives
from hornbeam.formats.xgboost.trees import Trees, collect
from hornbeam.model import Forest, Model
from hornbeam.model.checks import MAX_OUTPUTS, check_runs, in_range, require, within_limit
from hornbeam.model.float32 import boundary
from hornbeam.model.forest import LEAF, starts_of
from hornbeam.params import parse

MAX_CODES = 2**22  # of all features together, where the file gives codes and no names
_PER_NODE = (
    "left_children",
    "right_children",
    "split_indices",
    "split_conditions",
    "default_left",
)


def read(document: Any) -> Model:
    if not isinstance(document, dict) or "learner" not in document:
        raise ModelError("this is not a model: XGBoost's files have a 'learner', and dumps do not")
    learner = document["learner"]
    booster, stated = learner["gradient_booster"], learner["learner_model_param"]
    if booster["name"] not in ("gbtree", "dart"):
        raise ModelError(f"only tree models can be read, and this one is {booster['name']!r}")
    if "model" not in booster and "gbtree" not in booster:
        raise ModelError("this is not a model but XGBoost's configuration, which has no trees")
    ensemble = booster.get("gbtree", booster)["model"]
    outputs = max(int(stated["num_class"]), int(stated.get("num_target", 1)), 1)
    within_limit(outputs, MAX_OUTPUTS, "outputs")
    forest = _read_forest(ensemble, booster.get("weight_drop"), outputs)
    settings = objectives.read_settings(learner["objective"])
    settings["num_parallel_tree"] = ensemble["gbtree_model_param"].get("num_parallel_tree")
    if forest.leaf_width > 1:
        settings["multi_strategy"] = "multi_output_tree"
    params = parse(settings)
    scores = objectives.read_scores(stated["base_score"], outputs)
    model = Model(
        schema=_read_schema(learner, ensemble, forest),
        forest=forest,
        intercept=objectives.intercept_of(scores, params.objective),
        params=params,
    )
    return _with_attributes(model, learner.get("attributes", {}))


def _read_forest(ensemble: Mapping[str, Any], dart_weights: Any, outputs: int) -> Forest:
    trees = ensemble["trees"]
    trees = trees if isinstance(trees, Trees) else collect(trees)
    fields, count = trees.fields, len(trees.nodes)
    tree_start = fields["left_children"].start
    require(count == int(ensemble["gbtree_model_param"]["num_trees"]), "a tree is missing")
    for stated in trees.nodes[trees.nodes != np.diff(tree_start)][:1]:
        require(False, f"a tree claims {stated:,} nodes, which is not what it holds")
    for name in _PER_NODE:
        require(np.array_equal(fields[name].start, tree_start), f"{name!r} has the wrong length")
    require(np.isin(trees.leaf_width, (1, outputs)).all(), "a leaf has the wrong count of values")
    weight = ensemble.get("weight_drop", dart_weights)
    weight = np.ones(count) if weight is None else np.array(weight, np.float32).astype(np.float64)
    tree_output = np.array(ensemble["tree_info"], np.int32)
    require(weight.shape == tree_output.shape == (count,), "a list of trees has the wrong length")
    value = _leaf_values(trees, tree_output, outputs)
    if (weight != 1).any():
        value *= np.repeat(weight, trees.nodes)[:, None]
    category_start, codes, by_category = _category_sets(trees)
    left = fields["left_children"].values
    threshold = np.zeros(len(left))
    splits = np.flatnonzero(left != LEAF)
    threshold[splits] = boundary(fields["split_conditions"].values[splits])
    threshold[by_category] = np.where(np.diff(category_start)[by_category], 0, np.inf)
    loose = Forest(
        round_start=_round_start(ensemble, count, outputs),
        tree_start=tree_start,
        tree_output=tree_output if value.shape[1] == 1 else np.zeros_like(tree_output),
        tree_weight=weight,
        feature=fields["split_indices"].values,
        threshold=threshold,
        left=left,
        default_left=fields["default_left"].values != 0,
        gain=_statistic(trees, "loss_changes", 0.0),
        cover=_statistic(trees, "sum_hessian", 1.0),
        value=value,
        category_start=category_start,
        categories=codes,
    )
    return arrange(loose, fields["right_children"].values)


def _statistic(trees: Trees, name: str, otherwise: float) -> NDArray[np.float64]:
    """Before 3.2, trees with vector leaves kept no gains or covers."""
    values, start = trees.fields[name]
    has_them = np.diff(start) > 0
    require((np.diff(start) == trees.nodes)[has_them].all(), f"{name!r} has the wrong length")
    if has_them.all():
        return values.astype(np.float64)
    filled = np.full(trees.nodes.sum(), otherwise)
    filled[np.repeat(has_them, trees.nodes)] = values
    return filled


def _leaf_values(trees: Trees, tree_output: NDArray[np.int32], outputs: int) -> NDArray[np.float64]:
    fields = trees.fields
    conditions = fields["split_conditions"].values
    if (trees.leaf_width == 1).all():
        return conditions.astype(np.float64)[:, None]
    require(in_range(tree_output, 0, outputs), "a tree adds to an output that is not there")
    stored = fields["base_weights"].start
    require(
        np.array_equal(np.diff(stored), trees.nodes * trees.leaf_width),
        "'base_weights' has the wrong length",
    )
    require(
        len(conditions) * outputs <= 100 * stored[-1], "too few of its trees have vector leaves"
    )
    value = np.zeros((len(conditions), outputs))
    leaves = np.flatnonzero(fields["left_children"].values == LEAF)
    tree = np.repeat(np.arange(len(trees.nodes)), trees.nodes)[leaves]
    narrow = trees.leaf_width[tree] == 1
    value[leaves[narrow], tree_output[tree[narrow]]] = conditions[leaves[narrow]]
    leaves, tree = leaves[~narrow], tree[~narrow]
    # From 3.2 on a leaf's right child is its row in a table of its own.
    table, start = fields["leaf_weights"]
    row = fields["right_children"].values[leaves].astype(np.int64)
    if not len(table):
        table, start = fields["base_weights"]
        row = leaves - fields["left_children"].start[tree]
    first = start[tree] + row * outputs
    require(((row >= 0) & (first + outputs <= start[tree + 1])).all(), "a leaf has no values")
    value[leaves] = table[first[:, None] + np.arange(outputs)]
    return value


def _category_sets(trees: Trees) -> tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.int64]]:
    """Where each node's codes start, the codes, and the nodes that split by category."""
    fields = trees.fields
    left, tree_start = fields["left_children"]
    (places, listed), (codes, code_start) = fields["categories_nodes"], fields["categories"]
    for name in ("categories_segments", "categories_sizes"):
        require(np.array_equal(fields[name].start, listed), f"{name!r} has the wrong length")
    tree = np.repeat(np.arange(len(trees.nodes)), np.diff(listed))
    nodes, sizes = tree_start[tree] + places, fields["categories_sizes"].values
    start = np.append(code_start[tree] + fields["categories_segments"].values, len(codes))
    if len(nodes):
        check_runs(start, len(nodes), len(codes), 0, "category sets")
    require(
        np.array_equal(np.diff(start), sizes)
        and np.array_equal(np.flatnonzero(fields["split_type"].values), nodes)
        and ((places >= 0) & (places < trees.nodes[tree])).all(),
        "its categorical splits and their category sets do not match",
    )
    if not (is_split := left[nodes] != LEAF).all():  # pruned since
        codes, nodes, sizes = codes[np.repeat(is_split, sizes)], nodes[is_split], sizes[is_split]
    per_node = np.zeros(len(left), np.int64)
    per_node[nodes] = sizes
    return starts_of(per_node), codes, nodes


def _round_start(ensemble: Mapping[str, Any], trees: int, outputs: int) -> NDArray[np.int64]:
    if "iteration_indptr" in ensemble:
        return np.array(ensemble["iteration_indptr"], np.int64)
    parallel = int(ensemble["gbtree_model_param"].get("num_parallel_tree", 1))
    return np.arange(0, trees + 1, outputs * max(parallel, 1), dtype=np.int64)


def _read_schema(learner: Mapping[str, Any], ensemble: Mapping[str, Any], forest: Forest) -> Schema:
    width = int(learner["learner_model_param"]["num_feature"])
    types = learner.get("feature_types", ())
    counts = {feature: 0 for feature, kind in enumerate(types) if kind == "c"}
    sets = np.flatnonzero(np.diff(forest.category_start))
    highest = forest.categories[forest.category_start[sets + 1] - 1]
    for feature, code in set(zip(forest.feature[sets].tolist(), highest.tolist(), strict=True)):
        counts[feature] = max(counts.get(feature, 0), code + 1)
    within_limit(sum(counts.values()), MAX_CODES, "category codes")
    entries = ensemble.get("cats", {}).get("enc", ())
    columns = {}
    for feature, count in sorted(counts.items()):
        names = categories.read_names(entries[feature]) if entries else ()
        columns[feature] = Column("category", names or tuple(range(count + 1)))
    feature_names = tuple(learner.get("feature_names", ())) or None
    return Schema(width, feature_names, columns, absent_is_missing=True)


def _with_attributes(model: Model, stored: Mapping[str, str]) -> Model:
    attributes = {name: str(text) for name, text in stored.items()}
    attributes.pop("best_ntree_limit", None)
    best_round, best_score = (
        attributes.pop("best_iteration", None),
        attributes.pop("best_score", None),
    )
    # Without early stopping, 1.7 notes its last round as the best.
    last = model.forest.rounds - (1 if best_score is None else 0)
    if best_round is not None and 0 <= int(best_round) < last:
        score = None if best_score is None else float(best_score)
        model = dataclasses.replace(model, best_round=int(best_round), best_score=score)
    estimator = json.loads(attributes.get("scikit_learn", "{}"))
    classes = None
    if estimator.get("_estimator_type") == "classifier":
        is_multiclass = model.params.objective.startswith("multi:")
        classes = tuple(range(model.outputs if is_multiclass else 2))
        attributes.pop("scikit_learn")
    return dataclasses.replace(model, classes=classes, attributes=attributes)
