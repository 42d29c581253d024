"""Fitted models of different sizes, or structures, ranked by an information criterion."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from emstep.engine.outcome import Outcome
from emstep.engine.run import Status
from emstep.engine.task import Candidate

# What each criterion adds to -2L for one parameter, given the count n. ICL adds entropy as well.
PENALTIES: dict[str, Callable[[float], float]] = {
    "bic": math.log,
    "aic": lambda n: 2.0,
    "caic": lambda n: math.log(n) + 1,
    "sabic": lambda n: math.log((n + 2) / 24),
    "icl": math.log,
}
_TABLE_TOL = 0.05  # A candidate that is this near to its limit counts as converged in the table.


@dataclass
class Entry:
    """A candidate's best fit so far."""

    task: Candidate
    outcome: Outcome
    unearned: float | None  # What L owes to a flaw or to rounding; None if a flaw explains it all.

    @cached_property
    def entropy(self) -> float:
        """It takes a pass, so it is worked out only on demand."""
        return self.task.entropy(self.outcome.params)


class Standings:
    """`extra` is a log-likelihood and a count of parameters that every candidate adds."""

    def __init__(
        self, tasks: Sequence[Candidate], criterion: str, n: float, extra: tuple[float, int]
    ) -> None:
        if criterion not in PENALTIES:
            raise ValueError(f"criterion must be one of {', '.join(PENALTIES)}, not {criterion!r}.")
        self.tasks, self.criterion, self.n, self.extra = tasks, criterion, n, extra
        self.effect = 1.0  # A survey's n units tell as much as n / effect of a simple sample.
        self.entries: dict[int, Entry] = {}
        self.values: dict[int, float] = {}  # Of the criterion, without what is unearned.

    @property
    def ranking(self) -> list[int]:
        """The candidates that have a fit, best first."""
        return sorted(self.values, key=lambda i: (self.entries[i].unearned is None, self.values[i]))

    def record(self, index: int, outcome: Outcome, unearned: float | None) -> None:
        task = self.tasks[index]
        if unearned is not None and len(self.tasks) > 1:
            unearned = max(unearned, task.gain_from_rounding(outcome.params, outcome.stats))
        self.entries[index] = Entry(task, outcome, unearned)
        self.values[index] = self._stated(index) + 2 * (unearned or 0)

    def criterion_of(self, index: int, name: str) -> float:
        entry = self.entries[index]
        count = (entry.task.n_parameters + self.extra[1]) * self.effect
        deviance = -2 * (entry.outcome.log_likelihood + self.extra[0])
        entropy = entry.entropy if name == "icl" else 0
        return deviance + count * PENALTIES[name](self.n / self.effect) + 2 * entropy

    def rows(self, tol: float) -> dict[int, dict[str, Any]]:
        """Return the table of all candidates that have a fit, in their order."""
        best = self.ranking[0]
        return {
            index: {
                "log_likelihood": entry.outcome.log_likelihood + self.extra[0],
                "n_parameters": entry.task.n_parameters + self.extra[1],
                **{name: self.criterion_of(index, name) for name in PENALTIES},
                **({"design_effect": self.effect} if self.effect > 1 else {}),
                "status": self._status(index, best, tol),
                "chosen": index == best,
            }
            for index, entry in sorted(self.entries.items())
        }

    def _stated(self, index: int) -> float:
        return self.criterion_of(index, self.criterion if len(self.tasks) > 1 else "bic")

    def _status(self, index: int, best: int, tol: float) -> str:
        entry = self.entries[index]
        if entry.outcome.status is not Status.CONVERGED:
            return str(entry.outcome.status)
        if self._stated(index) < self._stated(best) and entry.unearned:
            return str(Status.DEGENERATE)  # It leads only by what rounding gives it.
        is_there = entry.outcome.distance < max(tol, _TABLE_TOL)
        return str(Status.CONVERGED) if is_there else "outrun"
