"""Choosing among models of different sizes, or structures, by an information criterion."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from emstep.arrays import Random
from emstep.engine.outcome import Outcome
from emstep.engine.run import Settings
from emstep.engine.search import Search
from emstep.engine.task import Candidate

# What each criterion adds to -2L for one parameter, given the count n. ICL adds entropy as well.
PENALTIES: dict[str, Callable[[float], float]] = {
    "bic": math.log,
    "aic": lambda n: 2.0,
    "caic": lambda n: math.log(n) + 1,
    "sabic": lambda n: math.log((n + 2) / 24),
    "icl": math.log,
}
_IN_REACH = 20.0  # How far behind on the criterion a full search might still make up.
_ROUGH_TOL = 0.05


class Selection:
    """Fits every candidate from a few starts and its neighbours, and the close ones in full."""

    def __init__(
        self,
        tasks: Sequence[Candidate],
        settings: Settings,
        rng: Random,
        criterion: str,
        n: float,
        extra: tuple[float, int],
    ) -> None:
        """`extra` is a log-likelihood and a count of parameters that every candidate adds."""
        if criterion not in PENALTIES:
            raise ValueError(f"criterion must be one of {', '.join(PENALTIES)}, not {criterion!r}.")
        self.tasks, self.settings, self.rng = tasks, settings, rng
        self.criterion, self.n, self.extra = criterion, n, extra
        self.searches = [Search(task, settings, rng) for task in tasks]
        self.outcomes: dict[int, Outcome] = {}
        self._unearned: dict[int, float | None] = {}  # Of L; None if a flaw explains it all.
        self.scores: dict[int, dict[str, float]] = {}

    def run(self, n_init: int | None) -> None:
        """Fit the candidates, which come in order of size. `n_init` is None for a full search."""
        everyone = range(len(self.tasks))
        for index in everyone:
            self.searches[index].try_starts(n_init or min(self.tasks[index].size, 3))
            if not n_init:
                self._inherit(index, self.tasks[index].size - 1)
        if not n_init:
            for index in reversed(everyone):
                self._inherit(index, self.tasks[index].size + 1)
                self._inherit(index, self.tasks[index].size)
        for index in everyone:
            self.searches[index].finish(None if n_init else max(self.settings.tol, _ROUGH_TOL))
            self._score(index)
        explored: set[int] = set()
        while not n_init and (waiting := [i for i in self._contenders() if i not in explored]):
            explored.add(index := waiting[0])
            self.searches[index].explore()
            self.searches[index].finish()
            self._score(index)

    def conclude(self, interrupted: bool) -> None:
        """Score whatever each candidate has reached."""
        for index in range(len(self.tasks)):
            if interrupted or index not in self.scores:
                self._score(index, interrupted)

    def row(self, index: int) -> dict[str, Any]:
        """Return a candidate's line in the table of all."""
        outcome = self.outcomes[index]
        return {
            "log_likelihood": outcome.log_likelihood + self.extra[0],
            "n_parameters": self.tasks[index].n_parameters + self.extra[1],
            **self.scores[index],
            "status": str(outcome.status),
            "chosen": index == self.ranking[0],
        }

    @property
    def ranking(self) -> list[int]:
        """The candidates that have a fit, best first. What a flaw adds to L never counts."""
        return sorted(self.scores, key=lambda i: (self._unearned[i] is None, self._value(i)))

    def _value(self, index: int) -> float:
        return self.scores[index][self.criterion] + 2 * (self._unearned[index] or 0)

    def _contenders(self) -> list[int]:
        if not (ranking := self.ranking):
            return []
        best, size = self._value(ranking[0]), self.tasks[ranking[0]].size
        close = [i for i in ranking if self._value(i) < best + _IN_REACH]
        return close + [i for i in ranking if abs(self.tasks[i].size - size) == 1][:2]

    def _inherit(self, index: int, size: int) -> None:
        """Start from the best fit of each of two candidates of that size."""
        donors = [
            search
            for search in self.searches
            if search.task.size == size and search.leader and search is not self.searches[index]
        ]
        donors.sort(key=lambda s: s.task.n_parameters * math.log(self.n) / 2 - s.estimate)
        for donor in donors[:2]:
            self.searches[index].enter(
                self.tasks[index].inherit(donor.task, donor.leader, self.rng)
            )

    def _score(self, index: int, interrupted: bool = False) -> None:
        if not (outcome := self.searches[index].outcome(interrupted)):
            return
        task = self.tasks[index]
        deviance = -2 * (outcome.log_likelihood + self.extra[0])
        count = task.n_parameters + self.extra[1]
        scores = {name: deviance + count * penalty(self.n) for name, penalty in PENALTIES.items()}
        if len(self.tasks) > 1:  # It takes a pass.
            scores["icl"] += 2 * task.entropy(outcome.params)
        self._unearned[index] = self.searches[index].unearned if outcome.flaw else 0.0
        self.outcomes[index], self.scores[index] = outcome, scores
