"""A mixture and its rows, as the engine's search takes them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np

from emstep.arrays import Array, Random
from emstep.engine.problem import Point
from emstep.engine.race import Race
from emstep.engine.run import Settings
from emstep.engine.task import Candidate, Stage, Trial
from emstep.executors.batches import Job
from emstep.executors.threads import Workers
from emstep.families.gaussian import Gaussian
from emstep.families.normal.moments import diagonal
from emstep.models.composite import AllParams, Slot
from emstep.models.mixture.lattice import Lattice
from emstep.models.mixture.model import MixtureModel, normalised
from emstep.models.mixture.proposals import START_KINDS, MixtureProposer
from emstep.models.rows import Rows
from emstep.models.samples import Samples, joined, mass_of

_SOFTENING = 0.02  # Imagined rows.
_LINEAR = "VVV", "EEE", "VVI", "EEI", "VII", "EII"  # These covariances form linear spaces.
_PROBE = 1000  # Units.
_RARE = 50  # Rows of the first stage.
_TABLE_CELLS = 2**23  # Moves hold several tables of (k, rows).


class MixtureTask(Candidate):
    _n_worst = 256

    def __init__(
        self, model: MixtureModel, samples: Samples, kinds: Sequence[str] = START_KINDS
    ) -> None:
        self.model, self.samples, self._kinds = model, samples, kinds
        self.size, self.n_parameters = model.k, model.n_parameters
        self.whole = samples.problem(model)
        # Batches have a `Guide` instead.
        if isinstance(model, MixtureModel) and not samples.batches and _has_gradient(model):
            self.gradient = partial(_gradient, model)

    @cached_property
    def proposer(self) -> MixtureProposer:
        return self._proposer_for(self._ladder[0])

    @cached_property
    def stages(self) -> list[Stage]:
        stages = [self._stage(rows) for rows in self._ladder]
        if self.samples.batches:
            stages.append(Stage(self.whole, self.samples.n_rows * self._row_effort))
        return stages

    def starts(self, rng: Random) -> Iterator[AllParams | None]:
        return self.proposer.starts(rng)

    def moves(self, params: AllParams, rng: Random) -> Iterator[AllParams | None]:
        return self.proposer.moves(params, rng)

    def is_clear(self, params: AllParams) -> bool:
        return self.size == 1 or self.proposer.leaves_no_move(params, np.random.default_rng(0))

    def tells_apart(self, given: AllParams) -> bool:
        """Say whether a start settles which component is which. If not, it needs a partition."""
        if self._is_full(given):
            return True
        emissions = self.model.emissions
        values = [value for own in given[: len(emissions.slots)] for value in own.values()]
        return any(not emissions.are_alike or np.ptp(value, axis=0).any() for value in values)

    def _is_full(self, given: AllParams) -> bool:
        pairs = zip(self.model.slots, given, strict=True)
        return all(own.keys() == slot.part.spaces.keys() for slot, own in pairs)

    def complete(self, given: AllParams, rng: Random, turn: int = 0) -> AllParams:
        """Return a valid start with the `given` parameters, and the others fitted to those.

        Where it needs a partition, it takes the search's start number `turn`.
        """
        model = self.model
        start: AllParams | None = given
        if not self._is_full(given):
            proposer = self.proposer
            if not self.tells_apart(given):
                start = next(islice(proposer.starts(rng), turn, None)) or proposer.neutral
            elif start := model.project(*[merged(proposer.neutral, given)] * 2):
                start = proposer.fitted(normalised(model.log_joint(start, proposer.rows))[0])
            start = start and merged(start, given)
        if not (start := start and model.project(start, start)):
            raise ValueError("No valid parameters agree with both start and fixed.")
        return start

    def twins(self, params: AllParams) -> tuple[int, int] | None:
        """Return two components whose densities are equal, or all but, on a sample of the rows."""
        rows = self._probe
        if rows.labels is not None or not self.model.emissions.are_alike:
            return None
        table = np.maximum(self.model.log_joint(params, rows), -1e6)
        pairs = np.argwhere(np.triu(are_alike(table - table.mean(1, keepdims=True)), 1))
        return (int(pairs[0, 0]), int(pairs[0, 1])) if len(pairs) else None

    def gain_from_parting(self, params: AllParams, pair: tuple[int, int], rng: Random) -> float:
        """Return how much a short run gains after two components' rows are split between them."""
        problem = self.stages[0].problem
        race = Race(problem, Settings(max_iter=100), Settings.tol)
        for start in (params, *self.proposer.partings(params, pair, rng)):
            race.enter(start)
        return race.best.value - problem.evaluate(params).objective if race.optima else 0.0

    def inherit(self, other: "MixtureTask", params: AllParams, rng: Random) -> Iterator[Any]:
        return self.proposer.inherit(other.model.log_joint(params, self._ladder[0]), rng)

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
        proposer = self._proposer_for(rows)
        table = proposer.model.log_joint(params, proposer.rows)
        spare = proposer.by_need(normalised(table)[0])[0]
        problem = samples.problem(self._model_for(rows), rows)
        return Trial(problem, iter([proposer.reseeded(table, spare, rng, worst=True)]))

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
        table = proposer.model.log_joint(params, proposer.rows)
        start = proposer.clumped(table, proposer.by_need(normalised(table)[0])[0])
        return Trial(problem, iter([start])) if start else None

    def _largest(self, samples: list[Rows], cells: int) -> Rows | None:
        return next((rows for rows in samples[::-1] if rows.n_rows * self.size <= cells), None)

    def entropy(self, params: AllParams) -> float:
        return float(sum(self.samples.each(partial(self._entropy, self.model, params))))

    def gain_from_rounding(self, params: AllParams, stats: Any) -> float:
        return sum(
            lattice.gain(params[at]["mean"], diagonal(params[at]["covariance"]), stats[at].count)
            for at, lattice in self._lattices.items()
        )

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

    @staticmethod
    def _entropy(model: Any, params: AllParams, rows: Rows, workers: Workers) -> float:
        entropies = np.empty(rows.n_units)

        def keep(units: slice, resp: Array, _: Array) -> None:
            entropies[units] = -np.einsum("ji,ji->i", resp, np.log(resp + 1e-300))

        model.posterior(params, rows, workers, keep)
        return float(entropies @ rows.unit_weights())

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

    @cached_property
    def _probe(self) -> Rows:
        rows = self._ladder[0]
        return rows.take(np.arange(0, rows.n_units, 1 + rows.n_units // _PROBE))

    @cached_property
    def _lattices(self) -> dict[int, Lattice]:
        """Those of the normal families with rounded columns, by slot."""
        lattices = {
            at: Lattice.of(self._probe.blocks[at])
            for at, slot in enumerate(self.model.slots)
            if type(slot.part) is Gaussian
        }
        return {at: lattice for at, lattice in lattices.items() if len(lattice.columns)}

    def _stage(self, rows: Rows) -> Stage:
        work = rows.n_rows * self._row_effort
        if rows is self.samples.held and not self.samples.batches:
            return Stage(self.whole, work)
        return Stage(self.samples.problem(self._model_for(rows), rows), work)


def merged(params: AllParams, given: AllParams) -> AllParams:
    return [own | chosen for own, chosen in zip(params, given, strict=True)]


def are_alike(table: Array) -> Array:
    """Say of each pair of rows of centred log densities whether they are all but equal."""
    products = table @ table.T / table.shape[1]
    return np.asarray(products.diagonal() + products.diagonal()[:, None] - 2 * products < 0.01)


def _has_gradient(model: MixtureModel) -> bool:
    """Say whether BFGS suits the model. On a curved space, or at its boundary, it does badly."""
    families = [slot.part for slot in model.emissions.slots]
    is_flat = all(type(family) is Gaussian and family.code in _LINEAR for family in families)
    return is_flat and all(slot.prior is None for slot in model.slots) and model.has_weights


def _gradient(model: MixtureModel, params: AllParams, stats: Sequence[Any]) -> AllParams:
    """By Fisher's identity, the gradient of L is that of Q."""
    triples = zip(model.slots, params, stats, strict=True)
    slopes = [slot.part.gradient(own, seen) for slot, own, seen in triples]
    # Weights keep their sum, so the part common to all would add nothing but rounding error.
    return [*slopes[:-1], {"weights": slopes[-1]["weights"] - stats[-1].sum()}]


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
