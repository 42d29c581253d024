"""The parameters of a user's own model, whose shape the user chose."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from emstep.models.composite import Composite, public_key
from emstep.trees import flatten, tree_map


def as_floats(start: Any) -> Any:
    """Copy a start, so that a model that writes to its parameters cannot change the caller's."""
    return tree_map(
        lambda leaf: np.array(leaf, np.float64) if isinstance(leaf, np.ndarray) else leaf, start
    )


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


def _names(path: str, tree: Any) -> Iterator[str]:
    if dataclasses.is_dataclass(tree):
        branches = {f".{f.name}": getattr(tree, f.name) for f in dataclasses.fields(tree)}
    elif hasattr(tree, "_fields"):
        branches = {f".{name}": getattr(tree, name) for name in tree._fields}
    elif isinstance(tree, (dict, tuple, list)):
        items = tree.items() if isinstance(tree, dict) else enumerate(tree)
        branches = {f"[{key!r}]": branch for key, branch in items}
    else:
        if len(flatten(tree, tree)):
            yield from (path + (str(list(at)) if at else "") for at in np.ndindex(np.shape(tree)))
        return
    for suffix, branch in branches.items():
        yield from _names(path + suffix, branch)
