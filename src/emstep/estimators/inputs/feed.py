"""The data of one fit, whether it is in memory or comes in batches."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from emstep.arrays import Array, Random
from emstep.data.cells import ArrayCells
from emstep.data.sources import Batch, open_source
from emstep.data.sources.base import blamed
from emstep.data.sources.digest import Digest
from emstep.data.table import Table
from emstep.engine.problem import Meter
from emstep.errors import DataError
from emstep.estimators.inputs.batching import Arguments, Batching
from emstep.estimators.inputs.sequences import Timeline
from emstep.estimators.inputs.units import Units
from emstep.executors.batches import Batches
from emstep.executors.threads import Workers
from emstep.models.rows import Rows
from emstep.models.samples import Samples
from emstep.trees import add


class Tally(NamedTuple):
    n: float  # That of BIC.
    n_units: int  # Rows, groups or sequences, without those of no weight.


@dataclass(frozen=True)
class Piece:
    """Rows in whole units: those at `chosen`, or else all, of the data from position `first` on."""

    table: Table
    units: Units
    timeline: Timeline | None = None
    first: int = 0
    chosen: Array | None = None
    origins: tuple[str, ...] = ()  # The files that it came from.

    @staticmethod
    def read(
        table: Table, arguments: dict[str, Any], is_sequential: bool, label_names: Any = None
    ) -> "Piece":
        """Check the arguments, and leave out the rows of no weight."""
        if is_sequential:
            return Piece(table, Units(), Timeline.read(table, **arguments))
        piece = Piece(table, units := Units.read(table, label_names, **arguments))
        is_counted = units.weights is None or units.weights.all()
        return piece if is_counted else piece.select(np.flatnonzero(np.asarray(units.weights)))

    def select(self, rows: Array) -> "Piece":
        chosen = rows if self.chosen is None else self.chosen[rows]
        table, units = self.table.select(rows), self.units.select(rows)
        return replace(self, table=table, units=units, chosen=chosen)

    def positions(self, rows: Array) -> Array:
        """Return where these rows are in the whole data."""
        return np.asarray(self.first + (rows if self.chosen is None else self.chosen[rows]))

    def tally(self) -> Tally:
        if self.timeline:
            return Tally(self.table.n_rows, len(self.timeline.bounds) - 1)
        each = self.units.each(self.table.n_rows)
        return Tally(each.total, each.n_units)


@dataclass(frozen=True)
class Feed:
    """`digest` holds all rows if they are in memory, and else those of a `Digest`."""

    table: Table  # The digest, in the form in which the user gave the data.
    digest: Piece
    n_rows: int
    tally: Tally
    batching: Batching | None = None
    read: Callable[[Batch], Piece | None] | None = None
    columns: list[Hashable] | None = None  # Those that batches need, once that is known.
    shares: Array | None = None  # How much each row of a `Digest` counts in a frequency.

    @staticmethod
    def open(model: Any, X: Any, arguments: dict[str, Any]) -> "Feed":
        if (source := open_source(X)) and source.is_large:
            batching = Batching(source, arguments, model.n_jobs, model._is_sequential)
            if batching.is_worth_it:
                return _in_batches(model, batching)
        table = model._table(source.gather() if source else X)
        piece = Piece.read(table, arguments, model._is_sequential)
        return Feed(table, piece, table.n_rows, piece.tally())

    @property
    def frequencies(self) -> Units:
        """The digest's units, weighted so that their frequencies are those of the whole data."""
        units = self.digest.units
        if self.shares is None:
            return units
        return replace(units, weights=self.shares * (1 if units.weights is None else units.weights))

    def map(self, step: Callable[[Piece], Piece | None]) -> "Feed":
        """Change every piece. A step may leave nothing of a batch, but not of the digest."""
        digest, read = step(self.digest), self.read
        assert digest is not None
        return replace(self, digest=digest, read=read and (lambda b: (p := read(b)) and step(p)))

    def each(self, function: Callable[[Piece], Any]) -> Iterable[Any]:
        """Give the function's results for pieces that make up the whole data."""
        if not (batches := self.batches(function)):
            return [function(self.digest)]
        return batches.each(lambda result, _: result)

    def samples(self, read: Callable[[Piece], Rows], rng: Random, workers: Workers) -> Samples:
        """Return the data as the search takes it, with `read` turning pieces into rows."""
        if batches := self.batches(read):
            size = self.n_rows, len(self.columns or self.table.names), self.tally
            return Samples.drawn_from(batches.kept(), *size, rng, workers)
        return Samples(read(self.digest).without_repeats(), rng, workers, Meter())

    def batches(self, function: Callable[[Piece], Any]) -> Batches | None:
        """Return the function of every piece, or None if the data is in memory."""
        if not self.batching or not (read := self.read):
            return None

        def apply(batch: Batch) -> Any:
            with blamed(*batch.origins):
                return (piece := read(batch)) and function(piece)

        return self.batching.batches(self.columns).map(apply)


def _in_batches(model: Any, batching: Batching) -> Feed:
    """Read everything once, for the digest and the tally."""
    source, is_sequential = batching.source, model._is_sequential
    if not source.n_rows:
        raise DataError("The data has no rows.")
    arguments, missing = batching.arguments, model.missing
    read = partial(_piece, arguments, missing, is_sequential)
    ids = [arguments.columns.get(name) for name in ("group", "sequence", "cluster")]
    digest = Digest(source.n_rows, len(source.names), missing, ids)
    blank = Digest(source.n_rows, len(source.names), missing, ids)

    def survey(batch: Batch, _: Workers) -> Any:
        with blamed(*batch.origins):
            piece = read(batch, ignored=("labels",))
        return piece and (piece.tally(), blank.of(batch, piece.chosen))

    tallies = []
    for own, rows in filter(None, batching.batches().each(survey)):
        tallies.append(own)
        digest.add(*rows)
    if not tallies:
        raise DataError("Every weight is zero.")
    tally, (rows, shares) = reduce(add, tallies), digest.rows()
    frame = rows.frame
    table = Table(frame if source.is_named else ArrayCells(frame.to_numpy(), frame.index), missing)
    piece = Piece.read(table, arguments.columns | rows.arrays, is_sequential)
    scale = 1.0
    if batching.has_survey_weight:
        scale, tally = tally.n_units / tally.n, Tally(float(tally.n_units), tally.n_units)
    is_vetted = not digest.has_huge_numbers
    read = partial(read, label_names=piece.units.label_names, scale=scale, is_vetted=is_vetted)
    return Feed(table, piece, source.n_rows, tally, batching, read, shares=shares)


def _piece(
    arguments: Arguments,
    missing: Any,
    is_sequential: bool,
    batch: Batch,
    ignored: tuple[str, ...] = (),
    label_names: Any = None,
    scale: float = 1.0,
    is_vetted: bool = False,
) -> Piece | None:
    table = Table(batch.cells, missing, is_vetted=is_vetted)
    if (own := arguments.counting(batch, table)) is None:
        return None
    own = {name: value for name, value in own.items() if name not in ignored}
    piece = Piece.read(table, own, is_sequential, label_names)
    piece = replace(piece, first=batch.first, origins=batch.origins)
    if (weights := piece.units.weights) is None:
        return piece
    return replace(piece, units=replace(piece.units, weights=weights * scale))
