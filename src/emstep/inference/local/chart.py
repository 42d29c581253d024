"""Local coordinates for the parameters that are free and lie on no boundary."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.inference.local.lines import (
    Lines,
    Matrix,
    compact,
    correlation_spectrum,
    dense,
    pivoted_qr,
)
from emstep.inference.local.ruler import NEGLIGIBLE, Reading
from emstep.inference.local.terms import Term
from emstep.trees import flatten, unflatten

_NEAR = 0.3  # Standard errors from a bound.
_WHITENINGS = 3
_WEAKEST = 1e7  # A blend whose error is this many times that of its axes is lost in rounding.


class Chart:
    """The lines of one term. Each coordinate's unit is a step that suits finite differences.

    Attributes:
        steps: The p lines that are left to measure.
        held: Lines that end on a boundary, or along which the model's constraints block a climb.
        flat: Lines along which not even complete data would change the likelihood.
        near: Lines that all but reach a bound.
        curvature: (p, p), minus the Hessian of the ruler's height. `settle` measures it.
    """

    def __init__(self, term: Term) -> None:
        self.term, self.ruler, self.centre = term, term.ruler, term.ruler.centre
        self.held, self.flat, self.near = (Lines(len(self.centre)) for _ in range(3))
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
        steps, self.steps = self.steps, Lines(len(self.centre))
        for step in steps:
            if self._is_blocked(step, reading := self.ruler.read(step)):
                self.held.append(step)
            else:
                (self.steps if self._is_parabola(step, reading) else self.flat).append(step)
        self.curvature = self._measure_curvature()
        if self.term.is_complete:
            self._whiten()

    @property
    def is_analytic(self) -> bool:
        return bool(self.term.gradient) and not self.is_curved

    def refine(self) -> None:
        """Shorten the steps, if only gradients will be differenced: they lose less to rounding."""
        factors = self.ruler.shortening(np.sqrt(abs(self.curvature.diagonal())))
        shorter = map(self.ruler.exact, map(np.multiply, self.steps, factors))
        self.steps = Lines(len(self.centre), shorter)
        if self.term.q:
            self.curvature = self._measure_curvature()
        else:
            self.curvature *= np.outer(factors, factors)

    @cached_property
    def tangents(self) -> Matrix:
        """(p, entries), how a settled chart's entries move with each coordinate."""
        if not self.is_curved:
            return self.steps.matrix()
        halves = ((self.at(step) - self.at(-step)) / 2 for step in self.steps)
        return Lines(len(self.centre), halves).matrix()

    @cached_property
    def slopes(self) -> Callable[[Array, Any], Array]:
        """Q's gradient in these coordinates, as a function of an E-step's entries and statistics.

        It is taken at the centre if the term has a `q`, and if not at those entries. It leaves out
        a part's prior, and holds no data, so that it can be summed over batches on any machine.
        """
        term = self.term
        q, gradient, params, select = term.q, term.gradient, term.params, term.select
        if gradient:
            tangents = self.tangents

            def by_gradient(values: Array, stats: Any) -> Array:
                slopes = gradient(params if q else unflatten(values, params), select(stats))
                return np.asarray(tangents @ flatten(slopes, params))

            return by_gradient
        assert q
        sides = [[unflatten(self.at(way), params) for way in (step, -step)] for step in self.steps]
        return lambda _, stats: np.array(
            [(q(up, select(stats)) - q(down, select(stats))) / 2 for up, down in sides]
        )

    def unseen_curvature(self) -> Array | float:
        """Return the curvature of Q and any prior that the changes in `slopes` do not show."""
        if self.term.q:
            return self.curvature
        return 0.0 if self.term.prior is None else self._curvature_by_gradient(self.term.prior)

    def _inside_bounds(self) -> Lines:
        ruler, steps, ratio = self.ruler, Lines(len(self.centre)), math.inf
        for line in self.term.axes:
            room, reach = min(ruler.room(line)), ruler.reach(line)
            guess = ratio * reach if 0 < ratio * reach < math.inf else None
            error = ruler.error_along(line, guess) if room > 0 else math.inf
            ratio = error / reach if 0 < reach < math.inf else math.inf  # The next is often alike.
            is_close = room < 1e-3 and room <= reach
            if is_close and room <= _NEAR * error:
                self.near.append(line)
            if is_close and room <= NEGLIGIBLE * error:
                self.held.append(line)
            else:
                is_empty = reach < NEGLIGIBLE * error
                steps.append(ruler.step_along(line, math.inf if is_empty else error))
        return steps

    def _onto_constraints(self, steps: Lines) -> Lines:
        """Keep what the model's `project` leaves of the steps, and see whether it bends them."""
        height, centre = self.ruler.height, self.centre
        units = steps.extent() + 1e-300 + 1e-8 * abs(centre)
        if all(self._is_left_alone(way, units) for way in (steps.blend(), -steps.blend())):
            return steps
        kept, images, is_changed = Lines(len(centre)), Lines(len(centre)), False
        # A floor that lifts the centre itself bends both ways alike, and so shows no corner.
        lifted = self.term.project(centre)
        is_lifted = abs((centre if lifted is None else lifted) - centre) > 1e-3 * units
        units[is_lifted] = np.inf  # What happens to those entries then counts for nothing.
        for step in steps:
            if step[is_lifted].any() or (image := self._image(step, units)) is None:
                self.held.append(step)
                continue
            kept.append(step)
            images.append(np.where(abs(image) < 1e-7 * units, 0, image))
            is_changed |= bool((abs(image - step) > 1e-6 * units).any())
        if not is_changed:
            return kept
        lines = _independent(images, units)
        self.is_curved = not self._is_left_alone(lines.blend(), units)
        self.ruler = ruler = replace(self.ruler, height=lambda x: height(self.at(x - centre)))
        return Lines(len(centre), (ruler.step_along(own, ruler.error_along(own)) for own in lines))

    def _is_left_alone(self, step: Array, units: Array) -> bool:
        near = self.term.project(self.centre + step)
        return near is not None and bool((abs(near - self.centre - step) <= 1e-6 * units).all())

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

    def _whiten(self) -> None:
        sizes, values, vectors = correlation_spectrum(self.curvature)
        axes = Lines(len(self.centre), map(np.divide, self.steps, sizes))
        blends = np.eye(len(axes))  # The lines in terms of the axes, one standard error long.
        for _ in range(_WHITENINGS):
            if values.min(initial=1) > 0.01:
                return
            lengths = np.sqrt(np.maximum(abs(values), 1e-6))
            blends = self._turn(axes, compact(vectors.T) @ blends / lengths[:, None])
            self.curvature = self._measure_curvature()
            _, values, vectors = correlation_spectrum(self.curvature)

    def _turn(self, axes: Lines, blends: Array) -> Array:
        """Step along these blends of the axes. Return those that are not flat, at their length."""
        reaches, kept = np.array([self.ruler.reach(axis) for axis in axes]), []
        self.steps, columns = Lines(len(self.centre)), axes.matrix().T
        for blend in blends:
            # Entries that move together may pass their scales, and go as many errors as an axis.
            reach = np.linalg.norm(blend) / (abs(blend) / reaches).max(initial=1e-100)
            ruler, line = self.ruler.with_reach(reach), columns @ blend
            error = ruler.error_along(line, guess=1.0)
            step = ruler.step_along(line, error)
            is_measurable = error * np.linalg.norm(blend) < _WEAKEST
            if is_measurable and self._is_parabola(step, self.ruler.read(step)):
                kept.append(error * blend)
                self.steps.append(step)
            else:
                self.flat.append(line)
        return np.reshape(kept, (len(kept), len(axes)))

    def _is_blocked(self, step: Array, reading: Reading) -> bool:
        """Only a constraint keeps EM from a slope. One that curves shows on a longer step."""
        noise = self.ruler.noise
        if reading.bend < 30 * noise and not self.is_curved:
            far = self.centre + 500 * step
            near = self.term.project(far)
            if near is not None and not np.allclose(near, far, rtol=1e-6, atol=0):
                return True
        return not (reading.is_level or abs(reading.slope) < 10 * noise)

    def _is_parabola(self, step: Array, reading: Reading) -> bool:
        """The tangent to a curved ridge bends too, but as the fourth power of the step."""
        whole, half = reading.bend, self.ruler.read(step / 2).bend
        return abs(whole) > 30 * self.ruler.noise and abs(4 * half - whole) < 0.2 * abs(whole)

    def _measure_curvature(self) -> Array:
        term, steps = self.term, self.steps
        if term.q and self.is_analytic:
            return self._curvature_by_gradient(term.stats)
        if term.information is not None and not self.is_curved:
            lines = steps.matrix()
            return dense(lines @ term.information @ lines.T)
        matrix = np.diag(bends := [self.ruler.read(step).bend for step in steps])
        if term.is_complete or not term.gradient:
            for i, j in combinations(range(len(bends)), 2):
                both = self.ruler.read(steps[i] + steps[j]).bend
                matrix[i, j] = matrix[j, i] = (both - bends[i] - bends[j]) / 2
        return matrix

    def _curvature_by_gradient(self, stats: Any) -> Array:
        params, gradient = self.term.params, self.term.gradient
        assert gradient

        def slopes(step: Array) -> Array:
            return flatten(gradient(unflatten(self.centre + step, params), stats), params)

        changes = Lines(len(self.centre), (slopes(-step) - slopes(step) for step in self.steps))
        matrix = dense(self.steps.matrix() @ changes.matrix().T)
        return np.asarray((matrix + matrix.T) / 4)


def _independent(lines: Lines, units: Array) -> Lines:
    """Leave out the lines that are blends of others."""
    moving = lines.extent() > 0
    scaled = dense(lines.matrix()[:, moving]) / units[moving]
    triangle, order = pivoted_qr(scaled.T)
    chosen = np.sort(order[: (abs(triangle.diagonal()) > 1e-3).sum()])
    return Lines(lines.length, (lines[index] for index in chosen.tolist()))
