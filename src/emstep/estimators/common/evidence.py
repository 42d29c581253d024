"""The data of a fit, found again and made ready for inference."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.data.sources import Batch, Source, open_source
from emstep.data.sources.base import blamed
from emstep.data.table import Table
from emstep.engine.outcome import Outcome
from emstep.errors import DataError
from emstep.estimators.inputs.batching import Batching
from emstep.estimators.inputs.units import Units, named_columns
from emstep.executors.batches import Batches
from emstep.executors.threads import Workers
from emstep.inference.sample import Portion, Sample
from emstep.inference.survey import Survey
from emstep.models.rows import Rows

SURVEY_ARGUMENTS = frozenset({"survey_weight", "cluster", "strata"})
_MOST_CELLS_TO_LOAD = 250_000_000


@dataclass(frozen=True)
class Reader:
    """How a fitted estimator reads data. It holds no rows, so it can go to where they are.

    Attributes:
        observations: Takes what `fit` takes, and returns the units that have any weight.
        columns: Those that it needs of a table with names, or None for all.
        can_stream: Whether a unit's rows lie together, so that batches can be read in turn.
    """

    observations: Callable[..., Rows]
    columns: list[Hashable] | None
    can_stream: bool
    is_sequential: bool
    missing: Any
    n_jobs: int | None

    def portion(self, X: Any, arguments: dict[str, Any], clusters: Array | None) -> Portion:
        """`clusters` has an entry for each row of `X`."""
        rows = self.observations(X, **arguments)
        if clusters is None:
            return Portion(rows.without_repeats())
        each = Units.read(Table(X, self.missing), **arguments | {"labels": None}).rows([clusters])
        clusters = each.blocks[0] if each.bounds is None else each.blocks[0][each.bounds[:-1]]
        return Portion(rows, clusters[each.unit_weights() > 0])


@dataclass(frozen=True)
class Evidence:
    """A fit, with the `X` and the `arguments` that it was given."""

    model: Any
    outcome: Outcome
    reader: Reader
    X: Any
    arguments: dict[str, Any]

    @property
    def is_survey(self) -> bool:
        return not SURVEY_ARGUMENTS.isdisjoint(self.arguments)

    def sample(self, workers: Workers, *, by_design: bool = False, whole: bool = False) -> Sample:
        """Return the units, with a large source in batches unless they are wanted `whole`.

        `by_design` keeps a survey's units apart, each with its cluster. If not, repeats are merged.
        """
        survey, clusters = self._survey if by_design and self.is_survey else (None, None)
        if self._source and not whole:
            return Sample(self.model, self._batches(self._source, clusters), workers, survey)
        portion = self.reader.portion(self.loaded, self.arguments, clusters)
        return Sample(self.model, portion, workers, survey)

    def unit_by_unit(self, workers: Workers) -> Sample:
        """Return every unit that has a weight, in the data's order."""
        if self.is_survey:
            return self.sample(workers, by_design=True, whole=True)
        rows = self.reader.observations(self.loaded, **self.arguments)
        return Sample(self.model, Portion(rows), workers)

    @cached_property
    def loaded(self) -> Any:
        """The data, for a method that needs all its rows at once."""
        if (source := self._source) and source.n_rows * len(source.names) > _MOST_CELLS_TO_LOAD:
            raise DataError(
                f"This needs all rows in memory, and loads at most {_MOST_CELLS_TO_LOAD:,} cells; "
                f"the data has {source.n_rows:,} rows of {len(source.names):,} columns. If there "
                "is room, read it into a table and pass that."
            )
        return source.gather() if source else self.X

    @cached_property
    def _source(self) -> Source | None:
        """The data, if it is large."""
        source = open_source(self.X) if self.reader.can_stream else None
        return source if source and source.is_large else None

    @cached_property
    def _design(self) -> tuple[Units, int]:
        """The survey's columns, and the number of rows. Even a large source gives these whole."""
        design = {name: self.arguments.get(name) for name in (*sorted(SURVEY_ARGUMENTS), "group")}
        if source := self._source:
            columns = named_columns(*design.values()) or source.names[:1]
            table = Table(source.only(columns).gather())
        else:
            table = Table(self.X, self.reader.missing)
        return Units.read(table, **design), table.n_rows

    @cached_property
    def _survey(self) -> tuple[Survey, Array]:
        units, n_rows = self._design
        clusters = units.groups if units.clusters is None else units.clusters
        return Survey.of(
            np.arange(n_rows) if clusters is None else clusters,
            np.zeros(n_rows, np.intp) if units.strata is None else units.strata,
            is_clustered=units.clusters is not None,
        )

    def _batches(self, source: Source, clusters: Array | None) -> Batches:
        given = {name: own for name, own in self.arguments.items() if name not in SURVEY_ARGUMENTS}
        if "survey_weight" in self.arguments:
            given["sample_weight"] = self._design[0].weights  # Only the whole data can scale them.
        reader, is_named = self.reader, source.is_named
        given["cluster"] = clusters
        batching = Batching(source, given, reader.n_jobs, reader.is_sequential)
        arguments = batching.arguments

        def read(batch: Batch) -> Portion | None:
            with blamed(*batch.origins):
                own = arguments.counting(batch, Table(batch.frame, reader.missing))
                X = batch.frame if is_named else batch.frame.to_numpy()
                return None if own is None else reader.portion(X, own, batch.arrays.get("cluster"))

        return batching.batches(reader.columns if is_named else None).map(read).kept()
