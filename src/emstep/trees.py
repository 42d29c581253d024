"""Arithmetic on nested values.

Leaves are floats, arrays, and pandas Series and DataFrames. Tuples, lists, dicts, dataclasses and
namespaces hold them.
"""

import copy
import dataclasses
import operator
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from emstep.arrays import Array

_FLOAT = np.dtype(np.float64)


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
    leaves: list[Any] = []
    _collect(like, tree, leaves)
    return np.concatenate(leaves or [()], None, dtype=np.float64)


def unflatten(vector: Array, like: Any) -> Any:
    """Undo `flatten`, into views of the vector. Leaves that are not floats come from `like`."""
    return _fill(like, vector, [0])


# A small fit makes these two walks on every step, so they know the commonest nodes themselves.


def _collect(like: Any, tree: Any, leaves: list[Any]) -> None:
    if (kind := type(like)) is dict or kind is list:
        for key in like if kind is dict else range(len(like)):
            _collect(like[key], tree[key], leaves)
    elif kind is np.ndarray and like.dtype is _FLOAT:
        leaves.append(tree)
    elif _is_float(like):
        leaves.append(tree.reindex_like(like) if is_labelled(tree) and is_labelled(like) else tree)
    elif _has_branches(like):
        tree_map(partial(_collect, leaves=leaves), like, tree)


def _fill(like: Any, vector: Array, used: list[int]) -> Any:
    if (kind := type(like)) is dict or kind is list:
        tree = like.copy()
        for key in like if kind is dict else range(len(like)):
            tree[key] = _fill(like[key], vector, used)
        return tree
    if (kind is np.ndarray and like.dtype is _FLOAT) or _is_float(like):
        first, is_number = used[0], isinstance(like, (float, np.floating))
        used[0] += 1 if is_number else like.size
        values = vector[first] if is_number else vector[first : used[0]].reshape(like.shape)
        return kind(values, *like.axes) if is_labelled(like) else values
    return tree_map(partial(_fill, vector=vector, used=used), like) if _has_branches(like) else like


def _has_branches(tree: Any) -> bool:
    return isinstance(tree, (dict, tuple, list)) or bool(attributes_of(tree))


def _is_float(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray):
        return bool(leaf.dtype.kind == "f")
    if is_labelled(leaf):
        return _is_float(leaf.to_numpy())
    return isinstance(leaf, (float, np.floating))
