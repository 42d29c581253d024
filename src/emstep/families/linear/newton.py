"""The M-step of a family that has no sufficient statistics: one safeguarded Newton step."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from emstep.arrays import Array
from emstep.families.base import Family
from emstep.families.linear.quadratic import Quadratic
from emstep.families.part import Params
from emstep.families.spaces import Domain
from emstep.trees import flatten, unflatten

_REACH = 2.0  # The longest step along an axis, in working coordinates.
_GROWTH = 4.0  # The most by which a step multiplies or divides a positive parameter.


class Derivatives(NamedTuple):
    """Of Q in working coordinates, in b independent blocks of m parameters."""

    gradient: Array  # (b, m)
    curvature: Array  # (b, m, m): minus the Hessian, but for any `remainder`.
    counts: Array  # (b,): the rows behind each block, less the censored ones.


class NewtonFamily(Family):
    """A family whose statistics are `Derivatives`, with a block for each component and column.

    Working coordinates are linear in real parameters and in the logarithms of positive ones, and
    scaled so that a change of 1 is large but not absurd.
    """

    may_overshoot = True
    unbounded = ""  # What may leave a parameter of this family without a finite estimate.

    @abstractmethod
    def jacobian(self, params: Params) -> Array:
        """Return the derivatives of the working coordinates by the parameters, (b, m, m)."""

    def remainder(self, params: Params, stats: Derivatives) -> Array | float:
        """Return the terms of minus the Hessian that the curvature leaves out to stay definite."""
        return 0.0

    @abstractmethod
    def position(self, params: Params) -> Array:
        """Return working coordinates, (b, m), that a step may double however large they are."""

    def limits(self, params: Params) -> tuple[Array, Array]:
        """Return the least and the greatest values that one step may reach, as blocks."""
        value, positive = self.blocks(params), self._positive(params)
        low = np.where(positive, np.maximum(value / _GROWTH, 1e-100), -np.inf)
        return low, np.where(positive, value * _GROWTH, np.inf)

    def blocks(self, params: Params) -> Array:
        """Lay arrays that are shaped like the parameters out as (b, m)."""
        arrays = [params[key] for key in self.spaces]
        b = len(arrays[0]) * len(self.columns)
        return np.concatenate([array.reshape(b, -1) for array in arrays], 1)

    def from_blocks(self, blocks: Array) -> Params:
        """Undo `blocks`. Every parameter but the first has one entry in a block."""
        m = blocks.shape[1] + 1 - len(self.spaces)
        parts = blocks[:, :m], *blocks.T[m:]
        pairs = zip(self.spaces.items(), parts, strict=True)
        return {key: part.reshape(-1, *space.shape) for (key, space), part in pairs}

    def m_step(self, stats: Any, params: Params) -> Params:
        return self.constrained_m_step(stats, params, {})

    def constrained_m_step(self, stats: Any, params: Params, fixed: Params) -> Params:
        """Step along a straight line in the parameters, so that half a step is uphill too."""
        value, (low, high) = self.blocks(params), self.limits(params)
        down, up, near = np.minimum(low - value, 0), np.maximum(high - value, 0), 1e-9 * abs(value)
        free, shared = self.constraints(params, fixed)
        jacobian = self.jacobian(params)
        slopes = (stats.gradient[:, None] @ jacobian)[:, 0]
        free &= np.where(slopes < 0, -down, up) > near  # Hold what presses against a limit.
        quadratic = Quadratic.of(stats.gradient, stats.curvature, jacobian, free, shared)
        step = quadratic.step(_REACH, self.position(params))
        room = np.where(step.reshape(value.shape) < 0, -down, up)
        room = np.where(room > near, room, np.inf).reshape(step.shape)
        step /= np.maximum((abs(step) / room).max(1, keepdims=True), 1)
        return self.from_blocks(value + np.clip(step.reshape(value.shape), down, up))

    def constraints(self, params: Params, fixed: Params) -> tuple[Array, Array]:
        """Mark the entries that may move, and those that move as one, as blocks."""
        spaces = self.spaces.items()
        free = self.blocks({key: own.free(len(params[key]), fixed.get(key)) for key, own in spaces})
        if not self.ties_components:
            return free, np.zeros(free.shape, bool)
        shared = self.blocks({key: np.full(params[key].shape, own.shared) for key, own in spaces})
        return free | (shared & free[0]), shared

    def gradient(self, params: Params, stats: Derivatives) -> Params:
        """Return dQ/dparams at the E-step's `params`. Each component has its own share of it."""
        return self.from_blocks((stats.gradient[:, None] @ self.jacobian(params))[:, 0])

    def information(self, params: Params, stats: Derivatives) -> Array:
        """Return minus the Hessian of Q over the flattened `params`, in the order of `spaces`."""
        jacobian, positive = self.jacobian(params), self._positive(params)
        blocks = jacobian.mT @ (stats.curvature + self.remainder(params, stats)) @ jacobian
        bends = self.blocks(self.gradient(params, stats)) * positive
        bends /= np.where(positive, self.blocks(params), 1)  # The logarithm's own curvature.
        ordered = {key: params[key] for key in self.spaces}
        size = len(flatten(ordered, ordered))
        at = self.blocks(unflatten(np.arange(size), ordered))
        information = np.zeros((size, size))
        information[at[:, :, None], at[:, None, :]] = blocks
        information[at, at] += bends
        return information

    def are_unbounded(self, params: Params, stats: Derivatives, fixed: Params) -> Array:
        """Mark, as blocks, the entries that move along a line with next to no curvature."""
        free, shared = self.constraints(params, fixed)
        jacobian = self.jacobian(params)
        quadratic = Quadratic.of(stats.gradient, stats.curvature, jacobian, free, shared)
        moves = quadratic.flat_moves(self.position(params)).reshape(free.shape)
        return moves > 0.1 * self.blocks(self.scales(params))

    def cautions(self, params: Params, stats: Any, fixed: Params) -> list[str]:
        """Name the parameters along which the likelihood has levelled off with no maximum."""
        marks = self.from_blocks(self.are_unbounded(params, stats, fixed))
        names = [
            f"{entry.parameter} of {entry.column}"
            for entry in self.entries()
            if np.any(marks[entry.key], axis=0)[entry.at]
        ]
        sentence = (
            f"In some component of {self.name!r} the data puts no bound on the "
            f"{', '.join(names):.200}, as when {self.unbounded}. The likelihood is at its limit, "
            "but such an estimate is only where the run stopped."
        )
        return [sentence] if names else []

    def _positive(self, params: Params) -> Array:
        marks = {key: space.domain is Domain.POSITIVE for key, space in self.spaces.items()}
        return self.blocks({key: np.full(params[key].shape, marks[key]) for key in marks})
