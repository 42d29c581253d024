"""A mixture on growing samples of large data, and the search for what a sample has missed."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np

from emstep.arrays import Array, Random
from emstep.engine.problem import Point
from emstep.engine.task import Candidate, Stage, Trial
from emstep.executors.batches import Job
from emstep.executors.threads import Workers
from emstep.models.composite import AllParams, Slot
from emstep.models.mixture.model import MixtureModel
from emstep.models.mixture.proposals import MixtureProposer
from emstep.models.rows import Rows
from emstep.models.samples import Samples, joined, mass_of

_SOFTENING = 0.02  # Imagined rows.
_RARE = 50  # Rows of the first stage.
_TABLE_CELLS = 2**23  # Moves hold several tables of (k, rows).


class StagedTask(Candidate):
    _n_worst = 256

    def __init__(self, model: MixtureModel, samples: Samples, kinds: Sequence[str]) -> None:
        self.model, self.samples, self._kinds = model, samples, kinds
        self.size, self.n_parameters = model.k, model.n_parameters
        self.whole = samples.problem(model)

    @cached_property
    def proposer(self) -> MixtureProposer:
        return self._proposer_for(self._ladder[0])

    @cached_property
    def stages(self) -> list[Stage]:
        stages = [self._stage(rows) for rows in self._ladder]
        if self.samples.batches:
            stages.append(Stage(self.whole, self.samples.n_rows * self._row_effort))
        return stages

    def overlooked(self, params: AllParams, rng: Random) -> Trial | None:
        """Seed a component at the whole data's worst-fitted rows, which a sample may lack.

        It is tried on a sample to which those rows are added, weighted as the whole data is.
        """
        model, samples, count = self.model, self.samples, self._n_worst
        units = self._units(samples.held)
        if model.k == 1 or not model.emissions.are_alike or not units or units.n_units < 8 * count:
            return None
        score = partial(self._scores, model, params)
        worst, cutoff = _worst_of(samples.each(partial(_worst, score, count)), count)
        size = min(self._ladder[0].n_units, units.n_units // 2)
        others = units.take(np.sort(rng.choice(units.n_units, size, replace=False)))
        others = others.take(np.flatnonzero(score(others, samples.workers)[1] >= cutoff))
        if not others.n_units:
            return None
        scale = (samples.mass - mass_of(worst)) / mass_of(others)
        weights = np.append(worst.unit_weights(), scale * others.unit_weights())
        rows = replace(joined([worst, others]), weights=weights)
        start = self._proposer_for(rows).reseeded(params, at_clump=False)
        return Trial(samples.problem(self._model_for(rows), rows), iter([start]))

    def closer_look(self, point: Point, stage: int, rng: Random) -> Trial | None:
        """On the whole data, moves pay only if a component is too rare for the first stage."""
        counts, params, rungs = point.stats[-1], point.params, self._ladder[: stage + 1]
        has_rare = counts.min() / counts.sum() * rungs[0].n_rows < _RARE
        if not (tried_on := self._largest(rungs[1:], _TABLE_CELLS)):
            return None
        made_on = tried_on if has_rare else self._largest(rungs, _TABLE_CELLS // 8) or rungs[0]
        problem, proposer = self._stage(tried_on).problem, self._proposer_for(made_on)
        if has_rare or stage < len(self.stages) - 1:
            return Trial(problem, islice(proposer.moves(params, rng), 4))
        if stage > 1 or self.is_clear(params):
            return None
        start = proposer.reseeded(params, at_clump=True)
        return Trial(problem, iter([start])) if start else None

    def _largest(self, samples: list[Rows], cells: int) -> Rows | None:
        return next((rows for rows in samples[::-1] if rows.n_rows * self.size <= cells), None)

    # Jobs on the whole data are static, so that a cluster is sent no rows with them.

    @staticmethod
    def _units(rows: Rows) -> Rows | None:
        """Return the rows in the units among which the worst are sought."""
        return rows

    @staticmethod
    def _scores(model: Any, params: AllParams, rows: Rows, workers: Workers) -> tuple[Rows, Array]:
        """Return those units, and how well each is fitted."""
        scores = np.empty(rows.n_units)
        model.posterior(params, rows, workers, lambda at, _, own: scores.__setitem__(at, own))
        return rows, scores

    def _model_for(self, rows: Rows) -> Any:
        """On a sample, a slight prior keeps a chance that it lacks open for the whole data."""
        is_all = rows is self.samples.held and rows.n_rows == self.samples.n_rows
        return self.model if is_all else self._softened(self._soft_slots)

    def _softened(self, slots: list[Slot]) -> Any:
        return MixtureModel(slots, self.size)

    @cached_property
    def _soft_slots(self) -> list[Slot]:
        slots, emissions = list(self.model.slots), self.model.emissions
        if all(slot.part.is_continuous for slot in emissions.slots):
            return slots
        centres = emissions.repeated(emissions.pooled(self._ladder[0]))
        for at, (slot, centre) in enumerate(zip(emissions.slots, centres, strict=True)):
            if not slot.part.is_continuous and slot.prior is None and not slot.fixed:
                slots[at] = replace(slot, prior=slot.part.prior_statistics(centre, _SOFTENING))
        return slots

    def _proposer_for(self, rows: Rows) -> MixtureProposer:
        return MixtureProposer(self.model, rows, self._kinds)

    @property
    def _row_effort(self) -> float:
        return self.model.emissions.row_effort

    @cached_property
    def _ladder(self) -> list[Rows]:
        return self.samples.ladder(max(4 * self.n_parameters, 100 * self.model.k))

    def _stage(self, rows: Rows) -> Stage:
        work = rows.n_rows * self._row_effort
        if rows is self.samples.held and not self.samples.batches:
            return Stage(self.whole, work)
        return Stage(self.samples.problem(self._model_for(rows), rows), work)


def _worst(score: Job, count: int, rows: Rows, workers: Workers) -> tuple[Rows, Array]:
    units, scores = score(rows, workers)
    return _lowest(units, scores, count)


def _worst_of(found: Iterable[tuple[Rows, Array]], count: int) -> tuple[Rows, float]:
    """Return the worst of the batches' worst units, and the highest score among them."""
    parts, scores = zip(*found, strict=True)
    worst, lowest = _lowest(joined(parts), np.concatenate(scores), count)
    return worst, float(lowest.max())


def _lowest(units: Rows, scores: Array, count: int) -> tuple[Rows, Array]:
    chosen = np.argpartition(scores, min(count, len(scores) - 1))[:count]
    return units.take(chosen), scores[chosen]
