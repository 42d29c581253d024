"""The parametric bootstrap: a statistic of each of many data sets drawn from a fitted mixture."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from emstep.arrays import Array, Random
from emstep.data.table import Table
from emstep.errors import warn
from emstep.estimators.columns.design import MixtureDesign
from emstep.estimators.common.evidence import Evidence
from emstep.estimators.inputs.units import Units
from emstep.estimators.mixtures.simulator import Simulator
from emstep.executors.threads import Workers, count_threads
from emstep.inference.local.summit import require_same_data
from emstep.inference.sample import converged, problem_of
from emstep.models.composite import AllParams
from emstep.models.rows import Rows

_WORTH_PROCESSES = 5.0  # Seconds of work left. A new process takes a few to import everything.


class Replicates:
    """The `rows` of a fit to a simple sample, and others like them."""

    def __init__(
        self, evidence: Evidence, design: MixtureDesign, table: Table, units: Units, verbose: bool
    ) -> None:
        self._model, self._fit = evidence.model, evidence.outcome
        self._n_jobs, self._verbose = evidence.reader.n_jobs, verbose
        self.simulator = partial(Simulator, design, self._model, table, units)
        self.rows = design.read(table, units).without_repeats()
        with Workers(self._n_jobs) as workers, np.errstate(under="ignore"):
            problem = problem_of(self._model, self.rows, workers)
            require_same_data(problem, self._fit.params, self._fit.log_likelihood)

    def of(
        self,
        params: AllParams,
        statistic: Callable[[Rows, Random, Workers], Any],
        count: int,
        rng: Random,
    ) -> Array:
        """Return the statistics of data sets drawn at `params`, less those that are NaN.

        Each has its own seed, so n_jobs has no say.
        """
        simulator = self.simulator(params)

        def replicate(seed: int) -> Any:
            own = np.random.default_rng(seed)
            with Workers(1) as workers, np.errstate(under="ignore"):
                return statistic(simulator.draw(own), own, workers)

        seeds = rng.integers(2**63, size=count).tolist()
        results = _shared_out(replicate, seeds, self._n_jobs)
        values = np.array(list(_tracked(results, count) if self._verbose else results))
        if (is_lost := np.isnan(values).reshape(count, -1).any(1)).any():
            warn(f"{is_lost.sum()} of {count} replicates had no sound fit, and are left out.")
        return np.asarray(values[~is_lost])

    def refitted(
        self, statistic: Callable[[AllParams, Rows], Any], count: int, rng: Random
    ) -> Array:
        """Return the statistics of data sets that are each fitted from the model's estimates."""
        model, params = self._model, self._fit.params

        def replicate(rows: Rows, _: Random, workers: Workers) -> Any:
            return statistic(converged(problem_of(model, rows, workers), params).params, rows)

        return self.of(params, replicate, count, rng)


def _shared_out(job: Callable[[int], Any], seeds: list[int], n_jobs: int | None) -> Iterator[Any]:
    """Begin here, and turn to processes once the pace shows that they will pay.

    Threads would not help, since small fits spend their time in Python.
    """
    began, n_processes = time.perf_counter(), count_threads(n_jobs)
    for done, seed in enumerate(seeds, 1):
        yield job(seed)
        spent = time.perf_counter() - began
        is_long = spent * (len(seeds) / done - 1) > _WORTH_PROCESSES
        if n_processes > 1 and is_long and spent > _WORTH_PROCESSES / 20:
            from joblib import Parallel, delayed

            yield from Parallel(n_processes, return_as="generator")(map(delayed(job), seeds[done:]))
            return


def _tracked(results: Iterator[Any], count: int) -> Iterator[Any]:
    from rich.console import Console
    from rich.progress import track

    return iter(track(results, f"{count} replicates", count, console=Console(stderr=True)))
