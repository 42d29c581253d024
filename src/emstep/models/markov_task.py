"""A hidden Markov model and its sequences, as the engine's search takes them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
from scipy.special import entr

from emstep.arrays import Random
from emstep.engine.problem import Problem
from emstep.engine.search import Stage
from emstep.models.composite import AllParams
from emstep.models.markov import MarkovModel, Smoothed
from emstep.models.markov_chain import bounds_of
from emstep.models.markov_starts import MarkovProposer, StepMixture
from emstep.models.markov_windows import Sequences
from emstep.models.mixture import normalised
from emstep.models.mixture_task import MixtureTask
from emstep.models.rows import Rows
from emstep.models.samples import Samples

_WORST = 16  # Windows.
_SOFTENING = 1e-3


class MarkovTask(MixtureTask):
    """`samples` must hold `Sequences`."""

    model: Any  # A `MarkovModel`.

    def __init__(self, model: MarkovModel, samples: Samples) -> None:
        super().__init__(cast(Any, model), samples)

    @cached_property
    def proposer(self) -> MarkovProposer:
        return MarkovProposer(self._model_for(self._ladder[0]), self._ladder[0])

    def complete(self, given: AllParams, rng: Random) -> AllParams:
        """Fit what is not `given` to what is."""
        slots = self.model.slots
        if any(own.keys() != s.part.spaces.keys() for s, own in zip(slots, given, strict=True)):
            neutral = self.model.neutral(self.proposer.pooled)
            if any(given[:-2]):
                start = self._refitted(_merged(neutral, given))
            else:  # A chain alone leaves the states alike, so first find a partition that suits it.
                pairs = zip(slots, given, strict=True)
                held = MarkovModel([replace(s, fixed=own | s.fixed) for s, own in pairs], self.size)
                start = next(MarkovProposer(held, self._ladder[0]).starts(rng))
            given = _merged(start or neutral, given)
        return super().complete(given, rng)

    def twins(self, params: AllParams) -> tuple[int, int] | None:
        """Return two states that have all but equal densities, and the same ways out of the two."""
        if any(slot.fixed for slot in self.model.emissions.slots):
            return None
        table = np.maximum(self.proposer.model.log_densities(params), -1e6)
        table -= table.mean(0)
        products = table @ table.T / table.shape[1]
        spread = products.diagonal() + products.diagonal()[:, None] - 2 * products
        alike, transition = spread < 0.01, params[-1]["transition"]
        for a, b in np.argwhere(np.triu(alike, 1)).tolist():
            if np.allclose(transition[a] @ alike, transition[b] @ alike, rtol=0.05, atol=1e-9):
                return a, b
        return None

    def inherit(self, other: MixtureTask, params: AllParams, rng: Random) -> Iterator[Any]:
        steps, proposer = self.proposer.model, self.proposer
        donor = MarkovModel(other.model.slots, other.size, steps.markov.midway)
        table = StepMixture(donor, steps.sequences).log_joint(params, proposer.rows)
        return proposer.inherit(table, rng)

    def overlooked(self, params: AllParams, rng: Random) -> tuple[Problem, Any] | None:
        """Seed a state at the whole data's worst-fitted steps, which a sample may lack.

        It is tried on a sample to which their windows are added, weighted as the whole data is.
        """
        whole = self.samples.whole
        if self.size == 1 or type(whole) is not Sequences:
            return None
        windows, scores = whole.windows(), np.empty(whole.n_rows)
        if windows.n_units < 8 * _WORST:
            return None
        self._visit(params, lambda at, own: scores.__setitem__(at, own.seen.scores()))
        lowest = np.minimum.reduceat(scores, bounds_of(windows)[:-1])
        worst = np.argpartition(lowest, _WORST)[:_WORST]
        size = min(self._ladder[0].n_units, windows.n_units // 2)
        others = np.setdiff1d(rng.choice(windows.n_units, size, replace=False), worst)
        weights = np.repeat([1, (windows.n_units - _WORST) / len(others)], [_WORST, len(others)])
        rows = replace(windows.take(np.concatenate([worst, others])), weights=weights)
        proposer = MarkovProposer(model := self._model_for(rows), rows)
        table = proposer.model.log_joint(params, proposer.rows)
        spare = proposer.by_need(normalised(table)[0])[0]
        return self.samples.problem(model, rows), proposer.reseeded(table, spare, rng, worst=True)

    def entropy(self, params: AllParams) -> float:
        """Return the entropy of the single steps' posteriors, which ICL adds to BIC."""
        entropies = np.empty(self.samples.whole.n_rows)
        self._visit(params, lambda at, own: entropies.__setitem__(at, entr(own.resp).sum(0)))
        return float(entropies.sum())

    def _refitted(self, params: AllParams) -> AllParams | None:
        steps, rows = self.proposer.model, self.proposer.rows
        if not (valid := self.model.project(params, params)):
            return None
        resp = normalised(steps.log_joint(valid, rows))[0]
        return steps.fitted_in_order(resp, rows, self.proposer.neutral)

    def _visit(self, params: AllParams, keep: Callable[[slice, Smoothed], None]) -> None:
        self.model.posterior(params, self.samples.whole, self.samples.workers, keep)
        self.samples.meter.passes += 1

    def _model_for(self, rows: Rows) -> MarkovModel:
        """On a sample, a slight prior keeps a transition that it lacks open for the whole data."""
        model: MarkovModel = self.model
        if rows is (whole := self.samples.whole):
            return model
        midway = isinstance(whole, Sequences) and whole.is_cut
        softened = [
            replace(
                slot, prior=_SOFTENING * (allowed > 0) + (0 if slot.prior is None else slot.prior)
            )
            for slot, allowed in zip(model.slots[-2:], model.allowed(), strict=True)
        ]
        return MarkovModel([*model.emissions.slots, *softened], model.k, midway)

    def _stage(self, rows: Rows) -> Stage:
        stage = super()._stage(rows)
        work = stage.work + rows.n_rows * (15 + 2 * self.size + self.size**2 / 8)
        if rows is self.samples.whole:
            return Stage(stage.problem, work)
        return Stage(self.samples.problem(self._model_for(rows), rows), work)


def _merged(params: AllParams, given: AllParams) -> AllParams:
    return [own | chosen for own, chosen in zip(params, given, strict=True)]
