"""Starts and moves on the first stage of a search, and when to give up on them."""

import math
from collections.abc import Iterable, Iterator
from itertools import count, islice
from typing import Any

from emstep.arrays import Random
from emstep.engine.race import Race
from emstep.engine.task import Task

_PATIENCE = 7  # Attempts in a row that must fail to improve on the best.
_PATIENCE_PER_RIVAL = 5
_HEAT_RUNS = 6  # This many runs of a heat count as one attempt.
_ENOUGH_HITS = 6  # Past this many, each further hit on the best shortens the search.
# The budget is a sum of terms: so many steps, or half as many where a pass takes so many ns.
_BUDGET = (1500, 4e5), (600, 2e6)
_PAUSE = 8  # Steps.
_HEAVY = 1e7  # Nanoseconds of a pass at which the budget is firm, and runs are rough.


def climb(
    task: Task, race: Race, hints: Iterable[Any], starts: Iterator[Any], effort: float, rng: Random
) -> None:
    """Race the `hints` and a few starts. Then alternate moves from the best with fresh starts."""
    if is_settled(task, race) or (sum(map(race.enter, hints)) and is_settled(task, race)):
        return
    # Among very many components, a first run crawls on where one is to spare. A move ends that.
    n_first, pause = (1, _PAUSE) if is_heavy(task) else (2, math.inf)
    for start in islice(starts, max(n_first - race.n_runs, 0)):
        if race.enter(start, pause) and is_settled(task, race):
            return
    work = task.stages[0].work
    budget = race.n_steps + effort * sum(steps / (1 + work / half) for steps, half in _BUDGET)
    attempts, failures, spent = _attempts(task, race, starts, effort, rng), 0.0, race.n_steps
    while failures < _patience(task, race, effort):
        before = race.best.value if race.optima else -math.inf
        has_won, worth = next(attempts)
        # A rough run of a losing candidate often ends a little higher, which means nothing.
        if has_won and not 0 < race.best.value - before < race.tol / 20:
            if is_settled(task, race):
                return
            if race.best.value - before > margin(task):
                budget += race.n_steps - spent  # Real progress is never cut short.
            attempts, failures, spent = _attempts(task, race, starts, effort, rng), 0, race.n_steps
        else:
            failures += worth
        has_tried = failures >= _PATIENCE / 2 or (is_heavy(task) and race.n_runs > 2)
        if has_tried and race.n_steps > budget:
            return


def _attempts(
    task: Task, race: Race, starts: Iterator[Any], effort: float, rng: Random
) -> Iterator[tuple[bool, float]]:
    """Try to beat the best. Give whether each try did, and how many attempts it counts as."""
    # A heat picks the highest runs. Without a sound optimum to beat, those are mostly collapsing.
    for heat in task.heats(race.best, effort, rng) if race.optima and not race.best.flaw else ():
        yield race.enter_heat(heat), heat.n_runs / _HEAT_RUNS
    moves = task.moves(race.best.params, rng) if race.optima else starts
    period = 2 + task.size // 15  # With many components, a fresh start errs somewhere.
    for turn in count(1):
        yield race.enter(next(moves if turn % period else starts, None)), 1


def is_settled(task: Task, race: Race) -> bool:
    """Say whether the best optimum so far can have no rival."""
    may_stand = bool(race.optima) and (task.size == 1 or not race.best.flaw)
    return may_stand and task.is_clear(race.best.params)


def is_heavy(task: Task) -> bool:
    return task.stages[0].work > _HEAVY


def margin(task: Task) -> float:
    """Return about how far chance alone can move one optimum against another."""
    return 10 + task.n_parameters / 2


def _patience(task: Task, race: Race, effort: float) -> float:
    """Return how many attempts in a row must fail. Rivals add to it, and hits take from it."""
    if not race.optima or race.best.flaw:
        return _PATIENCE + 4 * _PATIENCE_PER_RIVAL
    ends = [optimum.value for optimum in race.optima[1:]] + race.dropped
    gaps, reach = (abs(race.best.value - value) for value in ends), margin(task)
    rivals = len({round(4 * math.log(gap)) for gap in gaps if 0.01 < gap < reach})
    more = _PATIENCE_PER_RIVAL * rivals * min(_ENOUGH_HITS / race.best.hits, 2)
    return (_PATIENCE + effort * more) * task.ruggedness(race.best.params)
