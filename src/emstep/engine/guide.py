"""Bold steps on large data, from how EM behaves on a sample of it.

Near a limit EM's map is linear, with a Jacobian J, and the limit lies at (I - J)⁻¹ times a step.
A sample shows J at a fraction of a pass's cost. Only the step itself needs all rows.
"""

from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.engine.problem import Problem
from emstep.trees import flatten, unflatten

_NUDGE = 1e-5
_UNEXPLAINED = 2e-3  # The part of a step that may be left as EM takes it.
_MOST_DIRECTIONS = 80
_DISTRUST = 3
_USELESS = 0.1
_FAR = 0.03  # In the parameters' scales: beyond this, J is measured afresh.


class Guide:
    """Solves by conjugate residuals, and keeps its directions from one step to the next."""

    def __init__(self, sample: Problem, n_rows: int) -> None:
        self._sample = sample
        self._damping = n_rows**-0.5  # About how well a sample shows a rate.
        self._anchor: Any = None
        self._update: Any = None
        self._n_steps = 0
        self._centre = self._scales = np.empty(0)
        self._image: Array | None = None
        self._pairs: list[tuple[Array, Array]] = []  # Directions, and I - J times each.

    def leap(self, stats: Any, params: Any, update: Any) -> Any:
        """Return where EM from `params` would end, given that its next step is to `update`."""
        self._note(params, update)
        if self._damping > _USELESS:
            return update
        here = flatten(params, update)
        if self._anchor is None or abs((here - self._centre) / self._scales).max() > _FAR:
            self._begin(update)
        rest = (flatten(update, update) - here) / self._scales
        size, way = np.linalg.norm(rest), np.zeros(len(rest))
        for at in range(_MOST_DIRECTIONS):
            if at == len(self._pairs) and (
                np.linalg.norm(rest) <= _UNEXPLAINED * size or not self._probe(rest)
            ):
                break
            direction, image = self._pairs[at]
            share = image @ rest
            way, rest = way + share * direction, rest - share * image
        bold = unflatten(here + (way + rest) * self._scales, update)
        return self._sample.model.project(bold, update) or update

    def _note(self, params: Any, update: Any) -> None:
        """Trust the sample less after a jump was refused, and EM's own step taken."""
        was_plain, self._update = params is self._update, update
        self._n_steps = self._n_steps + 1 if self._anchor is not None else 1
        if was_plain and self._n_steps > 2:
            self._damping, self._anchor = self._damping * _DISTRUST, None

    def _begin(self, params: Any) -> None:
        self._anchor, self._centre = params, flatten(params, params)
        self._scales = flatten(self._sample.model.scales(params), params)
        self._image = self._mapped(self._centre)
        self._pairs = []

    def _mapped(self, vector: Array) -> Array | None:
        point = self._sample.attempt(unflatten(vector, self._anchor), self._anchor)
        return flatten(self._sample.m_step(point), self._anchor) if point else None

    def _probe(self, direction: Array) -> bool:
        direction = direction / np.linalg.norm(direction)
        moved = self._mapped(self._centre + _NUDGE * direction * self._scales)
        if moved is None or self._image is None:
            return False
        image = (1 + self._damping) * direction - (moved - self._image) / self._scales / _NUDGE
        for earlier, its_image in self._pairs:
            share = its_image @ image
            direction, image = direction - share * earlier, image - share * its_image
        if not (size := np.linalg.norm(image)) > 1e-4 * self._damping:
            return False
        self._pairs.append((direction / size, image / size))
        return True
