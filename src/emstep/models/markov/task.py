"""A hidden Markov model and its sequences, as the engine's search takes them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, cast

import numpy as np

from emstep.arrays import Array, Random
from emstep.executors.threads import Workers
from emstep.models.composite import AllParams, Slot
from emstep.models.markov.firmness import is_firm
from emstep.models.markov.model import MarkovModel
from emstep.models.markov.sequences import Sequences, bounds_of
from emstep.models.markov.starts import MarkovProposer
from emstep.models.markov.states import States
from emstep.models.markov.steps import StepMixture
from emstep.models.mixture.model import normalised
from emstep.models.mixture.task import MixtureTask, are_alike, merged
from emstep.models.rows import Rows
from emstep.models.samples import Samples

_SOFTENING = 1e-3


class MarkovTask(MixtureTask):
    """`samples` must hold `Sequences`."""

    model: Any  # A `MarkovModel`.
    proposer: MarkovProposer
    _n_worst = 16  # Windows.

    def __init__(self, model: MarkovModel, samples: Samples) -> None:
        super().__init__(cast(Any, model), samples)

    def is_clear(self, params: AllParams) -> bool:
        """Fixed values and priors tell the states apart, so that each order of them is a rival."""
        is_free = not any(slot.fixed or slot.prior is not None for slot in self.model.slots)
        return self.size == 1 or (is_free and is_firm(self.proposer, params))

    def complete(self, given: AllParams, rng: Random, turn: int = 0) -> AllParams:
        """Fit what is not `given` to what is."""
        slots = self.model.slots
        if not self._is_full(given):
            neutral = self.model.neutral(self.proposer.pooled)
            if self.tells_apart(given):
                start = self._refitted(merged(neutral, given))
            else:  # The states are alike so far, so first find a partition that suits the chain.
                pairs = zip(slots, given, strict=True)
                held = MarkovModel([replace(s, fixed=own | s.fixed) for s, own in pairs], self.size)
                start = next(islice(MarkovProposer(held, self._ladder[0]).starts(rng), turn, None))
            given = merged(start or neutral, given)
        return super().complete(given, rng)

    def twins(self, params: AllParams) -> tuple[int, int] | None:
        """Return two states that have all but equal densities, and the same ways out of the two."""
        if any(slot.fixed for slot in self.model.emissions.slots):
            return None
        table = np.maximum(self.proposer.model.log_densities(params), -1e6)
        alike, transition = are_alike(table - table.mean(0)), params[-1]["transition"]
        for a, b in np.argwhere(np.triu(alike, 1)).tolist():
            if np.allclose(transition[a] @ alike, transition[b] @ alike, rtol=0.05, atol=1e-9):
                return a, b
        return None

    def inherit(self, other: MixtureTask, params: AllParams, rng: Random) -> Iterator[Any]:
        steps, proposer = self.proposer.model, self.proposer
        donor = MarkovModel(other.model.slots, other.size, steps.markov.midway)
        table = StepMixture(donor, steps.sequences).log_joint(params, proposer.rows)
        return proposer.inherit(table, rng)

    @staticmethod
    def _units(rows: Rows) -> Rows | None:
        return rows.windows() if type(rows) is Sequences else None

    @staticmethod
    def _scores(model: Any, params: AllParams, rows: Rows, workers: Workers) -> tuple[Rows, Array]:
        """A window is as badly fitted as its worst step."""
        windows = cast(Sequences, rows).windows()
        scores = States(model, params, rows, workers).scores()
        return windows, np.minimum.reduceat(scores, bounds_of(windows)[:-1])

    @staticmethod
    def _entropy(model: Any, params: AllParams, rows: Rows, workers: Workers) -> float:
        """It is that of the single steps."""
        return float(States(model, params, rows, workers).entropies().sum())

    def _refitted(self, params: AllParams) -> AllParams | None:
        steps, rows = self.proposer.model, self.proposer.rows
        if not (valid := self.model.project(params, params)):
            return None
        resp = normalised(steps.log_joint(valid, rows))[0]
        return steps.fitted_in_order(resp, rows, self.proposer.neutral)

    def _softened(self, slots: list[Slot]) -> MarkovModel:
        """A transition that a sample lacks stays open too."""
        softened = [
            replace(
                slot, prior=_SOFTENING * (allowed > 0) + (0 if slot.prior is None else slot.prior)
            )
            for slot, allowed in zip(slots[-2:], self.model.allowed(), strict=True)
        ]
        return MarkovModel([*slots[:-2], *softened], self.size, self.samples.is_cut)

    def _proposer_for(self, rows: Rows) -> MarkovProposer:
        return MarkovProposer(self._model_for(rows), rows)

    @property
    def _row_effort(self) -> float:
        return super()._row_effort + 15 + 2 * self.size + self.size**2 / 8
