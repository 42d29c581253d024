"""Fitting a mixture: from a table and options to the engine's tasks, and back."""

from collections.abc import Callable, Sequence

import numpy as np

from emstep.arrays import Array
from emstep.data.table import Table
from emstep.engine.outcome import Outcome
from emstep.errors import DataError
from emstep.estimators.columns import layout
from emstep.estimators.columns.design import MixtureDesign
from emstep.estimators.columns.fit import FamilyFit
from emstep.estimators.inputs.feed import Feed, Piece
from emstep.estimators.inputs.units import Units
from emstep.models.composite import AllParams, Slot
from emstep.models.mixture.model import MixtureModel
from emstep.models.mixture.proposals import START_KINDS
from emstep.models.mixture.task import MixtureTask
from emstep.models.rows import Rows
from emstep.models.samples import Samples


class MixtureFit(FamilyFit):
    _model: MixtureModel

    def _start_kinds(self) -> Sequence[str]:
        return START_KINDS

    def _admit(self, feed: Feed, sizes: list[int], is_guided: bool) -> list[int]:
        units = feed.digest.units
        self.labels_ = units.label_names
        return self._possible(sizes, max(feed.tally), units)

    @staticmethod
    def _possible(sizes: list[int], n: float, units: Units) -> list[int]:
        if sizes[0] > n:
            raise DataError(
                f"There are more components ({sizes[0]}) than "
                f"{'rows' if units.groups is None else 'groups'} (n_samples = {n:g})."
            )
        least = 1 if units.labels is None else units.labels.max() + 1
        if sizes[-1] < least:
            row = np.argmax(np.asarray(units.labels))
            raise DataError(
                f"labels, in row {row}, holds component {least - 1}, but the components are "
                f"numbered from 0 to {sizes[-1] - 1}."
            )
        return [k for k in sizes if least <= k <= n]

    def _reader(self, k: int) -> Callable[[Piece], Rows]:
        design = self._design
        return lambda piece: design.read(piece.table, piece.units)

    def _task(self, slots: list[Slot], k: int, samples: Samples) -> MixtureTask:
        def neutral() -> AllParams:
            model = MixtureModel(slots, k)
            return model.neutral(model.emissions.pooled(samples.held))

        model = MixtureModel(layout.constrain(slots, self.fixed, self.prior, neutral), k)
        return MixtureTask(model, samples, self._start_kinds())

    def _arrange(self, task: MixtureTask, outcome: Outcome) -> Outcome:
        shares = outcome.stats[-1] / outcome.stats[-1].sum()
        if task.model.has_weights:
            shares = outcome.params[-1]["weights"]
        outcome, order = self._in_order(task, outcome, shares)
        self._weights: Array = shares[order] * (1 - self._aside.strays.share if self._aside else 1)
        self.families_ = [slot.part for slot in task.model.slots[:-1]]
        return self._check_for_saddle(task, outcome)

    def _why_impossible(self, task: MixtureTask) -> str:
        X, arguments = self._training or (None, {})
        design, model, neutral = self._design, task.model, task.proposer.neutral

        def check(piece: Piece) -> None:
            table = model.log_joint(neutral, design.read(piece.table, piece.units))
            refuse_impossible(design, piece.table, piece.units, np.any(np.isfinite(table), axis=0))

        list(Feed.open(self, X, arguments).each(check))
        return super()._why_impossible(task)


def refuse_impossible(
    design: MixtureDesign, table: Table, units: Units, is_possible: Array
) -> None:
    groups = None if units.groups is None else np.unique(units.groups, return_inverse=True)[1]
    bad = ~(is_possible if groups is None else is_possible[groups])
    table.refuse(bad, design.columns[:1], "and that row is impossible in every component")
