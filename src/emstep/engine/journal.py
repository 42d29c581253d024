"""A record of passes, from which a fit that was killed gets back to where it was.

A seeded fit asks for the same passes in the same order each time. So it resumes by running again
from the top and taking recorded passes from here, and it ends at the very same answer.
"""

import dataclasses
import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.errors import DataError
from emstep.trees import flatten, tree_map, unflatten


class Journal:
    """`entries` maps a digest of parameters to the result of their pass, as one vector."""

    def __init__(self, entries: dict[str, Array], on_change: Callable[[], None]) -> None:
        self.entries, self._on_change = entries, on_change
        self._is_checked = not entries
        self._shapes: dict[int, Any] = {}  # A result of each model, for its structure.

    def result(self, model: Any, params: Any, compute: Callable[[], Any]) -> Any:
        """Return `compute()`, the pass of `model` at `params`, from the record if it is there."""
        key = hashlib.sha256(flatten(params, params).tobytes()).hexdigest()
        if key in self.entries and (like := self._shapes.get(id(model))):
            return _closed(unflatten(self.entries[key].copy(), _opened(like)), like)
        result = self._shapes[id(model)] = compute()
        vector = flatten(_opened(result), _opened(result))
        # The first pass is always made, which shows whether the data is still the same.
        if not (self._is_checked or np.array_equal(self.entries.get(key, ()), vector, True)):
            raise DataError(
                "The checkpoint belongs to a fit with other data, options or random_state. "
                "Delete it, or name another file."
            )
        self._is_checked, self.entries[key] = True, vector
        self._on_change()
        return result


def _opened(tree: Any) -> Any:
    """Turn the dataclasses that count as leaves into dicts of their fields."""

    def open_leaf(leaf: Any) -> Any:
        if not dataclasses.is_dataclass(leaf):
            return leaf
        return {
            field.name: _opened(getattr(leaf, field.name)) for field in dataclasses.fields(leaf)
        }

    return tree_map(open_leaf, tree)


def _closed(opened: Any, like: Any) -> Any:
    def close_leaf(model: Any, leaf: Any) -> Any:
        if not dataclasses.is_dataclass(type(model)):
            return leaf
        return type(model)(**{name: _closed(leaf[name], getattr(model, name)) for name in leaf})

    return tree_map(close_leaf, like, opened)
