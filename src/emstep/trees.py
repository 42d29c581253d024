"""Arithmetic on nested values.

Leaves are floats, arrays, and pandas Series and DataFrames. Tuples, lists, dicts, dataclasses and
namespaces hold them.
"""

import copy
import dataclasses
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from emstep.arrays import Array


def tree_map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Apply `function` to matching leaves. A dataclass that defines `+` counts as one leaf."""
    if isinstance(tree, np.ndarray):
        return function(tree, *others)
    if isinstance(tree, dict):
        return {key: tree_map(function, tree[key], *[o[key] for o in others]) for key in tree}
    if isinstance(tree, (tuple, list)):
        items = [tree_map(function, *leaves) for leaves in zip(tree, *others, strict=True)]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    if names := attributes_of(tree):
        result = copy.copy(tree)
        for name in names:
            leaves = [getattr(node, name) for node in (tree, *others)]
            object.__setattr__(result, name, tree_map(function, *leaves))
        return result
    return None if tree is None else function(tree, *others)


def attributes_of(tree: Any) -> list[str]:
    """Return the names of the branches of a dataclass or a namespace, and none for a leaf."""
    if isinstance(tree, SimpleNamespace):
        return list(vars(tree))
    if hasattr(tree, "__add__") or not dataclasses.is_dataclass(tree):
        return []
    return [field.name for field in dataclasses.fields(tree)]


def is_labelled(leaf: Any) -> bool:
    """Say whether this is a Series or a DataFrame, without importing pandas."""
    return hasattr(leaf, "iloc")


def add(left: Any, right: Any) -> Any:
    return tree_map(operator.add, left, right)


def flatten(tree: Any, like: Any) -> Array:
    """Lay the leaves of `tree` end to end, where and in the order in which `like` holds floats."""
    leaves: list[Any] = [()]
    _collect(like, tree, leaves)
    return np.concatenate(leaves, axis=None, dtype=np.float64)


def _collect(like: Any, tree: Any, leaves: list[Any]) -> None:
    # Small fits flatten on every step, so the common containers are walked without rebuilding.
    if type(like) is dict or type(like) is list:
        for key in like if type(like) is dict else range(len(like)):
            if type(like[key]) is np.ndarray and like[key].dtype.kind == "f":
                leaves.append(tree[key])
            else:
                _collect(like[key], tree[key], leaves)
        return

    def keep(model: Any, leaf: Any) -> None:
        if _is_float(model):
            is_matched = is_labelled(leaf) and is_labelled(model)
            leaves.append(leaf.reindex_like(model) if is_matched else leaf)

    tree_map(keep, like, tree)


def unflatten(vector: Array, like: Any) -> Any:
    """Undo `flatten`. Leaves that are not floats come from `like`."""
    end = 0

    def cut(leaf: Any) -> Any:
        nonlocal end
        if not _is_float(leaf):
            return leaf
        if isinstance(leaf, (float, np.floating)):
            end += 1
            return vector[end - 1]
        end += leaf.size
        values = vector[end - leaf.size : end].reshape(leaf.shape)
        return type(leaf)(values, *leaf.axes) if is_labelled(leaf) else values

    return tree_map(cut, like)


def _is_float(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray):
        return bool(leaf.dtype.kind == "f")
    if is_labelled(leaf):
        return _is_float(leaf.to_numpy())
    return isinstance(leaf, (float, np.floating))
