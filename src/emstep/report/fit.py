"""What an estimator hands over to be shown."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.data.table import Table
from emstep.engine.outcome import Outcome
from emstep.families.base import Family
from emstep.families.part import Params
from emstep.inference.identifiability import Identifiability
from emstep.models.composite import Slot


@dataclass(frozen=True)
class Fit:
    """Everything here outlives the rows."""

    estimator: Any
    model: Any
    outcome: Outcome
    n: float  # That of BIC.
    names: list[Hashable]  # All the columns of the data.
    arguments: dict[str, Hashable | None]  # Of `fit`: a column's name, or None for an array.
    estimates: dict[str, Any] | None
    method: str  # Of the estimates.
    identifiability: Identifiability | None

    @property
    def noun(self) -> str:
        return str(self.estimator._hidden)

    @property
    def is_online(self) -> bool:
        """Whether batches have moved the model since its search, which then says nothing of it."""
        return any(step.kind == "online" for step in self.outcome.steps[-1:])

    @cached_property
    def shares(self) -> Array:
        """Each component's part of the rows."""
        if self.noun == "class":
            return np.asarray(self.outcome.params[-1]["weights"])
        own = self.estimator  # Its `params_` would spell out every covariance matrix.
        return np.asarray(own.occupancy_ if self.noun == "state" else own._weights)

    @cached_property
    def components(self) -> list[str]:
        """Their numbers, with any names that labels gave them."""
        names = getattr(self.estimator, "labels_", None) or []
        return [f"{j}: {names[j]}" if j < len(names) else str(j) for j in range(self.model.k)]

    @property
    def families(self) -> list[tuple[Slot, Params]]:
        """The slots that model columns, each with its parameters as the model holds them."""
        pairs = zip(self.model.slots, self.outcome.params, strict=True)
        return [pair for pair in pairs if isinstance(pair[0].part, Family) and pair[0].part.columns]

    @property
    def columns(self) -> list[Hashable]:
        """The columns that are modelled."""
        return [self.estimator.label] if self.noun == "class" else named(self.model, "columns")

    @property
    def inputs(self) -> list[Hashable]:
        """The columns that are taken as given."""
        own = self.estimator
        return [own.item, own.rater] if self.noun == "class" else named(self.model, "inputs")

    @property
    def unused(self) -> list[Hashable]:
        used = {*self.columns, *self.inputs, *self.arguments.values()}
        return [name for name in self.names if name not in used]


def named(model: Any, role: str) -> list[Hashable]:
    """Return the "columns" or the "inputs" of all parts, each once."""
    return list(dict.fromkeys(n for slot in model.slots for n in getattr(slot.part, role, ())))


@dataclass(frozen=True)
class Data:
    """Rows to draw. Each array has an entry for each row of `table`."""

    table: Table
    weights: Array | None = None
    strays: Array | bool = False
    predict: Any = None  # A function of nothing, as is the next: not every picture needs a pass.
    predict_proba: Any = None
    timeline: Any = None  # Of sequences: their `bounds`, once the rows are put in its `order`.
    notes: Sequence[str] = ()  # What the reader did to a file's contents.

    @cached_property
    def components(self) -> Array:
        return np.asarray(self.predict())

    def values(self, name: Hashable) -> Array:
        """Return a column of numbers, with NaN where it is empty or its row was set aside."""
        return np.where(self.strays, np.nan, self.table.numbers([name])[:, 0].astype(np.float64))
