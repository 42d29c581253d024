"""The units of a fit, in memory or in batches."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from emstep.arrays import Array
from emstep.engine.problem import Meter, Point, Problem
from emstep.engine.run import Run, Settings
from emstep.executors.batches import Batches, InBatches
from emstep.executors.threads import InMemory, Workers
from emstep.inference.survey import Survey
from emstep.models.rows import Rows


class Portion(NamedTuple):
    """Whole units, and under a survey the cluster of each."""

    rows: Rows
    clusters: Array | None = None


@dataclass(frozen=True)
class Sample:
    """A built-in model with its data. Whatever adds up over portions needs one reading of them."""

    model: Any
    portions: Portion | Batches
    workers: Workers
    survey: Survey | None = None

    def problem(self) -> Problem:
        if isinstance(self.portions, Portion):
            return problem_of(self.model, self.portions.rows, self.workers)
        rows = self.portions.map(lambda portion: portion.rows)
        return Problem(self.model, InBatches(rows), Meter())

    def total(self, job: Callable[[Portion, Workers], Any]) -> Any:
        """Return the sum of the job's results. It may run on other machines."""
        if isinstance(self.portions, Portion):
            return job(self.portions, self.workers)
        return self.portions.total(job)


def converged(problem: Problem, start: Any, **options: Any) -> Point:
    run = Run(problem, start, Settings(**options))
    run.advance(run.settings.tol)
    return run.point


def problem_of(model: Any, rows: Rows, workers: Workers) -> Problem:
    return Problem(model, InMemory(model.chunks(rows), workers), Meter())
