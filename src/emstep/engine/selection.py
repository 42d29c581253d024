"""Sharing out the search among models of different sizes, or structures, of which one is wanted."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from emstep.arrays import Random
from emstep.engine.climb import is_heavy
from emstep.engine.outcome import Outcome
from emstep.engine.race import Optimum
from emstep.engine.run import Settings
from emstep.engine.search import Search
from emstep.engine.standings import PENALTIES, Standings
from emstep.engine.task import Candidate

# These are in log-likelihood, which is half of a criterion.
_ROUGH_TOL = 1e4  # Before anything is known of who is behind.
_IN_REACH = 10.0  # How far behind a search might still make up.
_NEAR = 120.0  # Over the number of candidates: one this much further behind gets 1/e of the effort.
_LEAST_EFFORT = 0.6  # With less, a candidate that trails another of its size only inherits starts.


class Selection(Standings):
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
        super().__init__(tasks, criterion, n, extra)
        self.settings, self.rng = settings, rng
        self.searches = [Search(task, settings, rng) for task in tasks]
        self._width = sum(task.size == tasks[0].size for task in tasks)  # The structures.
        self._handed_on: dict[tuple[int, int], Optimum] = {}  # By heir and change of size.

    def run(self, n_init: int | None, design_effect: Callable[[Any, Outcome], float]) -> None:
        """Fit the candidates, which come in order of size. `n_init` is None for a full search.

        `design_effect` gives that of a survey at a model's fit. All share the largest at a winner.
        """
        if n_init:
            for search in self.searches:
                search.try_starts(n_init)
        else:
            self._first_starts()
        for index in range(len(self.tasks)):
            self._finish(index)
        while self.entries:
            if not n_init:
                self._refine()
            best = self.entries[self.ranking[0]]
            effect = design_effect(best.task.whole.model, best.outcome)
            if not effect > 1.01 * self.effect:
                return
            self.effect = effect
            for index in self.entries:
                self._score(index)

    def conclude(self, interrupted: bool) -> None:
        """Score whatever each candidate has reached."""
        for index in range(len(self.tasks)):
            if interrupted or index not in self.entries:
                self._score(index, interrupted)

    def _first_starts(self) -> None:
        """Go up through the sizes, with starts from the smaller fits and from those of one size."""
        best, best_size = -math.inf, 0
        for index, search in enumerate(self.searches):
            search.tol, size = max(self.settings.tol, _ROUGH_TOL), search.task.size
            if not search.enter(self._inherited(index, 0)):
                is_near = size <= best_size + 2
                search.try_starts(2 if is_near and size > 1 and not is_heavy(search.task) else 1)
                search.enter(islice(self._inherited(index, -1), None if is_near else 1))
            if search.leader:
                search.compare(_tolerance(max(best - self._promise(search), 0)))
                if search.is_sound and self._promise(search) > best:
                    best, best_size = self._promise(search), size

    def _refine(self) -> None:
        """Search the contenders, and take every candidate on until it cannot catch the winner."""
        efforts: dict[int, float] = {}
        raised: set[int] = set()
        near = max(_NEAR / len(self.tasks), 3.0)
        while True:
            gaps = self._gaps()
            tols = {i: max(self.settings.tol, _tolerance(gap)) for i, gap in gaps.items()}
            wanted = {i: math.exp(-gaps[i] / near) for i in self._contenders(gaps)}
            if loose := [i for i in gaps if self._is_loose(i, tols[i])]:
                index = loose[0]
                self.searches[index].tol = tols[index]
            elif waiting := [i for i in wanted if wanted[i] > 2 * efforts.get(i, -1) + 0.05]:
                index = waiting[0]
                efforts[index] = wanted[index]
                self._explore(index, wanted[index], gaps)
            elif lagging := [i for i in sorted(gaps) if i not in raised and self._lags(i)]:
                raised.add(index := lagging[0])
                self._lift(index)
            else:
                return
            self._finish(index)

    def _explore(self, index: int, effort: float, gaps: dict[int, float]) -> None:
        search, ranking = self.searches[index], list(gaps)
        size, ahead = search.task.size, ranking[: ranking.index(index)]
        hints = chain.from_iterable(self._inherited(index, change) for change in (0, -1, 1))
        search.compare(_tolerance(gaps[index]))
        is_too_small = size < self.tasks[ranking[0]].size and gaps[index] > 10 * _IN_REACH
        is_second = effort < _LEAST_EFFORT and any(self.tasks[i].size == size for i in ahead)
        if is_too_small or is_second:
            search.enter(hints)
        else:
            search.explore(effort, hints)

    def _gaps(self) -> dict[int, float]:
        """Return how far each candidate is behind, in order. A void fit is out of reach."""
        ranking = self.ranking
        gaps = {index: abs(self.values[index] - self.values[ranking[0]]) / 2 for index in ranking}
        for index in ranking[1:]:
            gaps[index] += _IN_REACH * (self.entries[index].unearned is None)
        return gaps

    def _contenders(self, gaps: dict[int, float]) -> list[int]:
        """Return those within reach, and of each size next to the winner's, the best and the one
        with the winner's structure.
        """
        size, width = self.tasks[best := next(iter(gaps))].size, self._width
        best_of = {self.tasks[index].size: index for index in reversed(gaps)}
        neighbours = best_of.get(size - 1), best_of.get(size + 1), best - width, best + width
        return [index for index, gap in gaps.items() if gap < _IN_REACH or index in neighbours]

    def _lags(self, index: int) -> bool:
        """Say whether a candidate fits worse than the next smaller one of its structure."""
        own, smaller = self.entries[index], self.entries.get(index - self._width)
        if not smaller or smaller.unearned != 0 or smaller.task.size != own.task.size - 1:
            return False
        return own.outcome.log_likelihood < smaller.outcome.log_likelihood

    def _lift(self, index: int) -> None:
        for start in self._inherited(index, -1):
            self.searches[index].enter([start])
            self._finish(index)
            if not self._lags(index):
                return

    def _is_loose(self, index: int, tol: float) -> bool:
        """Only the winner needs its tolerance exactly."""
        return self.searches[index].tol > tol * (1 if tol == self.settings.tol else 2)

    def _inherited(self, index: int, change: int) -> Iterator[Any]:
        """Give starts from the best other fit whose size differs by `change`."""
        task = self.tasks[index]
        others = (s for s in self.searches if s.task.size == task.size + change and s.leader)
        donors = (search for search in others if search.task is not task)
        donor = max(donors, key=lambda s: (s.is_sound, self._promise(s)), default=None)
        if donor and donor.best and self._handed_on.get((index, change)) is not donor.best:
            yield from task.inherit(donor.task, donor.leader, self.rng)
            self._handed_on[index, change] = donor.best

    def _promise(self, search: Search) -> float:
        """Return the penalised objective that the first stage suggests for the whole data."""
        return search.estimate - search.task.n_parameters * PENALTIES[self.criterion](self.n) / 2

    def _finish(self, index: int) -> None:
        self.searches[index].finish()
        self._score(index)

    def _score(self, index: int, interrupted: bool = False) -> None:
        if outcome := self.searches[index].outcome(interrupted):
            self.record(index, outcome, self.searches[index].unearned if outcome.flaw else 0.0)


def _tolerance(gap: float) -> float:
    """Return the estimated distance to its limit at which a candidate this far behind may rest.

    The estimate is a hundred times the last steps' gain, so even 8 gaps leave little hope.
    """
    return gap * min(gap / _IN_REACH, 8)
