"""The search for the best optimum: starts and moves on a sample, then the finalists on all rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from typing import Any

from emstep.arrays import Random
from emstep.engine.climb import climb, is_heavy, is_settled, margin
from emstep.engine.outcome import Outcome
from emstep.engine.race import Optimum, Race
from emstep.engine.run import Run, Settings
from emstep.engine.task import Task, Trial

_FINALISTS = 4
_SAMPLE_TOL = 0.02  # A sample's optimum is not worth knowing any better.
_ROUGH_TOL = 3.0  # A search that asks for no more than this is not after the last rival.
_ROUGHEST_TOL = 20.0  # Starts that end further than this from their limits cannot be compared.
_TRIAL_STEPS = 28
_TRIAL_GAIN = 2.0


class Search:
    """Call `enter` or `explore`, then `finish`, as often as wanted.

    `outcome` is the best so far, at any time. Runs end within `tol` of their limits. It may be
    lowered between calls, and they then go on from where they were.
    """

    def __init__(self, task: Task, settings: Settings, rng: Random) -> None:
        self.task, self.settings, self.rng = task, settings, rng
        self.tol = settings.tol
        self._races: list[Race] = []  # One for each stage that has been reached.
        self._has_explored = False  # Since the last `finish`.

    @property
    def best(self) -> Optimum | None:
        """The best optimum of the first stage."""
        return self._races[0].best if self._races and self._races[0].optima else None

    @property
    def leader(self) -> Any:
        """Its parameters, or None."""
        return self.best and self.best.params

    @property
    def is_sound(self) -> bool:
        return not self._races[0].best.flaw

    @property
    def estimate(self) -> float:
        """The leader's objective, scaled up to the whole data."""
        return self._races[0].best.value / self._races[0].problem.share

    @property
    def unearned(self) -> float | None:
        """How much of the best objective is owed to a flaw, or None if nothing is left of it."""
        best = self._races[-1].optima[:1]
        return best[0].value - best[0].merit if best and best[0].merit is not None else None

    def run(self, starts: Sequence[Any], n_starts: int | None) -> None:
        """Fit from the given starts, or else from `n_starts` of its own, or else by a search."""
        if len(starts) == 1 or n_starts == 1:
            self._races = [Race(self.task.whole, self.settings, self.tol, self.task.gradient)]
            self._races[0].enter(starts[0] if starts else next(self._starts))
            return
        if starts:
            self.enter(starts)
        elif n_starts:
            self.try_starts(n_starts)
        else:
            self.explore()
        self.finish()

    def enter(self, starts: Iterable[Any]) -> bool:
        """Race given starts on the first stage. Say whether one beat the best."""
        return sum(map(self._race(0).enter, starts)) > 0

    def try_starts(self, count: int) -> bool:
        return self.enter(islice(self._starts, count))

    def compare(self, tol: float) -> None:
        """Race the first stage on, as far as a tolerance for the whole data needs, or roughly."""
        race = self._race(0)
        race.tighten(max(tol * race.problem.share, _ROUGHEST_TOL, self.settings.tol))

    def explore(self, effort: float = 1.0, hints: Iterable[Any] = ()) -> None:
        """Try starts and moves until neither helps. The more optima rival the best, the longer.

        An `effort` under 1 gives up sooner, and at 0 makes only the most promising attempts.
        The `hints` are starts to try first.
        """
        self._has_explored, tol = True, self.tol
        if is_heavy(self.task):
            self.tol = max(tol, _ROUGH_TOL)
        # Rivals on a small sample of large data mostly differ by chance.
        effort /= 3 if len(self.task.stages) > 2 else 1
        climb(self.task, self._race(0), hints, self._starts, effort, self.rng)
        self.tol = tol

    def finish(self) -> None:
        """Take the best optima up through the stages, to the whole data."""
        last, n_stages = self._race(0), len(self.task.stages)
        for index in range(1, n_stages):
            finalists, is_whole = self._finalists(before := last), index == n_stages - 1
            last = self._race(index)
            if self._has_explored and is_whole:
                finalists = self._with_overlooked(last, finalists)
            for start in finalists:
                last.enter(start)
            if self._has_explored and self.tol < _ROUGH_TOL:
                self._replace_flawed(last, before)
                if is_whole or not is_settled(self.task, self._races[0]):
                    self._look_closer(index)
        self._has_explored = False
        last.polish(min(self.tol, last.tol))

    def outcome(self, interrupted: bool = False) -> Outcome | None:
        """Return the best fit to the whole data, or None if no start was valid."""
        for race in reversed(self._races):
            runs = [optimum.run for optimum in race.optima[:1]]
            if race.running and not (runs and race.running.flaw):
                runs.append(race.running)
            if runs:
                run = max(runs, key=lambda run: run.point.objective)
                if race.problem is not self.task.whole:
                    run = Run(self.task.whole, run.point.params, self.settings)
                return Outcome.of(run, self._races[0], race.tol, interrupted)
        return None

    @cached_property
    def _starts(self) -> Iterator[Any]:
        return self.task.starts(self.rng)

    def _race(self, index: int) -> Race:
        """Return a stage's race, brought up to the present tolerance."""
        problem, tol = self.task.stages[index].problem, self.tol
        if problem is not self.task.whole:
            tol = max(tol, _SAMPLE_TOL)
        if index == len(self._races):
            self._races.append(Race(problem, self.settings, tol, self.task.gradient))
        self._races[index].tighten(tol)
        return self._races[index]

    def _finalists(self, race: Race) -> list[Any]:
        """Return the best optimum and its rivals, unless they were promoted before."""
        near = [o for o in race.optima if abs(race.best.value - o.value) < margin(self.task)]
        most = _FINALISTS if self.tol < _ROUGH_TOL else 1
        waiting = [optimum for optimum in near[:most] if not optimum.is_promoted]
        for optimum in waiting:
            optimum.is_promoted = True
        return [optimum.params for optimum in waiting]

    def _with_overlooked(self, race: Race, finalists: list[Any]) -> list[Any]:
        """Add starts with components on clusters that are too rare for the samples."""
        leader = race.best.params if race.optima else next(iter(finalists), None)
        for _ in range(self.task.size if leader else 0):
            trial = self.task.overlooked(leader, self.rng)
            if not (leader := self._improved(leader, trial, margin(self.task))):
                break
            finalists = [leader, *finalists]
        return finalists

    def _replace_flawed(self, race: Race, before: Race) -> None:
        """A sample's finalists may all collapse on more rows. Its other optima are then tried."""
        if race.optima and race.best.flaw and not before.best.flaw:
            others = (o.params for o in before.optima if not (o.is_promoted or o.flaw))
            for start in islice(chain(others, self._starts), _FINALISTS):
                if race.enter(start) and not race.best.flaw:
                    return

    def _look_closer(self, index: int) -> None:
        """Make moves on a later stage while they help. It may show what chance hid in the first."""
        race = self._races[index]
        for _ in range(2 * self.task.size if race.optima else 0):
            trial = self.task.closer_look(race.best.run.point, index, self.rng)
            if not race.enter(self._improved(race.best.params, trial, _TRIAL_GAIN)):
                return

    def _improved(self, params: Any, trial: Trial | None, least: float) -> Any:
        """Return the first of a trial's results that beats `params` by `least`, or None."""
        if not trial:
            return None
        race = Race(trial.problem, replace(self.settings, max_iter=_TRIAL_STEPS), 1.0)
        if not race.enter(params):
            return None
        bar = race.best.value + least
        is_better = any(race.enter(start) and race.best.value > bar for start in trial.starts)
        return race.best.params if is_better else None
