"""The data of one fit, whole and in samples, for the engine's search."""

from typing import Any

from emstep.arrays import Random
from emstep.engine.problem import Meter, Problem
from emstep.executors.threads import InMemory, Workers
from emstep.models.rows import Rows

_SAMPLE = 10_000
_GROWTH = 8


class Samples:
    """Rows and ever smaller random samples of them, which all candidate models share."""

    def __init__(self, rows: Rows, rng: Random, workers: Workers, meter: Meter) -> None:
        self.whole, self.workers, self.meter = rows, workers, meter
        self._rng = rng
        self._drawn: dict[int, Rows] = {}

    def ladder(self, least: int) -> list[Rows]:
        """Return samples of at least `least` rows that grow up to the whole."""
        size = _SAMPLE
        rungs: list[Rows] = []
        while size < least:
            size *= 2
        while size * (3 if rungs else 1.6) < self.whole.n_rows:
            if size not in self._drawn:
                self._drawn[size] = self.whole.sample(size, self._rng)
            rungs.append(self._drawn[size])
            size *= _GROWTH
        return [*rungs, self.whole]

    def problem(self, model: Any, rows: Rows) -> Problem:
        executor = InMemory(model.chunks(rows), self.workers)
        return Problem(model, executor, self.meter, rows.n_rows / self.whole.n_rows)
