"""What a fit found, with nothing in it that refers to the data."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from emstep.engine.ascent import Step
from emstep.engine.race import Race
from emstep.engine.run import Run, Status

if TYPE_CHECKING:
    import pandas as pd


class Seen(NamedTuple):
    """An optimum that the search met. `behind` is its objective's distance below the best."""

    behind: float
    runs: int
    flaw: str | None


@dataclass(frozen=True)
class Outcome:
    params: Any
    stats: Any
    log_likelihood: float
    status: Status
    flaw: str | None
    distance: float  # To the limit, estimated.
    steps: list[Step]
    n_runs: int
    optima: list[Seen]  # The best first.
    searched_share: float  # The part of the data on which the optima were compared.

    @staticmethod
    def of(run: Run, race: Race, tol: float, interrupted: bool = False) -> "Outcome":
        point, flaw = run.point, run.flaw
        if interrupted or flaw:
            status = Status.INTERRUPTED if interrupted else Status.DEGENERATE
        else:
            status = Status.CONVERGED if run.distance < tol else Status.MAX_ITER
        return Outcome(
            params=point.params,
            stats=point.stats,
            log_likelihood=point.log_likelihood,
            status=status,
            flaw=flaw,
            distance=run.distance,
            steps=list(run.steps),
            n_runs=race.n_runs,
            optima=[Seen(race.best.value - o.value, o.hits, o.flaw) for o in race.optima],
            searched_share=race.problem.share,
        )

    @property
    def trace(self) -> "pd.DataFrame":
        import pandas as pd

        steps = pd.RangeIndex(1, len(self.steps) + 1, name="step")
        return pd.DataFrame(self.steps, steps, list(Step._fields))

    @property
    def complaint(self) -> str | None:
        """What a warning should say about how the fit ended."""
        if self.status is Status.DEGENERATE:
            return f"The fit is degenerate: {self.flaw}."
        if self.status is Status.MAX_ITER:
            return f"The fit stopped at max_iter = {len(self.steps)}, before it converged."
        return None
