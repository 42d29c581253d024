"""The likelihood ratio of k components against k + 1, on the data and on its replicates."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from emstep.arrays import Array, Random
from emstep.engine.outcome import Outcome
from emstep.engine.run import Settings
from emstep.engine.search import Search
from emstep.models.composite import AllParams
from emstep.models.mixture.task import MixtureTask

_ROUGH_TOL = 0.02  # A much larger one shortens the search, and so lowers the replicates.
_REACH = 15.0  # The most that a full search is taken to move the statistic,
_REACH_PER_PARAMETER = 2.0  # with this for each parameter of the further component.
_TIE = 0.01


@dataclass(frozen=True)
class LikelihoodRatioTest:
    """The test of `n_components` against one more.

    Attributes:
        log_likelihoods: Of the smaller model and of the larger.
        statistic: Twice their difference.
        p_value: (1 + replicates that reach the statistic) / (1 + replicates).
        replicates: Their statistics. Each is searched for only until it is clear on which side of
            `statistic` it lies, so their quantiles are not critical values.
    """

    n_components: int
    log_likelihoods: tuple[float, float]
    statistic: float
    p_value: float
    replicates: Array = field(repr=False)

    def __str__(self) -> str:
        return (
            f"k = {self.n_components} against {self.n_components + 1}: 2ΔL = {self.statistic:.3f}, "
            f"p = {self.p_value:.3g} from {len(self.replicates):,} replicates"
        )


def p_values(observed: Array | float, replicates: Array) -> Array:
    """Count ties, and the data itself, as replicates that reach the observed statistic."""
    return np.asarray((1 + (replicates >= observed).sum(0)) / (1 + len(replicates)))


def p_value(statistic: float, replicates: Array) -> float:
    return float(p_values(statistic - _TIE, replicates))


class Nested:
    """Searches of one data set with k components, beginning at `start`, and with k + 1.

    `n_starts` is the number of runs of each, or None for the engine's full search.
    """

    def __init__(
        self,
        tasks: list[MixtureTask],
        start: AllParams,
        settings: Settings,
        n_starts: int | None,
        rng: Random,
    ) -> None:
        self._tasks, self._is_full, self._rng = tasks, n_starts is None, rng
        self._small, self._large = (Search(task, settings, rng) for task in tasks)
        self._small.enter([start])
        if n_starts:
            self._small.try_starts(n_starts - 1)
            self._large.try_starts(n_starts)
        if not n_starts or self.statistic() == 0:
            self._split()

    @staticmethod
    def rough(settings: Settings) -> Settings:
        """Return the settings for replicates."""
        return replace(settings, tol=max(settings.tol, _ROUGH_TOL))

    def outcomes(self) -> tuple[Outcome | None, Outcome | None]:
        """Return each model's best fit, or None where it has no sound one."""
        return _sound(self._small), _sound(self._large)

    def statistic(self) -> float:
        """The larger model holds the smaller, so it is never below it. NaN if that collapsed."""
        small, large = self.outcomes()
        if not small:
            return math.nan
        return max(2 * (large.log_likelihood - small.log_likelihood), 0.0) if large else 0.0

    def explore(self) -> None:
        """Search the real data. Its smaller model is searched in full whatever `n_starts` is,
        since a replicate's has the advantage of beginning at the truth."""
        self._explore_small()
        if self._is_full:
            self._large.explore()

    def against(self, observed: float) -> float:
        """Return the statistic, after any search that could move it across `observed`.

        A search of the larger model can only raise it, and one of the smaller only lower it.
        """
        added = self._tasks[1].n_parameters - self._tasks[0].n_parameters
        observed, reach = observed - _TIE, _REACH + _REACH_PER_PARAMETER * added
        waiting = {True: self._large.explore, False: self._explore_small} if self._is_full else {}
        while True:
            value = self.statistic()
            search = waiting.pop(value < observed, None)
            if not search or observed <= 0 or abs(value - observed) > reach:
                return value
            search()

    def _explore_small(self) -> None:
        before = self._small.leader
        self._small.explore()
        if self._small.leader is not before and (self._is_full or self.statistic() == 0):
            self._split()

    def _split(self) -> None:
        """Start the larger model from the smaller one's best fit."""
        if leader := self._small.leader:
            self._large.enter(self._tasks[1].inherit(self._tasks[0], leader, self._rng))


def _sound(search: Search) -> Outcome | None:
    if search.leader is None:
        return None
    search.finish()
    outcome = search.outcome()
    return outcome if outcome and not outcome.flaw else None
