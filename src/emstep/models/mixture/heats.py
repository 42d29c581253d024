"""Many starts of one mixture, run abreast by plain EM to find the few that are worth a race.

On few rows a step is nearly all Python, so dozens of starts cost little more than a few.
"""

from typing import NamedTuple

import numpy as np

from emstep.arrays import Array
from emstep.engine.problem import Problem
from emstep.engine.race import Heat, Optimum
from emstep.models.mixture.abreast import Abreast
from emstep.models.rows import Rows

_BURST, _LOOKS = 4, 16  # Steps between looks at the runs, and the most looks.
_HOPE = 8  # A run is dropped when this many bursts at its present pace would not catch up.
_AT_REST = 0.01  # The gain of a burst.
_SURVIVORS = 2  # Of the runs that are still behind at the last look, this many get a race.
_TWINS = 1.0, 0.3  # They differ by less than this in L, and in each count's standard errors.


class _Places(NamedTuple):
    """Where runs are, whatever the order of their components."""

    values: Array
    counts: Array  # (runs, k), each row sorted.

    def trail(self, others: "_Places") -> Array:
        """Say of each run whether it is just behind a twin among the others."""
        gaps = others.values - self.values[:, None]
        are_like = (self.counts[:, None] - others.counts) ** 2 < _TWINS[1] ** 2 * others.counts
        return np.asarray(((gaps > 0) & (gaps < _TWINS[0]) & are_like.all(2)).any(1))


def run_heat(problem: Problem, rows: Rows, shares: Array, best: Optimum) -> Heat:
    """Run starts, given as (k, starts, units) responsibilities, against the best optimum.

    A run leaves when it rejoins the best or another run, falls behind, or passes the best.
    """
    width, bar = shares.shape[1], best.value
    field = Abreast(problem.model, np.tile(rows.unit_weights(), (width, 1)))
    params = field.from_responsibilities(shares, rows, best.params)
    leader = _Places(np.array([best.value + _AT_REST]), np.sort(best.run.point.stats[-1])[None])
    heat, before, pace, resting = Heat(width), np.full(width, -1e300), np.zeros(width), {}
    for look in range(1, _LOOKS + 1):
        for _ in range(_BURST):
            if (prepared := field.prepare(params)) is None:
                return heat
            *stats, values = field.e_step(prepared, rows)[1]
            params = field.m_step(stats, params)
        problem.meter.passes += _BURST * problem.share
        places, gains = _Places(values, np.sort(stats[-1])), values - before
        is_hit = places.trail(leader)
        is_behind = (gains <= pace) & (bar - values > _HOPE * gains) & ~is_hit
        heat.hits += int(is_hit.sum())
        heat.dropped += values[is_behind].tolist()
        for i in np.flatnonzero(is_behind & (gains < _AT_REST)).tolist():
            resting[values[i]] = field.one(params, i)
        is_in = ~(is_hit | is_behind | places.trail(places)) & np.isfinite(values)
        order, kept = np.argsort(-values - _HOPE / 2 * gains), []  # The most promising first.
        for i in order[is_in[order]].tolist():
            has_room = look == _LOOKS and len(heat.entrants) < _SURVIVORS
            if look == 1 or not (has_room or values[i] > bar):
                kept.append(i)
                continue
            flaw = problem.flaw(point := problem.evaluate(field.one(params, i)))
            if (merit := problem.merit(point, flaw)) is not None and (merit > bar or not flaw):
                heat.entrants.append(point.params)
                bar = max(bar, merit)
        if not kept:
            break
        field, params = field.only(kept, params)
        before, pace = values[kept], gains[kept] * (look > 1)
    # The runner-up cannot win, but a user should hear of it.
    heat.entrants += [resting[max(resting)]] if resting else []
    return heat
