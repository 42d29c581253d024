"""Stepwise EM for a stream (Cappé and Moulines, 2009). No step of it is sure to raise L."""

from dataclasses import dataclass
from typing import Any

from emstep.trees import tree_map

# In (0.5, 1]. At 1 the first batches, seen under poor parameters, would never be forgotten.
_DECAY = 0.7


@dataclass(frozen=True)
class RunningStatistics:
    """Statistics that stand for all `n` units so far, with more say for the recent ones."""

    stats: Any
    n: float

    def updated(self, batch: Any, size: float) -> "RunningStatistics":
        n = self.n + size
        step = (size / n) ** _DECAY
        old, new = (1 - step) * n / self.n, step * n / size
        return RunningStatistics(tree_map(lambda a, b: a * old + b * new, self.stats, batch), n)
