"""A mixture and its rows, as the engine's search takes them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np

from emstep.arrays import Array, Random
from emstep.engine.problem import Meter
from emstep.engine.race import Heat, Optimum, Race
from emstep.engine.run import Settings
from emstep.engine.search import Search
from emstep.executors.threads import Workers
from emstep.families.gaussian import Gaussian
from emstep.families.normal.moments import diagonal
from emstep.models.composite import AllParams
from emstep.models.mixture.abreast import Abreast
from emstep.models.mixture.heats import run_heat
from emstep.models.mixture.lattice import Lattice
from emstep.models.mixture.model import MixtureModel, normalised
from emstep.models.mixture.proposals import START_KINDS
from emstep.models.mixture.stages import StagedTask
from emstep.models.mixture.trades import MANY
from emstep.models.rows import Rows
from emstep.models.samples import Samples

_LINEAR = "VVV", "EEE", "VVI", "EEI", "VII", "EII"  # These covariances form linear spaces.
_REGIONS = 4  # Of a mixture of many components, searched for one move.
_COSTLY = 4e5  # Nanoseconds of a pass.
_LIGHT = 4e4  # Nanoseconds of a pass, past which Python's share is too small for heats to pay.
_HEAT_WORK, _HEAT_WIDTHS = 6e5, (16, 48)  # Nanoseconds of a pass; runs at no effort and at full.
_LOCAL = Settings(tol=3.0, max_iter=40)
_PROBE = 1000  # Units.


class MixtureTask(StagedTask):
    def __init__(
        self, model: MixtureModel, samples: Samples, kinds: Sequence[str] = START_KINDS
    ) -> None:
        super().__init__(model, samples, kinds)
        # Batches have a `Guide` instead.
        if isinstance(model, MixtureModel) and not samples.batches and _has_gradient(model):
            self.gradient = partial(_gradient, model)

    def starts(self, rng: Random) -> Iterator[AllParams | None]:
        return self.proposer.starts(rng)

    def moves(self, params: AllParams, rng: Random) -> Iterator[AllParams | None]:
        if self._has_regions:
            yield from self._local_moves(params, rng)
        yield from self.proposer.moves(params, rng)

    def heats(self, best: Optimum, effort: float, rng: Random) -> Iterator[Heat]:
        (problem, work), rows = self.stages[0], self.proposer.rows
        attempts = self.proposer.attempts(best.params, rng)
        while work < _LIGHT and Abreast.suits(problem.model, rows):
            width = int(min(_HEAT_WORK / work, np.interp(effort, (0, 1), _HEAT_WIDTHS)))
            yield run_heat(problem, rows, np.stack(list(islice(attempts, width)), 1), best)

    def ruggedness(self, params: AllParams) -> float:
        return 2 / _REGIONS if self._has_regions else 1.0

    @cached_property
    def _has_regions(self) -> bool:
        """They are outside the search's budget, and pay only where a whole run is costly."""
        pays = self.size >= MANY and self.stages[0].work > _COSTLY
        is_mixture = pays and isinstance(self.model, MixtureModel) and self.proposer.is_plain
        return is_mixture and not any(
            slot.part.ties_components for slot in self.model.emissions.slots
        )

    def _local_moves(self, params: AllParams, rng: Random) -> Iterator[AllParams | None]:
        """Among many components, search a few at a time, on their shares of the rows."""
        resp, scores = self.proposer.posterior(params)
        regions = self.proposer.regions(resp, scores, rng)
        for _ in range(0, self.size // 2, _REGIONS):
            gains = [self._rearrange(resp, own, rng) for own in islice(regions, _REGIONS)]
            yield self.proposer.fitted(resp) if any(gains) else None

    def _rearrange(self, resp: Array, members: Array, rng: Random) -> bool:
        """Change the members' responsibilities to those of a better local fit, if one is found."""
        shares = resp[members].sum(0)
        if len(units := np.flatnonzero(shares > 0.01)) < 2 * len(members):
            return False
        rows, own = self.proposer.rows.take(units), np.ix_(members, units)
        rows = replace(rows, weights=rows.unit_weights() * shares[units])
        samples = Samples(rows, rng, self.samples.workers, Meter())
        task = MixtureTask(self.model.resized(len(members)), samples)
        search, start = Search(task, _LOCAL, rng), resp[own] / shares[units]
        if not search.enter([task._proposer_for(rows).fitted(start)]):
            return False
        before = search.best
        search.explore(0)
        if not (best := search.best) or best is before or best.flaw:
            return False
        resp[own] = normalised(task.model.log_joint(best.params, rows))[0] * shares[units]
        return True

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

    def entropy(self, params: AllParams) -> float:
        return float(sum(self.samples.each(partial(self._entropy, self.model, params))))

    def gain_from_rounding(self, params: AllParams, stats: Any) -> float:
        return sum(
            lattice.gain(params[at]["mean"], diagonal(params[at]["covariance"]), stats[at].count)
            for at, lattice in self._lattices.items()
        )

    @staticmethod
    def _entropy(model: Any, params: AllParams, rows: Rows, workers: Workers) -> float:
        entropies = np.empty(rows.n_units)

        def keep(units: slice, resp: Array, _: Array) -> None:
            entropies[units] = -np.einsum("ji,ji->i", resp, np.log(resp + 1e-300))

        model.posterior(params, rows, workers, keep)
        return float(entropies @ rows.unit_weights())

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
