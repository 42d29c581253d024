"""The parameters of a user's own model, whose shape the user chose."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from emstep.models.composite import Composite, public_key
from emstep.trees import attributes_of, flatten, is_labelled, tree_map


def as_floats(start: Any) -> Any:
    """Copy a start, so that a model that writes to its parameters cannot change the caller's."""
    return tree_map(lambda leaf: leaf.astype(float) if _is_table(leaf) else leaf, start)


def opaque_kinds(params: Any) -> list[str]:
    """Name the types among the parameters whose numbers `flatten` cannot reach."""
    kinds = []

    def inspect(leaf: Any) -> None:
        if not (np.isscalar(leaf) or _is_table(leaf)):
            kinds.append(type(leaf).__name__)

    tree_map(inspect, params)
    return sorted({*kinds})


def entry_names(model: Any, params: Any) -> list[str]:
    """Return the expression for each entry of the flat parameters, such as params['mean'][1]."""
    if not isinstance(model, Composite):
        return list(_names("params", params))
    return [
        name
        for slot, own in zip(model.slots, params, strict=True)
        for key, value in own.items()
        for name in _names(public_key(slot.part, key), value)
    ]


def _is_table(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) or is_labelled(leaf)


def _names(path: str, tree: Any) -> Iterator[str]:
    if is_labelled(tree) and len(flatten(tree, tree)):
        yield from (f"{path}.loc{list(labels)!r}" for labels in product(*tree.axes))
        return
    if names := attributes_of(tree) or getattr(tree, "_fields", []):
        branches = {f".{name}": getattr(tree, name) for name in names}
    elif isinstance(tree, (dict, tuple, list)):
        items = tree.items() if isinstance(tree, dict) else enumerate(tree)
        branches = {f"[{key!r}]": branch for key, branch in items}
    else:
        if len(flatten(tree, tree)):
            yield from (path + (str(list(at)) if at else "") for at in np.ndindex(np.shape(tree)))
        return
    for suffix, branch in branches.items():
        yield from _names(path + suffix, branch)
