"""`partial_fit` for mixtures."""

import math
from dataclasses import replace
from typing import Any, Self

from emstep.engine.ascent import Step
from emstep.engine.online import RunningStatistics
from emstep.engine.problem import Meter, Point, Problem
from emstep.engine.run import Status
from emstep.errors import DataError
from emstep.estimators.mixtures.use import MixtureUse
from emstep.executors.threads import InMemory, Workers
from emstep.models.rows import Rows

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
                table = self._ordinary(self._counted(X, **arguments)[0])
                for family in self._design.families:
                    family.check_for_fit(table)
                self._step(self._observations(X, **arguments), workers)
        if not is_first:
            self.log_likelihood_, self._n = self._log_likelihood(X, **arguments)
            self.bic_ = self.n_parameters_ * math.log(self._n) - 2 * self.log_likelihood_
        return self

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
