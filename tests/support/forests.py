"""Seeded random models, tables that suit them, and the slow, obvious walk."""

import dataclasses

import numpy as np
from scipy import sparse

from hornbeam.data.schema import Column, Schema
from hornbeam.data.table import DenseTable, SparseTable
from hornbeam.model import Forest, Model
from hornbeam.model.forest import ARRAY_TYPES, LEAF
from hornbeam.params import Params
from hornbeam.runtime.spans import starts_of


def random_model(
    seed=0,
    *,
    width=6,
    rounds=5,
    depth=4,
    outputs=1,
    vector_leaves=False,
    parallel_trees=1,
    categories=None,
    split_chance=0.85,
    max_leaves=None,
    grid=8,
    infinite=False,
    terms=0,
    **model_fields,
):
    """A model of ragged trees, with covers that add up and split values that are their means.

    `categories` maps a feature to its count of levels. Thresholds are multiples of `1 / grid`, so
    that rows land exactly on them, or any float64 if `grid` is None; `infinite` adds some of
    ±inf. `split_chance=1` gives full trees; with `max_leaves`, random leaves are split until
    there are that many. `terms` makes leaves linear. Other keywords (`params`, ...) go to `Model`.
    """
    rng, categories = np.random.default_rng(seed), categories or {}
    leaf_width = outputs if vector_leaves else 1
    in_round = np.repeat(np.arange(outputs // leaf_width), parallel_trees)

    def split():
        feature = int(rng.integers(width))
        if feature in categories:
            levels = categories[feature]
            right = rng.choice(levels, rng.integers(1, max(levels, 2)), replace=False)
            return feature, 0.0, sorted(right)
        if infinite and rng.random() < 0.1:
            return feature, rng.choice([-np.inf, np.inf]), []
        return feature, _on_grid(rng.normal(), grid), []

    trees = [
        _random_tree(rng, split, depth, split_chance, max_leaves, leaf_width)
        for _ in range(rounds * len(in_round))
    ]
    forest = forest_of(trees, np.tile(in_round, rounds), len(in_round), leaf_width)
    if terms:
        forest = dataclasses.replace(forest, slopes=_random_slopes(rng, forest, terms, categories))
    columns = {
        feature: Column("category", tuple(f"level{code}" for code in range(levels)))
        for feature, levels in categories.items()
    }
    fields = {"schema": Schema(width, columns=columns), "params": Params()} | model_fields
    return Model(forest=forest, intercept=rng.normal(size=outputs), **fields)


def _random_slopes(rng, forest, terms, categories):
    """In the numeric features nearest each leaf, as in training."""
    slopes, above = np.zeros((len(forest.feature), terms, 5)), {}
    roots = np.repeat(forest.tree_start[:-1], np.diff(forest.tree_start))
    for node, feature in enumerate(forest.feature):
        path = above.get(node, [])
        if feature != LEAF:
            left = roots[node] + forest.left[node]
            above[left] = above[left + 1] = [feature] * (feature not in categories) + path
            continue
        for term, used in zip(slopes[node], dict.fromkeys(path), strict=False):
            lowest, centre, highest = np.sort(rng.normal(size=3))
            term[:] = used, rng.normal() / 4, centre, lowest, highest
    return slopes


def slow_terms(terms, values):
    """What terms (..., 5) of linear leaves add, given the values of their features."""
    _, slope, centre, lowest, highest = np.moveaxis(terms, -1, 0)
    return slope * np.nan_to_num(np.clip(values, lowest, highest) - centre)


def _on_grid(values, grid):
    return values if grid is None else np.round(values * grid) / grid


def _random_tree(rng, split, depth, split_chance, max_leaves, leaf_width):
    nodes, waiting = [{"cover": 1024.0}], [(0, 0)]
    while waiting and (max_leaves is None or len(nodes) < 2 * max_leaves - 1):
        place, level = waiting.pop(rng.integers(len(waiting)) if max_leaves else 0)
        if level == depth or (level and not max_leaves and rng.random() >= split_chance):
            continue
        node = nodes[place]
        node["feature"], node["threshold"], node["categories"] = split()
        node |= {"left": len(nodes), "default_left": rng.random() < 0.5, "gain": rng.exponential()}
        left_cover = node["cover"] * rng.integers(2, 15) / 16
        waiting += [(len(nodes), level + 1), (len(nodes) + 1, level + 1)]
        nodes += [{"cover": left_cover}, {"cover": node["cover"] - left_cover}]
    for node in reversed(nodes):
        if "left" in node:
            children = nodes[node["left"] : node["left"] + 2]
            node["value"] = sum(c["value"] * c["cover"] for c in children) / node["cover"]
        else:
            node["value"] = rng.normal(size=leaf_width) / 4
    return nodes


_AT_A_LEAF = {
    "feature": LEAF,
    "threshold": 0.0,
    "left": LEAF,
    "default_left": False,
    "gain": 0.0,
    "cover": 1.0,
}


def forest_of(trees, tree_output=None, trees_per_round=1, leaf_width=1):
    """A forest from lists of nodes. A node is a dict of `Forest`'s fields; a leaf needs `value`."""
    nodes = [node for tree in trees for node in tree]
    arrays = {name: [node.get(name, usual) for node in nodes] for name, usual in _AT_A_LEAF.items()}
    sets = [node.get("categories", []) for node in nodes]
    values = [np.broadcast_to(node.get("value", 0.0), leaf_width) for node in nodes]
    arrays |= {
        "round_start": np.arange(0, len(trees) + 1, trees_per_round),
        "tree_start": starts_of(np.array([len(tree) for tree in trees], np.int64)),
        "tree_output": np.zeros(len(trees)) if tree_output is None else tree_output,
        "tree_weight": np.ones(len(trees)),
        "value": np.reshape(values, (len(nodes), leaf_width)),
        "category_start": starts_of(np.array([len(codes) for codes in sets], np.int64)),
        "categories": [code for codes in sets for code in codes],
    }
    return Forest(**{name: np.array(arrays[name], dtype) for name, dtype in ARRAY_TYPES.items()})


def random_rows(model, rows=100, seed=0, *, missing=0.1, zeros=0.0, infinite=False):
    """A float64 matrix (rows, width) of numbers and category codes, many exactly on thresholds."""
    rng, forest = np.random.default_rng([seed, 1]), model.forest
    shape = (rows, model.schema.width)
    matrix = rng.normal(size=shape).astype(np.float32).astype(np.float64)
    splits = np.flatnonzero((forest.feature != LEAF) & np.isfinite(forest.threshold))
    if len(splits) and rows:
        nodes = rng.choice(splits, matrix.size // 4)
        matrix[rng.integers(rows, size=len(nodes)), forest.feature[nodes]] = forest.threshold[nodes]
    if infinite:
        chosen = rng.random(shape) < 0.05
        matrix[chosen] = rng.choice([-np.inf, np.inf], chosen.sum())
    for feature, levels in enumerate(model.schema.category_counts()):
        if levels > 0:
            matrix[:, feature] = rng.integers(levels, size=rows)
    matrix[rng.random(shape) < missing] = np.nan
    matrix[rng.random(shape) < zeros] = 0.0
    return matrix


def random_table(model, rows=100, seed=0, *, is_sparse=False, **options):
    """`random_rows` as a table. A sparse one is mostly zeros unless told otherwise."""
    if not is_sparse:
        return DenseTable(random_rows(model, rows, seed, **options))
    matrix = random_rows(model, rows, seed, **{"zeros": 0.6} | options)
    return SparseTable(sparse.csr_array(matrix))


def slow_goes_right(forest, node, values):
    """Which way each of some values goes at a split, numbered across the forest."""
    codes = forest.categories[forest.category_start[node] : forest.category_start[node + 1]]
    right = np.isin(values, codes) if len(codes) else values >= forest.threshold[node]
    return np.where(np.isnan(values), not forest.default_left[node], right)


def slow_leaves(forest, data):
    """The node (rows, trees), counted from its root, that each row of a table or matrix reaches."""
    matrix = data.to_numpy() if hasattr(data, "to_numpy") else np.asarray(data, np.float64)
    leaves = np.zeros((len(matrix), forest.trees), np.int32)
    for tree, root in enumerate(forest.tree_start[:-1]):
        waiting = [(0, np.arange(len(matrix)))]
        while waiting:
            place, rows = waiting.pop()
            node = root + place
            if forest.feature[node] == LEAF:
                leaves[rows, tree] = place
            elif len(rows):
                right = slow_goes_right(forest, node, matrix[rows, forest.feature[node]])
                waiting += [(forest.left[node], rows[~right]), (forest.left[node] + 1, rows[right])]
    return leaves


def slow_margin(model, data, rounds=None, base_margin=None):
    """Margins (rows, outputs): the intercept or base margin, then each leaf in tree order."""
    forest = model.forest.take_rounds(model.default_rounds if rounds is None else rounds)
    leaves = slow_leaves(forest, data)
    matrix = data.to_numpy() if hasattr(data, "to_numpy") else np.asarray(data, np.float64)
    margin = np.empty((len(leaves), model.outputs))
    margin[:] = model.intercept if base_margin is None else base_margin.T
    for tree, first in enumerate(forest.tree_output):
        nodes = forest.tree_start[tree] + leaves[:, tree]
        margin[:, first : first + forest.leaf_width] += forest.value[nodes]
        for number in range(forest.slopes.shape[1]):
            terms = forest.slopes[nodes, number]
            values = matrix[np.arange(len(matrix)), terms[:, 0].astype(int)]
            margin[:, first] += slow_terms(terms, values)
    return margin
