"""Arithmetic on nested values: floats, arrays, and tuples, lists, dicts and dataclasses of them."""

import copy
import dataclasses
import operator
from collections.abc import Callable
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
    if dataclasses.is_dataclass(tree) and not hasattr(tree, "__add__"):
        result = copy.copy(tree)
        for field in dataclasses.fields(tree):
            leaves = [getattr(node, field.name) for node in (tree, *others)]
            object.__setattr__(result, field.name, tree_map(function, *leaves))
        return result
    return None if tree is None else function(tree, *others)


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
            if _is_float(like[key]):
                leaves.append(tree[key])
            else:
                _collect(like[key], tree[key], leaves)
    else:
        tree_map(lambda model, leaf: leaves.append(leaf) if _is_float(model) else None, like, tree)


def unflatten(vector: Array, like: Any) -> Any:
    """Undo `flatten`. Leaves that are not floats come from `like`."""
    end = 0

    def cut(leaf: Any) -> Any:
        nonlocal end
        if not _is_float(leaf):
            return leaf
        if not isinstance(leaf, np.ndarray):
            end += 1
            return vector[end - 1]
        end += leaf.size
        return vector[end - leaf.size : end].reshape(leaf.shape)

    return tree_map(cut, like)


def _is_float(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray):
        return bool(leaf.dtype.kind == "f")
    return isinstance(leaf, (float, np.floating))
