"""A mixture and its rows, as the engine's search takes them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import entr

from emstep.arrays import Array, Random
from emstep.engine.problem import Problem
from emstep.engine.race import Race
from emstep.engine.run import Settings
from emstep.engine.search import Stage
from emstep.models.composite import AllParams
from emstep.models.mixture import MixtureModel, normalised
from emstep.models.proposals import START_KINDS, MixtureProposer
from emstep.models.rows import Rows
from emstep.models.samples import Samples

_WORST = 256


class MixtureTask:
    def __init__(
        self, model: MixtureModel, samples: Samples, kinds: Sequence[str] = START_KINDS
    ) -> None:
        self.model, self.samples, self._kinds = model, samples, kinds
        self.size, self.n_parameters = model.k, model.n_parameters
        self.whole = samples.problem(model, samples.whole)

    @cached_property
    def proposer(self) -> MixtureProposer:
        return MixtureProposer(self.model, self._ladder[0], self._kinds)

    @cached_property
    def stages(self) -> list[Stage]:
        stages = [self._stage(rows) for rows in self._ladder]
        return [replace(stages[0], proposer=self.proposer), *stages[1:]]

    def complete(self, given: AllParams, rng: Random) -> AllParams:
        """Return a valid start with the `given` parameters, and the others fitted to those."""
        model = self.model
        start: AllParams | None = given
        if any(
            own.keys() != slot.part.spaces.keys()
            for slot, own in zip(model.slots, given, strict=True)
        ):
            proposer = self.proposer
            # Given weights alone leave the components alike, so then a partition comes first.
            start = proposer.neutral if any(given[:-1]) else next(proposer.starts(rng))
            if start and any(given[:-1]) and (start := model.project(*[_merged(start, given)] * 2)):
                start = proposer.fitted(normalised(model.log_joint(start, proposer.rows))[0])
            start = start and _merged(start, given)
        if not (start := start and model.project(start, start)):
            raise ValueError("No valid parameters agree with both start and fixed.")
        return start

    def twins(self, params: AllParams) -> tuple[int, int] | None:
        """Return two components whose densities are equal, or all but, on every row."""
        rows = self._ladder[0]
        if rows.labels is not None or not self.model.emissions.are_alike:
            return None
        table = np.maximum(self.model.log_joint(params, rows), -1e6)
        table -= table.mean(1, keepdims=True)
        products = table @ table.T / rows.n_units
        spread = products.diagonal() + products.diagonal()[:, None] - 2 * products
        pairs = np.argwhere(np.triu(spread < 0.01, 1))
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

    def overlooked(self, params: AllParams, rng: Random) -> tuple[Problem, Any] | None:
        """Seed a component at the whole data's worst-fitted rows, which a sample may lack.

        It is tried on a sample to which those rows are added, weighted as the whole data is.
        """
        whole, model = self.samples.whole, self.model
        if model.k == 1 or not model.emissions.are_alike or whole.n_units < 8 * _WORST:
            return None
        scores = np.empty(whole.n_units)
        model.posterior(
            params, whole, self.samples.workers, lambda at, _, own: scores.__setitem__(at, own)
        )
        self.samples.meter.passes += 1
        worst = np.argpartition(scores, _WORST)[:_WORST]
        size = min(self._ladder[0].n_units, whole.n_units // 2)
        others = np.setdiff1d(rng.choice(whole.n_units, size, replace=False), worst)
        rows = whole.take(np.concatenate([worst, others]))
        weights = rows.unit_weights().copy()
        weights[_WORST:] *= (whole.n_units - _WORST) / len(others)
        proposer = MixtureProposer(model, rows := replace(rows, weights=weights))
        table = model.log_joint(params, rows)
        spare = proposer.by_need(normalised(table)[0])[0]
        return self.samples.problem(model, rows), proposer.reseeded(table, spare, rng, worst=True)

    def entropy(self, params: AllParams) -> float:
        """Return the entropy of the units' posteriors, which ICL adds to BIC."""
        whole = self.samples.whole
        entropies = np.empty(whole.n_units)

        def keep(units: slice, resp: Array, _: Array) -> None:
            entropies[units] = entr(resp).sum(0)

        self.model.posterior(params, whole, self.samples.workers, keep)
        self.samples.meter.passes += 1
        return float(entropies @ whole.unit_weights())

    @cached_property
    def _ladder(self) -> list[Rows]:
        return self.samples.ladder(max(4 * self.n_parameters, 100 * self.model.k))

    def _stage(self, rows: Rows) -> Stage:
        problem = (
            self.whole if rows is self.samples.whole else self.samples.problem(self.model, rows)
        )
        work = rows.n_rows * self.model.emissions.row_effort
        return Stage(problem, work)


def _merged(params: AllParams, given: AllParams) -> AllParams:
    return [own | chosen for own, chosen in zip(params, given, strict=True)]
