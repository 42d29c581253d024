"""The data of a fit, found again and made ready for inference."""

import copy
from functools import cached_property
from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.data.sources import Batch, Source, open_source
from emstep.data.sources.base import blamed
from emstep.data.table import Table
from emstep.errors import DataError
from emstep.estimators.inputs.batching import Batching
from emstep.estimators.inputs.units import Units, named_columns
from emstep.executors.batches import Batches
from emstep.executors.threads import Workers
from emstep.inference.classes.classification import Classification
from emstep.inference.sample import Portion, Sample
from emstep.inference.survey import Survey
from emstep.models.raters.model import RaterModel

_DESIGN = ("survey_weight", "cluster", "strata")
_MOST_CELLS_TO_LOAD = 250_000_000


class Evidence:
    """`X` and `arguments` are those of the estimator's `fit`: what is given, or what it kept."""

    def __init__(self, estimator: Any, data: Any, arguments: dict[str, Any]) -> None:
        self.model = estimator._fitted()
        if data is None and not estimator._training:
            raise ValueError(
                "A loaded or unpickled model holds none of its rows. Pass the data of the fit."
            )
        X, kept = estimator._training or (None, estimator._arguments)
        arguments = {name: kept[name] for name in estimator._arguments} | arguments
        given = {name: value for name, value in arguments.items() if value is not None}
        for name in sorted(given.keys() ^ estimator._arguments.keys()):
            advice = "was not given it" if name in given else "was given it as an array: pass that"
            raise ValueError(f"The argument {name} must be as in the fit, which {advice}.")
        self._estimator, self.X, self.arguments = estimator, X if data is None else data, given

    def sample(self, workers: Workers, *, by_design: bool = False, whole: bool = False) -> Sample:
        """Return the units, with a large source in batches unless they are wanted `whole`.

        `by_design` keeps a survey's units apart, each with its cluster. If not, repeats are merged.
        """
        has_design = by_design and is_survey(self._estimator)
        survey, clusters = self._survey if has_design else (None, None)
        if self._source and not whole:
            return Sample(self.model, self._batches(self._source, clusters), workers, survey)
        portion = _portion(self._estimator, self.loaded, self.arguments, clusters)
        return Sample(self.model, portion, workers, survey)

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
    def counted(self) -> tuple[Table, Units]:
        """A mixture's rows that have any weight."""
        counted: tuple[Table, Units] = self._estimator._counted(self.loaded, **self.arguments)
        return counted

    def unit_by_unit(self, workers: Workers) -> Sample:
        """Return every unit that has a weight, in the order of `classification`."""
        if is_survey(self._estimator):
            return self.sample(workers, by_design=True, whole=True)
        rows = self._estimator._observations(self.loaded, **self.arguments)
        return Sample(self.model, Portion(rows), workers)

    def classification(self) -> Classification:
        """A stray row is in no class, and does not count."""
        (table, units), aside = self.counted, self._estimator._aside
        each = units.rows([~aside.marks(table) if aside else np.ones(table.n_rows, bool)])
        resp = self._estimator._probabilities(table, units)
        return Classification(resp, each.unit_weights(), each.to_units(each.blocks[0]) > 0)

    @cached_property
    def _source(self) -> Source | None:
        """The data, if it is large. An item's ratings may lie anywhere, so they come whole."""
        source = None if isinstance(self.model, RaterModel) else open_source(self.X)
        return source if source and source.is_large else None

    @cached_property
    def _design(self) -> tuple[Units, int]:
        """The survey's columns, and the number of rows. Even a large source gives these whole."""
        design = {name: self.arguments.get(name) for name in (*_DESIGN, "group")}
        if source := self._source:
            columns = named_columns(*design.values()) or source.names[:1]
            table = Table(source.only(columns).gather())
        else:
            table = self._estimator._table(self.X)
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
        estimator = copy.copy(self._estimator)  # It holds no rows, and so can travel.
        given = {name: value for name, value in self.arguments.items() if name not in _DESIGN}
        if "survey_weight" in self.arguments:
            given["sample_weight"] = self._design[0].weights  # Only the whole data can scale them.
        given["cluster"], is_named = clusters, source.is_named
        batching = Batching(source, given, estimator.n_jobs, estimator._is_sequential)
        arguments = batching.arguments

        def read(batch: Batch) -> Portion | None:
            with blamed(*batch.origins):
                if (
                    own := arguments.counting(batch, Table(batch.frame, estimator.missing))
                ) is None:
                    return None
                X = batch.frame if is_named else batch.frame.to_numpy()
                return _portion(estimator, X, own, batch.arrays.get("cluster"))

        columns = estimator._used if is_named and estimator._is_named else None
        return batching.batches(columns).map(read).kept()


def is_survey(estimator: Any) -> bool:
    return any(name in estimator._arguments for name in _DESIGN)


def _portion(estimator: Any, X: Any, arguments: dict[str, Any], clusters: Array | None) -> Portion:
    """`clusters` has an entry for each row of `X`."""
    rows = estimator._observations(X, **arguments)
    if clusters is None:
        return Portion(rows.without_repeats())
    each = estimator._read(X, **arguments)[1].rows([clusters])
    clusters = each.blocks[0] if each.bounds is None else each.blocks[0][each.bounds[:-1]]
    return Portion(rows, clusters[each.unit_weights() > 0])
