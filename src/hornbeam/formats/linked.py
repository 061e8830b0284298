"""From another library's trees, whose nodes may lie in any order, to a `Forest`."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.errors import ModelError
from hornbeam.model.checks import MAX_NODES, require, within_limit
from hornbeam.model.forest import LEAF, Forest, _take_runs, starts_of
from hornbeam.params.declared import MAX_DEPTH

Indices = NDArray[np.int64]


def arrange(loose: Forest, right: NDArray[np.integer[Any]]) -> Forest:
    """The forest in Hornbeam's order, given each split's right child.

    Only `left` marks `loose`'s leaves. Nodes that no root reaches are dropped, and the rest keep
    their numbers where the order allows. A split's value becomes the mean of its leaves by cover.
    """
    nodes = within_limit(len(loose.left), MAX_NODES, "nodes")
    roots, sizes = loose.tree_start[:-1], np.diff(loose.tree_start)
    require((sizes > 0).all(), "a tree has no nodes")
    root = np.repeat(roots, sizes)
    levels = _walk(loose.left, right, roots, root, np.repeat(sizes, sizes))
    value = loose.value.copy()
    for splits, left_child, right_child in reversed(levels):
        with np.errstate(all="ignore"):
            left_cover = loose.cover[left_child]
            share = left_cover / (left_cover + loose.cover[right_child])
            share = np.where((share >= 0) & (share <= 1), share, 0.5)[:, None]
            value[splits] = share * value[left_child] + (1 - share) * value[right_child]
    is_split = loose.left != LEAF
    forest = dataclasses.replace(
        loose, value=value, feature=np.where(is_split, loose.feature, LEAF)
    )
    reached = len(roots) + 2 * sum(len(level[0]) for level in levels)
    if reached == nodes and all(((r == l + 1) & (l > s)).all() for s, l, r in levels):  # noqa: E741
        return forest
    return _renumber(forest, levels, root)


def _walk(
    left: NDArray[Any], right: NDArray[Any], roots: Indices, root: Indices, size: Indices
) -> list[tuple[Indices, Indices, Indices]]:
    """Level by level in all trees at once: the splits, their left and their right children."""
    levels: list[tuple[Indices, Indices, Indices]] = []
    seen = np.zeros(len(left), np.bool_)
    seen[roots] = True
    level, reached = roots, len(roots)
    while len(splits := level[left[level] != LEAF]):
        if len(levels) == MAX_DEPTH:
            _require_single_parents(seen, reached)
            raise ModelError(f"the model has a tree deeper than the limit of {MAX_DEPTH:,}")
        children = np.stack([left[splits], right[splits]]).astype(np.int64)
        require(
            children.min() >= 0 and (children < size[splits]).all(),
            "a split's child lies outside its tree",
        )
        children += root[splits]
        levels.append((splits, children[0], children[1]))
        level = children.ravel()
        seen[level] = True
        if (reached := reached + len(level)) > len(left):
            break
    _require_single_parents(seen, reached)
    return levels


def _require_single_parents(seen: NDArray[np.bool_], reached: int) -> None:
    require(np.count_nonzero(seen) == reached, "two splits share a child, or a tree forms a loop")


def _renumber(
    forest: Forest, levels: list[tuple[Indices, Indices, Indices]], root: Indices
) -> Forest:
    """Number each tree's nodes level by level."""
    roots = forest.tree_start[:-1]
    order = np.concatenate([roots, *(np.column_stack(level[1:]).ravel() for level in levels)])
    order = order[np.argsort(root[order], kind="stable")]
    tree_start = starts_of(np.bincount(root[order], minlength=len(root))[roots])
    number = np.zeros(len(root), np.int32)
    number[order] = np.arange(len(order)) - np.repeat(tree_start[:-1], np.diff(tree_start))
    left = np.full(len(root), LEAF, np.int32)
    for splits, left_child, _ in levels:
        left[splits] = number[left_child]
    category_start, members = _take_runs(forest.category_start, order)
    per_node = ("feature", "threshold", "default_left", "gain", "cover", "value")
    return dataclasses.replace(
        forest,
        tree_start=tree_start,
        left=left[order],
        category_start=category_start,
        categories=forest.categories[members],
        **{name: getattr(forest, name)[order] for name in per_node},
    )
