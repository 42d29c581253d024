"""Choosing among models of different sizes, or structures, by an information criterion."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from emstep.arrays import Random
from emstep.engine.outcome import Outcome
from emstep.engine.run import Settings, Status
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
# These are in log-likelihood, which is half of a criterion.
_ROUGH_TOL = 1e4  # Before anything is known of who is behind.
_IN_REACH = 10.0  # How far behind a search might still make up.
_TABLE_TOL = 0.05  # A candidate that is this near to its limit counts as converged in the table.
_NEAR = 300.0  # Over the number of candidates: one this much further behind gets 1/e of the effort.


class Selection:
    """Fits every candidate roughly, and then the better the nearer it is to winning."""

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
        self._entropies: dict[int, tuple[Any, float]] = {}  # With the parameters that each is of.
        self.scores: dict[int, dict[str, float]] = {}
        self.effect = 1.0  # A survey's n units tell as much as n / effect of a simple sample.

    def run(self, n_init: int | None, design_effect: Callable[[Any, Outcome], float]) -> None:
        """Fit the candidates, which come in order of size. `n_init` is None for a full search.

        `design_effect` gives that of a survey at a model's fit. All share the largest at a winner.
        """
        everyone = range(len(self.tasks))
        if n_init:
            for search in self.searches:
                search.try_starts(n_init)
        else:
            self._first_starts()
        for index in everyone:
            self._finish(index)
        while self.scores:
            if not n_init:
                self._refine()
            best = self.ranking[0]
            effect = design_effect(self.tasks[best].whole.model, self.outcomes[best])
            if not effect > 1.01 * self.effect:
                return
            self.effect = effect
            for index in self.scores:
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
            "icl": self._icl(index),
            **({"design_effect": self.effect} if self.effect > 1 else {}),
            "status": self._status(index),
            "chosen": index == self.ranking[0],
        }

    @property
    def ranking(self) -> list[int]:
        """The candidates that have a fit, best first. What a flaw adds to L never counts."""
        return sorted(self.scores, key=lambda i: (self._unearned[i] is None, self._value(i)))

    def _status(self, index: int) -> str:
        outcome = self.outcomes[index]
        if outcome.status is not Status.CONVERGED:
            return str(outcome.status)
        if self._stated(index) < self._stated(self.ranking[0]) and self._unearned[index]:
            return str(Status.DEGENERATE)  # It leads only by what rounding gives it.
        is_there = outcome.distance < max(self.settings.tol, _TABLE_TOL)
        return str(outcome.status) if is_there else "outrun"

    def _first_starts(self) -> None:
        """Go up through the sizes, with starts from the smaller fits and from those of one size."""
        for search in self.searches:
            search.tol = max(self.settings.tol, _ROUGH_TOL)
            if not self._inherit(search, 0):
                search.try_starts(1)
                self._inherit(search, -1)

    def _refine(self) -> None:
        """Search the contenders, and take every candidate on until it cannot catch the winner."""
        efforts: dict[int, float] = {}
        near = max(_NEAR / len(self.tasks), 3.0)
        while self.scores:
            gaps = self._gaps()
            tols = {i: max(self.settings.tol, _tolerance(gap)) for i, gap in gaps.items()}
            wanted = {i: math.exp(-gaps[i] / near) for i in self._contenders(gaps)}
            if loose := [i for i in gaps if self._is_loose(i, tols[i])]:
                index = loose[0]
                self.searches[index].tol = tols[index]
            elif waiting := [i for i in wanted if wanted[i] > 2 * efforts.get(i, -1)]:
                index = waiting[0]
                efforts[index] = wanted[index]
                self._explore(index, wanted[index])
            else:
                return
            self._finish(index)

    def _explore(self, index: int, effort: float) -> None:
        """A smaller model that is far behind needs only the starts that its neighbours give."""
        search, best = self.searches[index], self.ranking[0]
        for change in 0, -1, 1:
            self._inherit(search, change)
        is_far = self._value(index) > self._value(best) + 20 * _IN_REACH
        if not (is_far and search.task.size < self.tasks[best].size):
            search.explore(effort)

    def _gaps(self) -> dict[int, float]:
        """Return how far each candidate is behind, in order. A void fit is out of reach."""
        ranking = self.ranking
        best = self._value(ranking[0])
        gaps = {index: abs(self._value(index) - best) / 2 for index in ranking}
        for index in ranking[1:]:
            gaps[index] += _IN_REACH * (self._unearned[index] is None)
        return gaps

    def _contenders(self, gaps: dict[int, float]) -> list[int]:
        """Return those within reach, and of each size next to the winner's, the best and the one
        with the winner's structure.
        """
        size = self.tasks[best := next(iter(gaps))].size
        width = sum(task.size == size for task in self.tasks)
        best_of_size = {self.tasks[index].size: index for index in reversed(gaps)}
        neighbours = (
            best_of_size.get(size - 1),
            best_of_size.get(size + 1),
            best - width,
            best + width,
        )
        return [index for index, gap in gaps.items() if gap < _IN_REACH or index in neighbours]

    def _is_loose(self, index: int, tol: float) -> bool:
        """Only the winner needs its tolerance exactly."""
        return self.searches[index].tol > tol * (1 if tol == self.settings.tol else 2)

    def _inherit(self, search: Search, change: int) -> bool:
        """Start from the best other fit whose size differs by `change`. Say whether that gained."""
        size = search.task.size + change
        donors = [s for s in self.searches if s.task.size == size and s.leader and s is not search]
        if not donors:
            return False
        donor = max(donors, key=lambda s: s.estimate - s.task.n_parameters * math.log(self.n) / 2)
        task = self.tasks[self.searches.index(search)]
        return search.enter(task.inherit(donor.task, donor.leader, self.rng))

    def _finish(self, index: int) -> None:
        self.searches[index].finish()
        self._score(index)

    def _score(self, index: int, interrupted: bool = False) -> None:
        if not (outcome := self.searches[index].outcome(interrupted)):
            return
        deviance = -2 * (outcome.log_likelihood + self.extra[0])
        count = (self.tasks[index].n_parameters + self.extra[1]) * self.effect
        n = self.n / self.effect
        self.scores[index] = {name: deviance + count * of(n) for name, of in PENALTIES.items()}
        self._unearned[index] = unearned = self.searches[index].unearned if outcome.flaw else 0.0
        if unearned is not None and len(self.tasks) > 1:
            rounding = self.tasks[index].gain_from_rounding(outcome.params, outcome.stats)
            self._unearned[index] = max(unearned, rounding)
        self.outcomes[index] = outcome

    def _stated(self, index: int) -> float:
        is_icl = self.criterion == "icl" and len(self.tasks) > 1
        return self._icl(index) if is_icl else self.scores[index][self.criterion]

    def _value(self, index: int) -> float:
        return self._stated(index) + 2 * (self._unearned[index] or 0)

    def _icl(self, index: int) -> float:
        """It takes a pass, so it is worked out only on demand."""
        params = self.outcomes[index].params
        if self._entropies.get(index, (None,))[0] is not params:
            self._entropies[index] = params, self.tasks[index].entropy(params)
        return self.scores[index]["bic"] + 2 * self._entropies[index][1]


def _tolerance(gap: float) -> float:
    """Return the estimated distance to its limit at which a candidate this far behind may rest.

    The estimate is a hundred times the last steps' gain, so even 8 gaps leave little hope.
    """
    return gap * min(gap / _IN_REACH, 8)
