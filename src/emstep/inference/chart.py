"""Local coordinates for the parameters that are free and lie on no boundary."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import qr

from emstep.arrays import Array
from emstep.inference.ruler import NEGLIGIBLE
from emstep.inference.terms import Term
from emstep.trees import flatten, unflatten

_NEAR = 0.3  # Standard errors from a bound.
_WHITENINGS = 2


class Chart:
    """The lines of one term. Each coordinate's unit is a step that suits finite differences.

    Attributes:
        steps: (entries, p), the lines that are left to measure.
        held: Lines that end on a boundary, or along which the model's constraints block a climb.
        flat: Lines along which not even complete data would change the likelihood.
        near: Lines that all but reach a bound.
        curvature: (p, p), minus the Hessian of the ruler's height. `settle` measures it.
    """

    def __init__(self, term: Term) -> None:
        self.term, self.ruler, self.centre = term, term.ruler, term.ruler.centre
        self.held: list[Array] = []
        self.flat: list[Array] = []
        self.near: list[Array] = []
        self.is_curved = False
        self.curvature = np.empty((0, 0))
        self.steps = self._onto_constraints(self._inside_bounds())

    def at(self, step: Array) -> Array:
        """Return the entries after a step, which curved constraints bend."""
        near = self.term.project(self.centre + step) if self.is_curved else self.centre + step
        return np.full(len(step), np.nan) if near is None else near

    def settle(self) -> None:
        """At a maximum, take the held and the flat lines out, and make the others independent.

        Correlated lines would hide a weak combination of them in the error of the differences.
        """
        self._keep(self.held, [not self._is_blocked(step) for step in self.steps.T])
        for again in reversed(range(1 + _WHITENINGS * self.term.is_complete)):
            self._keep(self.flat, [self._is_parabola(step) for step in self.steps.T])
            self.curvature = self._measure_curvature()
            sizes = np.sqrt(abs(self.curvature.diagonal()))
            values, vectors = np.linalg.eigh(self.curvature / np.outer(sizes, sizes))
            if not again or values.min(initial=1) > 0.01:
                return
            lines = self.steps / sizes @ (vectors / np.sqrt(np.maximum(abs(values), 1e-6)))
            self.steps = self._matrix([self.ruler.step_along(line, 1.0) for line in lines.T])

    @cached_property
    def sides(self) -> list[tuple[Array, Array]]:
        """The entries one step forwards and backwards, for each coordinate of a settled chart."""
        return [(self.at(step), self.at(-step)) for step in self.steps.T]

    @cached_property
    def tangents(self) -> Array:
        return self._matrix([(up - down) / 2 for up, down in self.sides])

    def slopes(self, values: Array, stats: Any) -> Array:
        """Return the gradient of Q in these coordinates, for statistics from nearby `values`.

        It is taken at the centre if the term has a `q`, and if not at `values`.
        """
        term = self.term
        if term.gradient:
            params = term.params if term.q else unflatten(values, term.params)
            return np.asarray(flatten(term.gradient(params, stats), params) @ self.tangents)
        assert term.q
        return np.array([term.q(up, stats) - term.q(down, stats) for up, down in self._trees]) / 2

    @cached_property
    def _trees(self) -> list[list[Any]]:
        return [[unflatten(side, self.term.params) for side in pair] for pair in self.sides]

    def _inside_bounds(self) -> Array:
        ruler, steps = self.ruler, []
        for line in self.term.axes.T:
            room = min(ruler.room(line))
            error = ruler.error_along(line) if room > 0 else math.inf
            is_close = room < 1e-3 and room <= ruler.reach(line)
            if is_close and room <= _NEAR * error:
                self.near.append(line)
            if is_close and room <= NEGLIGIBLE * error:
                self.held.append(line)
            else:
                is_empty = ruler.reach(line) < NEGLIGIBLE * error
                steps.append(ruler.step_along(line, math.inf if is_empty else error))
        return self._matrix(steps)

    def _onto_constraints(self, steps: Array) -> Array:
        """Keep what the model's `project` leaves of the steps, and see whether it bends them."""
        project, height, centre = self.term.project, self.ruler.height, self.centre
        pairs = [(project(centre + step), project(centre - step)) for step in steps.T]
        is_valid = [up is not None and down is not None for up, down in pairs]
        self.held.extend(steps.T[np.logical_not(is_valid)])
        left = self._matrix([(a - b) / 2 for a, b in pairs if a is not None and b is not None])
        steps = steps[:, is_valid]
        units = abs(steps).max(1, initial=0, keepdims=True)
        units = np.where(units > 0, units, np.inf)
        if (abs(left - steps) <= 1e-6 * units + 1e-15 * abs(centre[:, None])).all():
            return steps
        left[abs(left) < 1e-7 * np.nan_to_num(units, posinf=0)] = 0
        triangle, order = qr(left / units, mode="r", pivoting=True)
        lines = left[:, np.sort(order[: (abs(triangle.diagonal()) > 1e-3).sum()])]
        blend = lines @ np.cos(np.arange(lines.shape[1]))
        near = project(centre + blend)
        self.is_curved = near is None or bool(
            (abs(near - centre - blend) > 1e-9 * units[:, 0] + 1e-14 * abs(centre)).any()
        )
        self.ruler = ruler = replace(self.ruler, height=lambda x: height(self.at(x - centre)))
        return self._matrix([ruler.step_along(line, ruler.error_along(line)) for line in lines.T])

    def _is_blocked(self, step: Array) -> bool:
        reading = self.ruler.read(step)
        return not (reading.is_level or abs(reading.slope) < 10 * self.ruler.noise)

    def _is_parabola(self, step: Array) -> bool:
        """The tangent to a curved ridge bends too, but as the fourth power of the step."""
        whole, half = self.ruler.read(step).bend, self.ruler.read(step / 2).bend
        is_seen = abs(whole) > 30 * self.ruler.noise
        return is_seen and abs(4 * half - whole) < 0.2 * abs(whole)

    def _keep(self, others: list[Array], is_kept: list[bool]) -> None:
        others.extend(self.steps.T[np.logical_not(is_kept)])
        self.steps = self.steps[:, is_kept]

    def _measure_curvature(self) -> Array:
        term, steps = self.term, self.steps
        if term.q and term.gradient and not self.is_curved:
            changes = [self._gradient(-step) - self._gradient(step) for step in steps.T]
            matrix = steps.T @ self._matrix(changes) / 2
            return np.asarray((matrix + matrix.T) / 2)
        matrix = np.diag(bends := [self.ruler.read(step).bend for step in steps.T])
        if term.is_complete or not term.gradient:
            for i, j in zip(*np.triu_indices(len(bends), 1), strict=True):
                both = self.ruler.read(steps[:, i] + steps[:, j]).bend
                matrix[i, j] = matrix[j, i] = (both - bends[i] - bends[j]) / 2
        return matrix

    def _gradient(self, step: Array) -> Array:
        term = self.term
        assert term.gradient
        trial = unflatten(self.centre + step, term.params)
        return flatten(term.gradient(trial, term.stats), term.params)

    def _matrix(self, columns: list[Array]) -> Array:
        return np.reshape(columns, (len(columns), len(self.centre))).T
