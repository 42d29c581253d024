"""The parametric bootstrap: data sets drawn from a fitted mixture, and a statistic of each."""

import copy
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from emstep.arrays import Array, Random
from emstep.data.table import Table
from emstep.errors import DataError
from emstep.estimators import cells
from emstep.estimators.mixture_design import MixtureDesign
from emstep.estimators.units import Units
from emstep.executors.threads import Workers, count_threads
from emstep.families.multinomial import Multinomial
from emstep.models.composite import AllParams, Slot
from emstep.models.mixture import MixtureModel, normalised
from emstep.models.rows import Rows

_MOST_ROWS = 50_000_000
_WORTH_PROCESSES = 5.0  # Seconds of work left. A new process takes a few to import everything.


class Simulator:
    """Draws data like the fit's: the same inputs, groups, empty cells and labelled units.

    A unit that counts several times is drawn that many times.
    """

    def __init__(
        self,
        design: MixtureDesign,
        model: MixtureModel,
        params: AllParams,
        table: Table,
        units: Units,
    ) -> None:
        if any(getattr(family, "event", None) is not None for family in design.families):
            raise ValueError(
                "A bootstrap cannot draw censored times: the model does not say how they are cut."
            )
        self._design, self._params = design, params
        self._units = _each_repeat(units.rows([np.arange(table.n_rows)]))
        rows = self._units.blocks[0]
        self._inputs = {c: table.verbatim().column(c).array[rows] for c in design.inputs}
        self._given = Table(self._inputs) if self._inputs else None
        self._empty = {c: table.column(c).isna().to_numpy()[rows] for c in design.columns}
        self._slots = [_with_totals(slot, table, rows) for slot in model.slots[:-1]]
        if part := design.membership:
            log_weights = part.evaluate(part.read(table), part.prepare(params[-1]))[0]
            firsts = rows if self._units.bounds is None else rows[self._units.bounds[:-1]]
            self._limits = normalised(log_weights)[0][:, firsts].cumsum(0)[:-1]
        else:
            self._limits = params[-1]["weights"][:-1, None].cumsum(0)

    def draw(self, rng: Random) -> Rows:
        units = self._units
        components = units.to_rows((self._limits < rng.random(units.n_units)).sum(0))
        frame = cells.draw(self._slots, self._params, components, self._given, rng)
        for name, empty in self._empty.items():
            if empty.any():
                frame[name] = frame[name].mask(empty)
        if inputs := {name: own for name, own in self._inputs.items() if name not in frame}:
            frame = pd.concat([frame, pd.DataFrame(inputs)], axis=1)
        labels = groups = None
        if units.labels is not None:
            labels = np.where(units.to_rows(units.labels) < 0, -1, components)
        if units.bounds is not None:
            groups = units.to_rows(np.arange(units.n_units))
        return self._design.read(Table(frame), Units(None, labels, groups)).without_repeats()


def bootstrap(
    simulator: Simulator,
    statistic: Callable[[Rows, Random, Workers], Any],
    count: int,
    rng: Random,
    n_jobs: int | None,
    verbose: int,
) -> Array:
    """Return the statistics of `count` data sets. Each has its own seed, so n_jobs has no say."""

    def replicate(seed: int) -> Any:
        own = np.random.default_rng(seed)
        with Workers(1) as workers, np.errstate(under="ignore"):
            return statistic(simulator.draw(own), own, workers)

    results = _shared_out(replicate, rng.integers(2**63, size=count).tolist(), n_jobs)
    if verbose:
        from rich.console import Console
        from rich.progress import track

        results = iter(track(results, f"{count} replicates", count, console=Console(stderr=True)))
    return np.array(list(results))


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


def _each_repeat(rows: Rows) -> Rows:
    if rows.weights is None:
        return rows
    if (rows.weights % 1).any() or rows.to_rows(rows.weights).sum() > _MOST_ROWS:
        raise DataError(
            "A bootstrap draws each repeat of a row, so sample_weight must hold whole numbers "
            f"that add up to at most {_MOST_ROWS:,}."
        )
    units = np.repeat(np.arange(rows.n_units), rows.weights.astype(np.intp))
    return replace(rows.take(units), weights=None)


def _with_totals(slot: Slot, table: Table, rows: Array) -> Slot:
    """A multinomial's likelihood takes each row's total as given, so a replicate keeps it."""
    if not isinstance(slot.part, Multinomial):
        return slot
    part: Any = copy.copy(slot.part)
    part.total = np.nan_to_num(table.numbers(part.columns))[rows].astype(np.int64).sum(1)
    return replace(slot, part=part)
