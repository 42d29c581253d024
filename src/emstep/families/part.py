"""A group of parameters with an M-step of its own."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from emstep.arrays import Array
from emstep.families.spaces import Space

Params: TypeAlias = dict[str, Array]  # Every array has the components as its first axis.


class Entry(NamedTuple):
    """`params[key][component][at]` is this `parameter` of this `column`."""

    key: str
    at: tuple[int, ...]
    parameter: str
    column: str
    origin: float = 0.0  # Its domain is that of its excess over this.


class Part(ABC):
    """A family, or the weights or transitions that tie families together.

    Q is a sum with one term for each part, so each part is maximised by itself.
    """

    name: str = ""  # The prefix of its keys in `params_`.
    may_overshoot = False  # True if `m_step` is a Newton step, which the engine may have to halve.

    @abstractmethod
    def declare(self) -> dict[str, Space]:
        """Return the space of each parameter, by name."""

    @abstractmethod
    def m_step(self, stats: Any, params: Params) -> Params:
        """Return new parameters. An entry about which `stats` say nothing keeps its value."""

    @cached_property
    def spaces(self) -> dict[str, Space]:
        return self.declare()

    def q(self, params: Params, stats: Any) -> float:
        """Return this part's term of Q. A part that may overshoot has none."""
        raise NotImplementedError

    def constrained_m_step(self, stats: Any, params: Params, fixed: Params) -> Params:
        """Maximise Q with the entries of `fixed` that are not NaN held.

        This version is right where the best value of one entry does not depend on another.
        """
        return self.hold(self.m_step(stats, params), fixed)

    def hold(self, params: Params, fixed: Params) -> Params:
        """Put the fixed entries in place."""
        return params | {key: self.spaces[key].hold(params[key], fixed[key]) for key in fixed}

    def project(self, params: Params, anchor: Params, fixed: Params) -> Params | None:
        """Return valid parameters near `params`, or None. `anchor` is valid but for `fixed`."""
        near = {key: space.repair(params[key], anchor[key]) for key, space in self.spaces.items()}
        return self.hold(near, fixed) if fixed else near

    def prepare(self, params: Params) -> Any:
        """Work out what all tiles of a pass share, or return None if `params` are not valid."""
        return params

    def scales(self, params: Params) -> Params:
        """Return a typical size for each entry's error, so that no method depends on units."""
        return {key: space.scales(params[key]) for key, space in self.spaces.items()}

    def n_parameters(self, k: int, fixed: Params) -> int:
        """Count the free parameters of k components."""
        return sum(space.count(k, fixed.get(key)) for key, space in self.spaces.items())

    def prior_centre(self, pooled: Params) -> Params:
        """Return where imagined rows lie by default, given a fit to all rows for each component."""
        return pooled

    def prior_statistics(self, centre: Params, rows: float) -> Any:
        """Return the statistics of `rows` imagined rows a component, drawn at `centre`.

        Adding them to the data's is the conjugate prior. None means that there is no such prior.
        """
        return None

    def flaw(self, params: Params, stats: Any, fixed: Params) -> str | None:
        """Say why these parameters are no sound optimum, however high their likelihood."""
        return None

    def relaxed(self, params: Params, counts: Array) -> Params | None:
        """Return flawed parameters with the flaw taken out, if the components may still be real."""
        return None

    def cautions(self, params: Params, stats: Any, fixed: Params) -> list[str]:
        """Return what a user should be told about an optimum that is sound."""
        return []

    def rounding(self, params: Params, stats: Any) -> float:
        """Bound the rounding error of L and Q, where it may be far above that of a plain sum."""
        return 0.0

    def entries(self) -> list[Entry]:
        """List one component's exported entries, in the order and words of a table for people."""
        return [
            Entry(key, index, key, self.describe(index))
            for key, space in self.spaces.items()
            for index in map(tuple, np.argwhere(np.broadcast_to(space.used, space.shape)).tolist())
        ]

    def describe(self, index: tuple[int, ...]) -> str:
        """Name the column, or the like, that an index into a parameter stands for."""
        return ", ".join(map(str, index))

    def reorder(self, params: Params, order: Array) -> Params:
        """Renumber the components."""
        return {key: value[order] for key, value in params.items()}

    def export(self, params: Params) -> Params:
        """Return the parameters as users see them."""
        return params

    def saved_as(self, key: str) -> tuple[str, Space]:
        """Return a parameter's name in a saved file, and its space as it is before `export`."""
        return key, self.spaces[key]

    def accept(self, key: str, value: Array, k: int) -> Array:
        """Check a user's array for `start` or `fixed`, and undo `export`. NaN passes."""
        space = self.spaces[key]
        shape = (k, *space.shape)
        if value.ndim == 0 or value.shape == space.shape:
            value = np.broadcast_to(value, shape)
        if value.shape != shape and value.squeeze().shape != tuple(n for n in shape if n != 1):
            raise ValueError(f"has shape {value.shape}, but needs shape {shape}")
        value = np.where(space.used, value.reshape(shape), 0.0)
        first = np.fmax.reduce(value, axis=0)
        if (space.shared & (abs(value - first) > 1e-9 * abs(first))).any():
            raise ValueError("differs between components in an entry that they share")
        if not space.contains(value):
            raise ValueError(f"must be {space.domain.value}")
        return np.where(space.shared, first, value)

    def accept_fixed(self, key: str, value: Array, k: int) -> Array:
        """Like `accept`, but refuse what a start would only be projected from."""
        return self.accept(key, value, k)
