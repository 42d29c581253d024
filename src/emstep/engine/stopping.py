"""How far a run still is from its limit, in total log-likelihood.

A small gain means little. Where EM closes a share s of the distance in a step, the distance is
gain / s, and a slow direction stays hidden until the quick ones have died away. So the estimate
errs on the far side, and gains that grow, as on a plateau or near a saddle, never end a run.
"""

import math
from collections.abc import Sequence

from emstep.engine.ascent import Step

_SLOWEST_SHARE = 1e-5
_WINDOW = 6  # Jumps close most of the distance within this many steps,
_WINDOW_SAFETY = 100  # but not always.


def is_at_rest(step: Step) -> bool:
    """Say whether a step gained no more than rounding error."""
    return step.delta_l <= 1e-13 + 4e-15 * abs(step.objective)


def distance_to_limit(steps: Sequence[Step], accelerated: bool) -> float:
    if steps[-1].kind == "em" and is_at_rest(steps[-1]):
        return 0.0
    gains = [step.delta_l for step in steps[-_WINDOW:]]
    if len(gains) < 3:
        return math.inf
    if not accelerated:
        share = 1 - gains[-1] / gains[-2] if gains[-2] > 0 else 0
        return gains[-1] / min(share, _SLOWEST_SHARE) if share > 0 else math.inf
    half = len(gains) // 2
    if sum(gains[-half:]) > sum(gains[:half]):
        return math.inf
    return min(_WINDOW_SAFETY * sum(gains), (gains[-1] + gains[-2]) / _SLOWEST_SHARE)
