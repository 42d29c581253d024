"""A saved model, and a file read the way that model needs it."""

import os
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

import emstep
from emstep.cli import reading
from emstep.cli.options import Reading
from emstep.cli.rows import joined
from emstep.data.table import Table
from emstep.estimators.inputs.batchwise import frames_of
from emstep.report.fit import named


@dataclass(frozen=True)
class Rows:
    """A file under the model's own names for its columns, which need not be text."""

    file: reading.Input
    names: list[Hashable]
    notes: list[str]

    def parts(self, as_text: bool, **arguments: Any) -> Iterator[tuple[pa.Table, pd.DataFrame]]:
        """Give the rows as written and as the model takes them, in whole groups or sequences."""
        data, written = self.file.data, self.file.cells(as_text)
        held = next(written)
        for frame in frames_of(data, **arguments) if self.file.is_streamed else [data]:
            tables = [held]
            while sum(map(len, tables)) < len(frame):
                tables.append(next(written))
            held = joined(tables)
            yield held[: len(frame)], frame.set_axis(self.names, axis=1)
            held = held[len(frame) :]

    def whole(self) -> pd.DataFrame:
        frame: pd.DataFrame = self.file.data.gather() if self.file.is_streamed else self.file.data
        return frame.set_axis(self.names, axis=1)


class Saved:
    def __init__(self, path: str, method: str | None = None) -> None:
        self.model = model = emstep.load(os.path.expanduser(path))
        self.kind, self.parts = type(model).__name__, [slot.part for slot in model._model.slots]
        if method and not hasattr(model, method):
            raise ValueError(f"A {self.kind} model cannot {method}. It can predict.")
        self.modelled, self.inputs = named(model._model, "columns"), named(model._model, "inputs")

    def read(self, path: str, given: Reading, roles: dict[str, Any], used: list[Hashable]) -> Rows:
        """Read a file that must have the `used` columns, and any that `roles` names but labels."""
        asked = reading.read_options(given)
        names = {str(name): name for name in (*used, *roles.values())}
        spared = reading.uncoded(roles, self.parts)
        coded = {text: self._codes(name, text in spared) for text, name in names.items()}
        options = replace(
            asked,
            columns=list(names) if self.model._is_named else None,
            missing_in={
                **asked.missing_in,
                **{n: [*asked.for_column(n).missing, *own] for n, own in coded.items() if own},
            },
            known=self._spellings(),
            series=self.kind == "HiddenMarkov",
        )
        file = reading.Input(path, options, roles, self.parts)
        file.require(asked)
        own = [names.get(str(name), name) for name in file.names]
        if not self.model._is_named:  # It was fitted to an array, whose columns go by position.
            own = self.model._align(Table(np.zeros((1, len(own)))), used).names
        taken = set(names.values())
        shown = (name for name, mine in zip(file.names, own, strict=True) if mine in taken)
        return Rows(file, own, file.account(shown))

    def _codes(self, name: Hashable, is_spared: bool) -> list[str]:
        missing = self.model.missing
        codes = missing.get(name) if isinstance(missing, dict) else None if is_spared else missing
        return list(map(str, pd.Series(codes, dtype=object)))

    def _spellings(self) -> dict[str, list[str]]:
        """Return the answers of each column that the model knows as text."""
        known: dict[Any, Any] = {
            self.model._arguments.get("labels"): getattr(self.model, "labels_", None)
        }
        if self.kind == "DawidSkene":
            known = {self.model.rater: self.parts[0].raters, self.model.label: self.parts[0].labels}
        for part in self.parts:
            learnt = part.learnt() if hasattr(part, "learnt") else {}
            if "categories" in learnt:
                known |= zip(part.columns, learnt["categories"], strict=True)
            for factor, levels in learnt.get("levels", {}).items():
                known[factor if factor in part.inputs else factor[2:-1]] = levels  # As in C(site).
        return {
            str(name): values
            for name, values in known.items()
            if values and all(isinstance(value, str) for value in values)
        }
