"""The data of one fit, whole and in samples, for the engine's search."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from emstep.arrays import Array, Random
from emstep.engine.problem import Meter, Problem
from emstep.executors.batches import Batches, InBatches, Job
from emstep.executors.threads import InMemory, Workers
from emstep.models.markov.sequences import Sequences
from emstep.models.rows import Rows

_SAMPLE = 10_000
_GROWTH = 8
_HELD_CELLS = 2**23
_LEAST_UNITS = 50


class Samples:
    """Rows and ever smaller random samples of them, which all candidate models share.

    `held` is the whole data, or if that lies in `batches` the largest sample of it.
    """

    def __init__(self, rows: Rows, rng: Random, workers: Workers, meter: Meter) -> None:
        self.held, self.workers, self.meter = rows, workers, meter
        self.batches: Batches | None = None
        self.n_rows, self.mass, self.is_cut = rows.n_rows, mass_of(rows), _is_cut(rows)
        self._rng = rng
        self._drawn: dict[int, Rows] = {}

    @staticmethod
    def drawn_from(
        batches: Batches,
        n_rows: int,
        width: int,
        tally: tuple[float, int],
        rng: Random,
        workers: Workers,
    ) -> "Samples":
        """Sample batches of about `n_rows` rows. `tally` is their units' total weight and count."""
        size = max(min(n_rows // (2 * _GROWTH), _HELD_CELLS // max(width, 4)), 2 * _SAMPLE)
        job = partial(_census, size / n_rows, tally, int(rng.integers(2**62)))
        drawn, counts, masses, cuts = zip(*batches.each(job), strict=True)
        samples = Samples(joined(drawn), rng, workers, Meter())
        samples.batches, samples.n_rows = batches, sum(counts)
        samples.mass, samples.is_cut = sum(masses), any(cuts)
        return samples

    def ladder(self, least: int) -> list[Rows]:
        """Return samples of at least `least` rows that grow up to the rows that are held."""
        size = _SAMPLE
        rungs: list[Rows] = []
        while size < least:
            size *= 2
        while size * (3 if rungs else 1.6) < self.held.n_rows:
            if size not in self._drawn:
                self._drawn[size] = self.held.sample(size, self._rng)
            rungs.append(self._drawn[size])
            size *= _GROWTH
        return [*rungs, self.held]

    def problem(self, model: Any, rows: Rows | None = None) -> Problem:
        """Return the model on some rows, or on the whole data."""
        if rows is None and self.batches:
            return Problem(model, InBatches(self.batches), self.meter)
        rows = rows or self.held
        executor = InMemory(model.shares(rows), self.workers)
        return Problem(model, executor, self.meter, rows.n_rows / self.n_rows)

    def each(self, job: Job) -> Iterable[Any]:
        """Make a pass, and give the job's results for rows that make up the whole data."""
        self.meter.passes += 1
        return self.batches.each(job) if self.batches else [job(self.held, self.workers)]


def mass_of(rows: Rows) -> float:
    """Return the number of rows, with their repeats."""
    return rows.n_rows if rows.weights is None else float(rows.to_rows(rows.weights).sum())


def joined(parts: Sequence[Rows]) -> Rows:
    def join(arrays: Iterable[Any]) -> Any:
        return None if (own := list(arrays))[0] is None else np.concatenate(own)

    sizes = join(None if part.bounds is None else np.diff(part.bounds) for part in parts)
    return type(parts[0])(
        tuple(map(join, zip(*(part.blocks for part in parts), strict=True))),
        join(part.weights for part in parts),
        join(part.labels for part in parts),
        None if sizes is None else np.append(0, sizes.cumsum()),
    )


def _is_cut(rows: Rows) -> bool:
    return isinstance(rows, Sequences) and rows.is_cut


def _census(
    share: float, tally: tuple[float, int], seed: int, rows: Rows, _: Workers
) -> tuple[Rows, int, float, bool]:
    # Each batch has draws of its own, wherever and whenever it is met.
    head = Rows(tuple(block[:64] for block in rows.blocks)).fingerprints()
    rng = np.random.default_rng([seed, rows.n_rows, *head.tolist()])
    return _thinned(rows, share, tally, rng), rows.n_rows, mass_of(rows), _is_cut(rows)


def _thinned(rows: Rows, share: float, tally: tuple[float, int], rng: Random) -> Rows:
    """Give each unit of the whole data a chance in proportion to its weight."""
    if isinstance(rows, Sequences):
        return rows.sample(int(np.ceil(share * rows.n_rows)), rng) if share < 1 else rows
    total, n_units = tally
    if (share := max(share, _LEAST_UNITS / n_units)) >= 1:
        return rows
    if rows.weights is None:
        count = rng.binomial(rows.n_units, share)
        return rows.take(np.sort(rng.choice(rows.n_units, count, replace=False)))
    repeats: Array = rng.poisson(rows.weights * (share * n_units / total))
    drawn = rows.take(units := np.flatnonzero(repeats))
    return replace(drawn, weights=repeats[units].astype(np.float64))
