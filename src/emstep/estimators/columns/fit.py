"""Fitting a model over families: from data and options to the engine's tasks, and back."""

import os
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from emstep.arrays import Array, Random
from emstep.data.table import Table
from emstep.engine.guide import Guide
from emstep.engine.outcome import Outcome
from emstep.engine.run import Status
from emstep.estimators.columns import cells
from emstep.estimators.columns.aside import Aside
from emstep.estimators.columns.design import MixtureDesign
from emstep.estimators.columns.inferred import infer_families
from emstep.estimators.columns.layout import unclaimed
from emstep.estimators.common.base import Estimator
from emstep.estimators.common.options import count_starts
from emstep.estimators.inputs.feed import Feed, Piece
from emstep.estimators.inputs.units import Units, named_columns
from emstep.executors.threads import Workers
from emstep.families.base import Family
from emstep.models.composite import AllParams, Slot, public_key
from emstep.models.mixture.task import MixtureTask
from emstep.models.rows import Rows
from emstep.models.samples import Samples

_PARTITIONS = 12


@dataclass(eq=False, repr=False, kw_only=True)
class FamilyFit(Estimator):
    """What mixtures and hidden Markov models share, on data in memory and in batches alike."""

    criterion: str = "bic"
    checkpoint: str | os.PathLike[str] | None = None

    _mixing_keys: ClassVar[tuple[str, ...]] = ("weights",)

    def _plan(self, units: Units) -> tuple[MixtureDesign, list[int]]:
        """Return the families that the options name, if any, and the numbers of components."""
        raise NotImplementedError

    def _admit(self, feed: Feed, sizes: list[int], is_guided: bool) -> list[int]:
        """Note what the data's units say, and return the sizes that they allow."""
        raise NotImplementedError

    def _reader(self, k: int) -> Callable[[Piece], Rows]:
        """Return what turns a piece into rows. It may run on another machine."""
        raise NotImplementedError

    def _task(self, slots: list[Slot], k: int, samples: Samples) -> MixtureTask:
        raise NotImplementedError

    @property
    def _used(self) -> list[Hashable]:
        return self._design.columns + self._design.inputs

    def _start(self) -> Any:
        return self.start

    def _fit(self, X: Any, arguments: dict[str, Any], is_online: bool = False) -> Self:
        with Workers(self.n_jobs) as workers:
            self._fit_with(workers, X, arguments, is_online)
        for slot in self._model.emissions.slots:
            for note in slot.part.notes() if slot.part.n_parameters(slot.k, slot.fixed) else ():
                self._warn(note)
        return self

    def _fit_with(
        self, workers: Workers, X: Any, arguments: dict[str, Any], is_online: bool
    ) -> None:
        start, feed = self._start(), Feed.open(self, X, arguments)
        self._begin(feed.table, X, **arguments)
        self.n_rows_, reserved = feed.n_rows, named_columns(*arguments.values())
        table, units, n = feed.digest.table, feed.digest.units, feed.tally.n
        design, sizes = self._plan(units)
        if not design.families:
            names = unclaimed(table, [], reserved + design.inputs)
            design = replace(design, lists=[self._infer_families(feed, names, is_online)])
        design = design.with_columns(table, reserved)
        sizes = self._admit(feed, sizes, is_guided := bool(start or self.fixed))
        if len(sizes) > 1 and is_guided:
            raise ValueError(f"start and fixed need one number of {self._hidden}s, not a range.")
        priors = self.prior.values() if isinstance(self.prior, Mapping) else ()
        self._has_order = is_guided or design.is_unlike or units.labels is not None
        self._has_order |= any(isinstance(prior, Mapping) for prior in priors)
        feed = replace(feed, columns=design.columns + design.inputs)
        bound = design.bind(feed.digest.table) if start else None
        feed, extra = self._put_aside(feed, design, bool(bound and self._is_full(start, bound)))
        self._design = design = (
            bound if bound and not self._aside else design.bind(feed.digest.table)
        )
        samples = feed.samples(self._reader(sizes[0]), rng := self._rng(), workers)
        del feed  # A cluster can now let go of all but the prepared rows.
        tasks = [self._task(slots, k, samples) for k in sizes for slots in design.slots(k)]
        if len(tasks) > 1 and start:
            raise ValueError("start needs one covariance structure, not 'auto'.")
        for task in tasks if samples.batches else ():
            task.whole.leap = Guide(task.stages[-2].problem, samples.held.n_rows).leap
        starts = self._completed(tasks[0], start, rng) if start else []
        self._solve(tasks, n, rng, starts=starts, criterion=self.criterion, extra=extra)

    def _infer_families(self, feed: Feed, names: list[Hashable], is_online: bool) -> list[Family]:
        weights, is_needed = feed.frequencies.weights, self.prior is not None or is_online
        families, left_out = infer_families(
            feed.digest.table, names, weights, self.n_rows_, needs_statistics=is_needed
        )
        self.notes_.append("The families were chosen from the columns' types.")
        for sentence in left_out:
            self._warn(sentence)
        return families

    def _is_full(self, start: Any, design: MixtureDesign) -> bool:
        keys = [public_key(family, key) for family in design.families for key in family.spaces]
        given = [own for own in (start, self.fixed) if isinstance(own, Mapping)]
        return all(any(key in own for own in given) for key in (*keys, *self._mixing_keys))

    def _completed(self, task: MixtureTask, start: Any, rng: Random) -> list[AllParams]:
        """Return one start, or if the user's leaves the components alike, several to race."""
        given = task.model.accept(start, "start")
        count = 1 if task.tells_apart(given) else count_starts(self.n_init) or _PARTITIONS
        return [task.complete(given, rng, turn % _PARTITIONS) for turn in range(count)]

    def _put_aside(
        self, feed: Feed, design: MixtureDesign, has_full_start: bool
    ) -> tuple[Feed, tuple[float, int]]:
        """Return the data without its strays, and what they add to L and to the parameters."""
        self._aside: Aside | None = None
        self.set_aside_: Array = np.empty(0, np.intp)
        units = feed.digest.units
        is_wanted = self.set_aside and not has_full_start and count_starts(self.n_init) != 1
        is_possible = not design.is_unlike and "weights" not in (self.fixed or ())
        if is_wanted and is_possible:
            self._aside = Aside.find(feed, design.families)
        if not (aside := self._aside):
            return feed, (0.0, 0)
        self.set_aside_, log_likelihood, sentences = aside.found_in(feed)
        for sentence in sentences:
            self._warn(sentence)
        # A stray row stays for its other cells, its label or its group, or as a step of the chain.
        stays = len(aside.columns) < len(design.columns) or units.labels is not None
        stays |= units.groups is not None or self._is_sequential

        def ordinary(piece: Piece) -> Piece | None:
            if stays:
                return replace(piece, table=aside.emptied(piece.table))
            if not (marks := aside.marks(piece.table)).any():
                return piece
            return None if marks.all() else piece.select(np.flatnonzero(~marks))

        return feed.map(ordinary), (log_likelihood, aside.strays.n_parameters)

    def _covariates(self, n_samples: int | None, X: Any) -> tuple[Table | None, int]:
        """Return the table of inputs for `sample`, if there is one, and how many rows to draw."""
        self._fitted()
        events = [family.event for family in self._design.families]
        if X is None and (needed := [name for name in self._design.inputs if name not in events]):
            raise ValueError(f"This model needs X with the columns {needed} to sample.")
        given = None if X is None else Table(X, self.missing)
        n = given.n_rows if given else 1 if n_samples is None else n_samples
        if not (isinstance(n, (int, np.integer)) and n >= 1 and n_samples in (None, n)):
            raise ValueError(f"n_samples must be at least 1, and match any X, not {n_samples!r}.")
        return given, int(n)

    def _drawn(self, components: Array, given: Table | None, rng: Random, as_array: bool) -> Any:
        """Draw a row from each component, with the modelled columns in the data's order."""
        slots = self._model.emissions.slots[: len(self._design.families)]
        modelled, params = set(self._design.columns), self._outcome.params
        names = [name for name in self._names if name in modelled]
        if as_array and len(slots) == 1 and names == (family := slots[0].part).columns:
            block = cells.draw_block(family, params[0], components, given, rng, self.n_jobs)
            return block if isinstance(block, np.ndarray) else block.to_numpy(copy=True)
        frame = cells.draw(slots, params, components, given, rng, self.n_jobs)[names]
        return frame.to_numpy(copy=True) if as_array else frame

    def _filled(self, table: Table, resp: Array) -> pd.DataFrame:
        """Return the table with its empty cells filled, given (k, rows) responsibilities."""

        def read(some: Table) -> tuple[Array, ...]:
            return self._design.read(some, Units()).blocks

        slots, seen = self._model.slots[: len(self._design.families)], self._ordinary(table)
        return cells.fill(slots, self._outcome.params, resp, table, seen, read, self.n_jobs)

    def _ordinary(self, table: Table) -> Table:
        """Empty the cells that an extra component explains."""
        return self._aside.emptied(table) if self._aside else table

    def _with_strays(self, values: Array, table: Table, stray: int) -> Array:
        if self._aside:
            values[self._aside.marks(table)] = stray
        return values

    def _in_order(self, task: MixtureTask, outcome: Outcome, sizes: Array) -> tuple[Outcome, Array]:
        """Put the largest component first, unless the user gave an order. Return that too."""
        self._caution(task.model, outcome)
        self.n_components_ = task.size
        if self._has_order:
            return outcome, np.arange(task.size)
        order = np.argsort(-sizes, kind="stable")
        return replace(outcome, params=task.model.reorder(outcome.params, order)), order

    def _check_for_saddle(self, task: Any, outcome: Outcome) -> Outcome:
        """EM never parts equal components, so a user's start may end where there is no maximum."""
        if outcome.status is not Status.CONVERGED or not (pair := task.twins(outcome.params)):
            return outcome
        equal = f"components {pair[0]} and {pair[1]} are equal"
        if outcome.n_runs > 1:
            self._warn(f"The {equal}: no sound fit was found that needs all {task.size}.")
            return outcome
        if (gain := task.gain_from_parting(outcome.params, pair, self._rng())) > max(
            self.tol, 1e-3
        ):
            flaw = (
                f"{equal}, as the start left them. This is no maximum: parting them gains "
                f"{gain:.4g} in log-likelihood"
            )
            return replace(outcome, status=Status.DEGENERATE, flaw=flaw)
        self._warn(f"The {equal}, as the start left them. Parting them gains nothing.")
        return outcome

    def _describe(self, task: MixtureTask) -> dict[str, Any]:
        pairs = zip(self._design.families, task.model.slots, strict=False)
        codes = [slot.part.code for family, slot in pairs if slot.part is not family]
        size = {f"n_{self._hidden}s": task.size}
        return size | ({"covariance": " ".join(codes)} if codes else {})
