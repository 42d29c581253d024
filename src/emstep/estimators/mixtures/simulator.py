"""Data sets like that of a fit, drawn from the fitted mixture."""

from dataclasses import replace

import numpy as np
import pandas as pd

from emstep.arrays import Random
from emstep.data.table import Table
from emstep.errors import DataError
from emstep.estimators.columns import cells
from emstep.estimators.columns.design import MixtureDesign
from emstep.estimators.inputs.units import Units
from emstep.models.composite import AllParams
from emstep.models.mixture.model import MixtureModel
from emstep.models.rows import Rows

_MOST_ROWS = 50_000_000


class Simulator:
    """Draws data like the fit's: the same inputs, groups, empty cells and labelled units.

    A unit that counts several times is drawn that many times.
    """

    def __init__(
        self,
        design: MixtureDesign,
        model: MixtureModel,
        table: Table,
        units: Units,
        params: AllParams,
    ) -> None:
        if any(family.event is not None for family in design.families):
            raise ValueError(
                "A bootstrap cannot draw censored times: the model does not say how they are cut."
            )
        self._design, self._params = design, params
        self._units = _each_repeat(units.rows([np.arange(table.n_rows)]))
        rows = self._units.blocks[0]
        self._inputs = {c: table.verbatim().column(c).array[rows] for c in design.inputs}
        # A family may take something of its own cells as given, as a multinomial does their total.
        observed = {c: table.column(c).array[rows] for c in design.columns}
        self._given = Table(observed | self._inputs)
        self._empty = {c: empty for c, own in observed.items() if (empty := pd.isna(own)).any()}
        self._slots = model.slots[:-1]
        if part := design.membership:
            firsts = rows if self._units.bounds is None else rows[self._units.bounds[:-1]]
            self._limits = part.weights(params[-1], part.read(table)[firsts]).cumsum(0)[:-1]
        else:
            self._limits = params[-1]["weights"][:-1, None].cumsum(0)

    def draw(self, rng: Random) -> Rows:
        units = self._units
        components = units.to_rows((self._limits < rng.random(units.n_units)).sum(0))
        frame = cells.draw(self._slots, self._params, components, self._given, rng)
        for name, empty in self._empty.items():
            frame[name] = frame[name].mask(empty)
        if inputs := {name: own for name, own in self._inputs.items() if name not in frame}:
            frame = pd.concat([frame, pd.DataFrame(inputs)], axis=1)
        labels = groups = None
        if units.labels is not None:
            labels = np.where(units.to_rows(units.labels) < 0, -1, components)
        if units.bounds is not None:
            groups = units.to_rows(np.arange(units.n_units))
        return self._design.read(Table(frame), Units(None, labels, groups)).without_repeats()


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
