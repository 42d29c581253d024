"""Fitting a mixture: from a table and options to the engine's tasks, and back."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from emstep.arrays import Array
from emstep.data.table import Table
from emstep.engine.outcome import Outcome
from emstep.engine.problem import Meter
from emstep.errors import DataError
from emstep.estimators import layout
from emstep.estimators.aside import Aside
from emstep.estimators.base import Estimator
from emstep.estimators.mixture_design import MixtureDesign
from emstep.estimators.units import Units, named_columns
from emstep.executors.threads import Workers
from emstep.families.gaussian import Gaussian
from emstep.models.composite import AllParams, Slot
from emstep.models.mixture import MixtureModel
from emstep.models.mixture_task import MixtureTask
from emstep.models.proposals import START_KINDS
from emstep.models.samples import Samples


class MixtureFit(Estimator):
    set_aside: bool
    criterion: str

    _model: MixtureModel

    def _plan(
        self, table: Table, units: Units, reserved: list[Hashable]
    ) -> tuple[MixtureDesign, list[int]]:
        """Return the families that the options ask for, and the numbers of components."""
        raise NotImplementedError

    def _start_kinds(self) -> Sequence[str]:
        return START_KINDS

    def _table(self, X: Any) -> Table:
        return Table(X, self.missing)

    def _fit(self, X: Any, start: Any, **arguments: Any) -> Self:
        with Workers(self.n_jobs) as workers:
            self._fit_with(workers, X, start, arguments)
        for slot in self._model.emissions.slots:
            for note in slot.part.notes():
                self._warn(note)
        return self

    def _fit_with(self, workers: Workers, X: Any, start: Any, arguments: dict[str, Any]) -> None:
        self._begin(table := self._table(X), X, **arguments)
        reserved = named_columns(*arguments.values())
        units = Units.read(table, **arguments)
        self._is_survey = units.is_survey
        n, positions = units.each(table.n_rows).total, None
        if units.weights is not None and not units.weights.all():
            positions = np.flatnonzero(units.weights)
            table, units = table.select(positions), units.select(positions)
        design, sizes = self._plan(table, units, reserved)
        design = design.with_columns(table, reserved)
        sizes = self._possible(sizes, max(n, units.each(table.n_rows).n_units), units)
        if len(sizes) > 1 and (start or self.fixed):
            raise ValueError("start and fixed need one number of components, not a range.")
        self._has_order = bool(start or self.fixed or design.is_unlike or units.labels is not None)
        self._has_order |= isinstance(self.prior, Mapping) and any(
            isinstance(prior, Mapping) for prior in self.prior.values()
        )
        self.labels_ = units.label_names
        table, units, extra = self._put_aside(table, units, design, start)
        if positions is not None:
            self.set_aside_: Array = positions[self.set_aside_]
        self._design = design = design.bind(table)
        rows, rng = design.read(table, units).without_repeats(), self._rng()
        samples = Samples(rows, rng, workers, Meter())
        tasks = [self._task(slots, k, samples) for k in sizes for slots in design.slots(k)]
        if len(tasks) > 1 and start:
            raise ValueError("start needs one covariance structure, not 'auto'.")
        first = tasks[0].complete(tasks[0].model.accept(start, "start"), rng) if start else None
        self._solve(tasks, n, rng, start=first, criterion=self.criterion, extra=extra)

    @staticmethod
    def _possible(sizes: list[int], n: float, units: Units) -> list[int]:
        if sizes[0] > n:
            raise DataError(
                f"There are more components ({sizes[0]}) than "
                f"{'rows' if units.groups is None else 'groups'} (n_samples = {n:g})."
            )
        least = 1 if units.labels is None else units.labels.max() + 1
        if sizes[-1] < least:
            raise DataError(
                f"labels, in row {np.argmax(np.asarray(units.labels))}, holds component {least - 1}, but the "
                f"components are numbered from 0 to {sizes[-1] - 1}."
            )
        return [k for k in sizes if least <= k <= n]

    def _put_aside(
        self, table: Table, units: Units, design: MixtureDesign, start: Any
    ) -> tuple[Table, Units, tuple[float, int]]:
        """Return the data without its strays, and what they add to L and to the parameters."""
        self._aside, self.set_aside_ = None, np.empty(0, np.intp)
        is_wanted = self.set_aside and not start and self._n_starts() != 1
        is_possible = (
            not design.is_unlike and units.groups is None and "weights" not in (self.fixed or ())
        )
        if is_wanted and is_possible:
            columns = [c for f in design.families if type(f) is Gaussian for c in f.columns]
            self._aside = Aside.find(table, columns, units)
        if not (aside := self._aside):
            return table, units, (0.0, 0)
        for sentence in aside.describe(table):
            self._warn(sentence)
        marks, values = aside.marks(table), aside.log_likelihoods(table)
        self.set_aside_ = np.flatnonzero(marks)
        total = values.sum() if units.weights is None else values @ units.weights
        extra = float(total), aside.strays.n_parameters
        if len(aside.columns) < len(design.columns) or units.labels is not None:
            return (
                table.emptied(marks, aside.columns),
                units,
                extra,
            )  # Their other cells still count.
        return table.select(~marks), units.select(~marks), extra

    def _task(self, slots: list[Slot], k: int, samples: Samples) -> MixtureTask:
        def neutral() -> AllParams:
            model = MixtureModel(slots, k)
            return model.neutral(model.emissions.pooled(samples.whole))

        model = MixtureModel(layout.constrain(slots, self.fixed, self.prior, neutral), k)
        return MixtureTask(model, samples, self._start_kinds())

    def _arrange(self, task: MixtureTask, outcome: Outcome) -> Outcome:
        self._caution(task.model, outcome)
        shares = outcome.stats[-1] / outcome.stats[-1].sum()
        if task.model.has_weights:
            shares = outcome.params[-1]["weights"]
        if not self._has_order:
            order = np.argsort(-shares, kind="stable")
            shares = shares[order]
            outcome = replace(outcome, params=task.model.reorder(outcome.params, order))
        self._weights: Array = shares * (1 - self._aside.strays.share if self._aside else 1)
        self.n_components_ = task.size
        self.families_ = [slot.part for slot in task.model.slots[:-1]]
        return self._check_for_saddle(task, outcome, self._rng())

    def _why_impossible(self, task: MixtureTask) -> str:
        X, arguments = self._training or (None, {})
        table = self._table(X)
        rows = self._design.read(table, units := Units.read(table, **arguments))
        is_possible = np.isfinite(task.model.log_joint(task.proposer.neutral, rows)).any(0)
        self._refuse_impossible(table, units, is_possible)
        return super()._why_impossible(task)

    def _refuse_impossible(self, table: Table, units: Units, is_possible: Array) -> None:
        bad = ~(is_possible if units.groups is None else is_possible[units.groups])
        table.refuse(bad, self._design.columns[:1], "and that row is impossible in every component")

    def _describe(self, task: MixtureTask) -> dict[str, Any]:
        pairs = zip(self._design.families, task.model.slots, strict=False)
        codes = [slot.part.code for family, slot in pairs if len(family.variants()) > 1]
        return {"n_components": task.size} | ({"covariance": " ".join(codes)} if codes else {})
