"""`partial_fit` for mixtures."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np

from emstep.data.table import Table
from emstep.engine.ascent import Step
from emstep.engine.online import RunningStatistics
from emstep.engine.problem import Meter, Point, Problem
from emstep.engine.run import Status
from emstep.errors import DataError, warn
from emstep.estimators.mixtures.use import MixtureUse
from emstep.executors.threads import InMemory, Workers
from emstep.families.gaussian import Gaussian
from emstep.models.rows import Rows
from emstep.models.strays.fences import Fences
from emstep.words import count

_DRAWN = 200  # Rows of the model that stand for the batches so far.
_NOTE = (
    "The model was updated by online EM, which has no guarantee of ascent and no end. Its "
    "log-likelihood and BIC are those of the last batch."
)


class OnlineMixture(MixtureUse):
    def partial_fit(self, X: Any, y: Any = None, **arguments: Any) -> Self:
        """Fit a stream's first batch as `fit` does, and take one online EM step for each other.

        The first batch settles the families, their categories and the number of components. An
        online step may lower the likelihood, so the proof of ascent is not checked.
        """
        is_first = not self.__sklearn_is_fitted__()
        if is_first:
            self._fit(X, arguments, is_online=True)
        with Workers(self.n_jobs) as workers:
            running = vars(self).get("_running_") or self._statistics_so_far(workers)
            self._running_: RunningStatistics = running
            if not is_first:
                table, units = self._counted(X, **arguments)
                table = self._without_far_cells(self._ordinary(table))
                for family in self._design.families:
                    family.check_for_fit(table)
                self._step(self._design.read(table, units), workers)
        if not is_first:
            self.log_likelihood_, self._n = self._log_likelihood(X, **arguments)
            self.bic_ = self.n_parameters_ * math.log(self._n) - 2 * self.log_likelihood_
        return self

    def _without_far_cells(self, table: Table) -> Table:
        """Empty the normal cells of rows that are grossly far from the batch and from the model.

        One such row would stay in the running statistics for good.
        """
        slots = zip(self._model.emissions.slots, self._outcome.params, strict=False)
        for slot, params in slots if self.set_aside and not self._design.is_unlike else ():
            if type(family := slot.part) is not Gaussian:
                continue
            each = np.arange(max(_DRAWN, 4 * slot.k)) % slot.k
            usual = family.sample(params, each, None, np.random.default_rng(0))
            block = table.numbers(family.columns)
            fences = Fences.around(np.vstack([usual, block]))
            if (far := fences.beyond(block) & ~fences.beyond(usual).any(0)).any():
                row, at = np.argwhere(far)[0]
                warn(
                    f"Column {family.columns[at]!r}, {table.row_name(row)} holds "
                    f"{block[row, at]:g}, far from all others. The step leaves out the normal "
                    f"cells of {count(far.any(1).sum(), 'such row')}."
                )
                table = table.emptied(np.any(far, axis=1), family.columns)
        return table

    def _statistics_so_far(self, workers: Workers) -> RunningStatistics:
        if lacking := [slot.part for slot in self._model.slots if slot.part.may_overshoot]:
            raise ValueError(
                f"Online EM averages sufficient statistics, and {lacking[0]!r} has none. Use fit, "
                "which can stream a file."
            )
        if not self._training:
            raise ValueError(
                "This model no longer has its data's statistics, so it cannot go on. Pickle a "
                "model after partial_fit, or begin anew with start=model.params_."
            )
        X, arguments = self._training
        rows = self._observations(X, **arguments)
        stats = self._pass(rows, self._outcome.params, workers).stats
        # Blurred, so that a chance of 0 in the first batch can still grow.
        for at, slot in enumerate(self._model.emissions.slots):
            stats[at] = slot.part.temper(stats[at])
        return RunningStatistics(stats, rows.total)

    def _step(self, rows: Rows, workers: Workers) -> None:
        before = self._pass(rows, self._outcome.params, workers)
        if not math.isfinite(before.objective):
            raise DataError("The batch has a row that is impossible in every component.")
        self._running_ = self._running_.updated(before.stats, rows.total)
        params = self._model.m_step(self._running_.stats, before.params)
        after = self._pass(rows, params, workers)
        step = Step(
            "online", after.log_likelihood, after.objective, after.objective - before.objective
        )
        self._outcome = replace(
            self._outcome,
            params=params,
            log_likelihood=after.log_likelihood,
            status=Status.MAX_ITER,
            flaw=None,
            distance=math.inf,
            steps=[step],
        )
        self._weights = params[-1]["weights"] * self._weights.sum()
        self.status_, self._training, self.selection_ = Status.MAX_ITER, None, None
        self.n_rows_ += rows.n_rows
        self.notes_ = list(dict.fromkeys([*self.notes_, _NOTE]))
        for stale in "_estimates_", "_identifiability_":
            self.__dict__.pop(stale, None)

    def _pass(self, rows: Rows, params: Any, workers: Workers) -> Point:
        executor = InMemory(self._model.chunks(rows), workers)
        return Problem(self._model, executor, Meter()).evaluate(params)
