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
_WHITENINGS = 3
_WEAKEST = 1e7  # A blend whose error is this many times that of its axes is lost in rounding.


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
        self._keep(self.flat, [self._is_parabola(step) for step in self.steps.T])
        self.curvature = self._measure_curvature()
        axes = self.steps / np.sqrt(abs(self.curvature.diagonal()))
        blends = np.eye(axes.shape[1])  # The lines in terms of the axes, one standard error long.
        for _ in range(_WHITENINGS * self.term.is_complete):
            sizes = np.sqrt(abs(self.curvature.diagonal()))
            values, vectors = np.linalg.eigh(self.curvature / np.outer(sizes, sizes))
            if values.min(initial=1) > 0.01:
                break
            blends = self._turn(axes, blends @ vectors / np.sqrt(np.maximum(abs(values), 1e-6)))
            self.curvature = self._measure_curvature()

    @property
    def is_analytic(self) -> bool:
        return bool(self.term.gradient) and not self.is_curved

    def refine(self) -> None:
        """Shorten the steps, if only gradients will be differenced: they lose less to rounding."""
        factors = self.ruler.shortening(np.sqrt(abs(self.curvature.diagonal())))
        self.steps = (self.centre[:, None] + self.steps * factors) - self.centre[:, None]
        if self.term.q:
            self.curvature = self._measure_curvature()
        else:
            self.curvature = self.curvature * np.outer(factors, factors)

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
        return np.array([(term.q(up, stats) - term.q(down, stats)) / 2 for up, down in self._trees])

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
        height, centre = self.ruler.height, self.centre
        units = abs(steps).max(1, initial=1e-300) + 1e-8 * abs(centre)
        images = [self._image(step, units) for step in steps.T]
        is_kept = [image is not None for image in images]
        self.held.extend(steps.T[np.logical_not(is_kept)])
        left, steps = self._matrix([i for i in images if i is not None]), steps[:, is_kept]
        if (abs(left - steps) <= 1e-6 * units[:, None]).all():
            return steps
        left[abs(left) < 1e-7 * units[:, None]] = 0
        triangle, order = qr(left / units[:, None], mode="r", pivoting=True)
        lines = left[:, np.sort(order[: (abs(triangle.diagonal()) > 1e-3).sum()])]
        blend = lines @ np.cos(np.arange(lines.shape[1]))
        near = self.term.project(centre + blend)
        self.is_curved = near is None or bool((abs(near - centre - blend) > 1e-6 * units).any())
        self.ruler = ruler = replace(self.ruler, height=lambda x: height(self.at(x - centre)))
        return self._matrix([ruler.step_along(line, ruler.error_along(line)) for line in lines.T])

    def _image(self, step: Array, units: Array) -> Array | None:
        """Return what `project` makes of a step, or None if it bars one way, as a floor does."""
        project, centre = self.term.project, self.centre
        if (up := project(centre + step)) is None or (down := project(centre - step)) is None:
            return None
        if (skew := (abs(up + down - 2 * centre) / units).max()) > 1e-5:
            # A smooth constraint skews half the step a quarter as much, and a corner half as much.
            ends = [project(centre + share * step) for share in (0.5, -0.5)]
            if ends[0] is None or ends[1] is None:
                return None
            if (abs(ends[0] + ends[1] - 2 * centre) / units).max() > 0.4 * skew:
                return None
        return np.asarray((up - down) / 2)

    def _turn(self, axes: Array, blends: Array) -> Array:
        """Step along these blends of the axes. Return those that are not flat, at their length."""
        reaches = np.array([self.ruler.reach(axis) for axis in axes.T])
        kept, steps = [], []
        for blend in blends.T:
            # Entries that move together may pass their scales, and go as many errors as an axis.
            reach = np.linalg.norm(blend) / (abs(blend) / reaches).max(initial=1e-100)
            ruler, line = self.ruler.with_reach(reach), axes @ blend
            error = ruler.error_along(line, guess=1.0)
            step = ruler.step_along(line, error)
            if error * np.linalg.norm(blend) < _WEAKEST and self._is_parabola(step):
                kept.append(error * blend)
                steps.append(step)
            else:
                self.flat.append(line)
        self.steps = self._matrix(steps)
        return np.reshape(kept, (len(kept), len(blends))).T

    def _is_blocked(self, step: Array) -> bool:
        """Only a constraint keeps EM from a slope. One that curves shows on a longer step."""
        reading, noise = self.ruler.read(step), self.ruler.noise
        if reading.bend < 30 * noise and not self.is_curved:
            far = self.centre + 500 * step
            near = self.term.project(far)
            if near is not None and not np.allclose(near, far, rtol=1e-6, atol=0):
                return True
        return not (reading.is_level or abs(reading.slope) < 10 * noise)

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
        if term.q and self.is_analytic:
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
