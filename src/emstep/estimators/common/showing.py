"""A fit as text, pictures and a page."""

import copy
import math
import os
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from emstep.data.arguments import names_a_column
from emstep.data.output import write_atomically
from emstep.data.table import Table
from emstep.errors import DataError, warn
from emstep.report.description import REPORT_ROWS, SUMMARY_ROWS, describe
from emstep.report.document import Summary
from emstep.report.fit import Data, Fit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CELLS_TO_LOAD = 50_000_000


class Showing:
    """Matplotlib and Jinja2 are imported only when a picture or HTML is asked for."""

    def summary(self: Any) -> Summary:
        """Describe the fit in words and aligned tables, as text that a notebook shows as HTML."""
        return Summary.of(describe(self._shown(), SUMMARY_ROWS))

    def plot(
        self: Any,
        data: Any = None,
        kind: str = "auto",
        *,
        columns: Sequence[Hashable] | str | None = None,
        **arguments: Any,
    ) -> "Figure":
        """Return a Matplotlib figure. Call its `savefig` or `show`, or leave it to a notebook.

        Args:
            data: The rows to draw. The default is those of the fit, or none for a loaded model.
            kind: "auto" for the picture that suits the model, or "density", "ellipses",
                "profiles", "regression", "membership", "states", "transitions", "confusion",
                "loadings", "criterion" or "ascent".
            columns: The columns to draw, or for "confusion" the raters.
            **arguments: With `data`, the further arguments of `fit`. Those that named a column
                carry over, if `data` has it.
        """
        from emstep.report.plots import draw

        fit = self._shown(with_errors=kind == "profiles")
        if data is None and arguments:
            raise ValueError(f"{next(iter(arguments))} describes data, but no data was given.")
        rows = self._own_rows() if data is None else self._rows_to_draw(data, arguments)
        return draw(fit, rows, kind, columns)

    def report(
        self: Any,
        path: str | os.PathLike[str],
        data: Any = None,
        *,
        title: str | None = None,
        **arguments: Any,
    ) -> None:
        """Write the summary and every picture that suits the model as one HTML file.

        Args:
            path: The file. It is written atomically, and never over the data.
            data: The data of the fit, which a loaded or unpickled model no longer has.
            title: The page's heading. By default it names the model.
            **arguments: With `data`, those arguments of `fit` that were arrays.
        """
        from emstep.report.page import page
        from emstep.report.plots import gallery

        self._fitted()
        inputs, own = [data, self._training and self._training[0]], self
        if data is not None or arguments:
            own = copy.copy(self)
            evidence = self._evidence(data, arguments)
            own._training = evidence.X, evidence.arguments
        rows = own._own_rows() if own is self else own._same_rows(*own._training)
        fit = own._shown()
        html = page(describe(fit, REPORT_ROWS, rows), gallery(fit, rows), title)
        write_atomically(path, html.encode(), never=inputs)

    @property
    def _repr_html_(self: Any) -> Any:
        """scikit-learn makes this a property, which is absent where diagrams are switched off."""
        if self.__sklearn_is_fitted__():
            return lambda: self.summary()._repr_html_()
        return super()._repr_html_  # type: ignore[misc]

    def _repr_mimebundle_(self: Any, **options: Any) -> Any:
        if self.__sklearn_is_fitted__():
            return {"text/plain": repr(self), "text/html": self._repr_html_()}
        return super()._repr_mimebundle_(**options)  # type: ignore[misc]

    def _shown(self: Any, with_errors: bool = True) -> Fit:
        model = self._fitted()
        if with_errors:
            self._identifiability_if_cheap()
        key, estimates = [("none", None), *vars(self).get("_estimates_", {}).items()][-1]
        errors = estimates, key.split()[0], vars(self).get("_identifiability_")
        return Fit(self, model, self._outcome, self._n, self._names, self._arguments, *errors)

    def _own_rows(self: Any) -> Data | None:
        """Return the rows of the fit, unless they have gone or changed, or are too many to load."""
        if not self._training:
            return None
        is_loaded = isinstance(self._training[0], (np.ndarray, pd.DataFrame))
        if not is_loaded and self.n_rows_ * len(self._names) > _MOST_CELLS_TO_LOAD:
            return None
        try:
            rows: Data = self._same_rows(*self._training)
        except (OSError, ValueError) as error:
            warn(f"No rows are shown. {error}")
            return None
        return rows

    def _same_rows(self: Any, X: Any, arguments: dict[str, Any]) -> Data:
        X, arguments = _in_memory(X), {name: arguments[name] for name in self._arguments}
        found = self._log_likelihood(X, **arguments)[0]
        if not math.isclose(found, self.log_likelihood_, rel_tol=1e-6, abs_tol=1e-6):
            raise DataError("The data is not that of the fit, or it has changed since.")
        rows: Data = self._rows_to_draw(X, arguments)
        notes = getattr(X, "attrs", {}).get("notes")
        return replace(rows, notes=notes) if isinstance(notes, list) else rows

    def _rows_to_draw(self: Any, X: Any, arguments: dict[str, Any]) -> Data:
        X = _in_memory(X)
        if self._hidden not in ("component", "state"):
            return Data(self._table(X))
        names = Table(X).names
        arguments = {
            key: name for key, name in self._arguments.items() if name in names
        } | arguments
        table, units = self._read(X, **arguments)
        weights = getattr(units, "weights", None)
        if weights is not None and not weights.all():  # Such rows may hold what the fit never saw.
            kept = weights > 0
            arguments = {
                key: value if value is None or names_a_column(value) else np.asarray(value)[kept]
                for key, value in arguments.items()
            }
            rows: Data = self._rows_to_draw(table.select(kept).to_frame(), arguments)
            return rows
        return Data(
            table,
            weights,
            self._aside.marks(table) if self._aside else False,
            lambda: self.predict(X, **arguments),
            lambda: self.predict_proba(X, **arguments),
            units if self._is_sequential else None,
        )


def _in_memory(X: Any) -> Any:
    """Read or convert the data once, for all the passes that follow."""
    if isinstance(X, (np.ndarray, pd.DataFrame)):
        return X
    frame = (table := Table(X)).to_frame()
    frame.attrs = table.column(table.names[0]).attrs  # Those of the reader.
    return frame if table.is_named else frame.to_numpy()
