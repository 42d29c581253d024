"""A fitted model's methods on data that comes in batches."""

import copy
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from emstep.data.sources import Batch, Source, open_source
from emstep.data.sources.base import blamed
from emstep.data.table import Table
from emstep.errors import DataError
from emstep.estimators.inputs.batching import Batching
from emstep.estimators.inputs.feed import Piece
from emstep.executors.threads import Workers

Method = TypeVar("Method", bound=Callable[..., Any])
Apply = Callable[[Batch, dict[str, Any]], Any]  # The method, on a batch with its arguments.


def frames_of(source: Source, **arguments: Hashable) -> Iterator[pd.DataFrame]:
    """Give a source's rows in order, in frames that hold whole groups or sequences.

    `group` or `sequence` names their column; `sequence=None` means one sequence of all rows.
    """
    batching = Batching(source, arguments, None, "sequence" in arguments)
    return batching.batches().each(lambda batch, _: batch.frame)


def joined_over_batches(dtype: Any, *, by_component: bool = False) -> Callable[[Method], Method]:
    """Let a method that returns an array take a source. On Dask the array is then lazy."""

    def join(model: Any, batching: Batching, batches: Any, apply: Apply) -> Any:
        arguments = batching.arguments

        def one(batch: Batch) -> Any:
            # Weights change no row's result, and one batch's may all be zero.
            own = {key: value for key, value in arguments.of(batch).items() if "weight" not in key}
            return apply(batch, own)

        if not batching.source.is_on_cluster:
            return np.concatenate(list(batches.each(lambda batch, _: one(batch))))
        sizes = cast(Any, batching.source).sizes
        if batching.plan is not None:
            sizes = [sum(rows.stop - rows.start for _, rows in own) for own in batching.plan]
        if dtype is float and not by_component and batching.unit == "group":
            sizes = [np.nan] * len(sizes)  # A score is of a whole group.
        return batches.map(one).as_array(sizes, (model.n_components_,) * by_component, dtype)

    return lambda method: _over_batches(method, join)


def added_over_batches(method: Method) -> Method:
    """Let a method that returns the log-likelihood and its n take a source."""

    def add(model: Any, batching: Batching, batches: Any, apply: Apply) -> tuple[float, float]:
        arguments, missing, is_survey = (
            batching.arguments,
            model.missing,
            batching.has_survey_weight,
        )

        def sums(batch: Batch, _: Workers) -> Any:
            with blamed(*batch.origins):
                if (own := arguments.counting(batch, table := Table(batch.cells, missing))) is None:
                    return 0.0, 0.0, 0
                n_units = is_survey and Piece.read(table, own, False).tally().n_units
            return *apply(batch, own), n_units

        log_likelihood, n, n_units = batches.total(sums) or (0.0, 0.0, 0)
        if not n:
            raise DataError("The data has no rows, or none with any weight.")
        return (log_likelihood * n_units / n, n_units) if is_survey else (log_likelihood, n)

    return _over_batches(method, add)


def _over_batches(method: Method, combine: Callable[[Any, Batching, Any, Apply], Any]) -> Method:
    name = method.__name__

    @functools.wraps(method)
    def wrapped(self: Any, X: Any, **arguments: Any) -> Any:
        self._fitted()
        if not (source := open_source(X)) or not source.is_large:
            return method(self, source.gather() if source else X, **arguments)
        is_by_name, names = source.is_named and self._is_named, _names(self, source)
        keeps_names = is_by_name or names == source.names
        arguments = self._with_units(names, arguments)
        batching = Batching(source, arguments, self.n_jobs, self._is_sequential)
        unset = {key: None for key, value in arguments.items() if value is None}
        batches = batching.batches(self._used if is_by_name else None)
        model = copy.copy(self)  # A later fit must not change a lazy result.
        model.n_jobs = 1  # The batches are shared out already.

        def apply(batch: Batch, own: dict[str, Any]) -> Any:
            cells = batch.cells if keeps_names else batch.frame.set_axis(names, axis=1)
            with blamed(*batch.origins):
                return getattr(model, name)(cells, **unset | own)

        return combine(model, batching, batches, apply)

    return cast(Method, wrapped)


def _names(model: Any, source: Source) -> list[Hashable]:
    """Return what the model calls the source's columns."""
    row = np.zeros((1, len(source.names)))
    table = Table(pd.DataFrame(row, columns=source.names) if source.is_named else row)
    return list(model._align(table, model._used).names)
