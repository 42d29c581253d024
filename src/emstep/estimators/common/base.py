"""What every estimator shares: running the engine, and keeping what it found."""

import math
import os
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from emstep.arrays import Array, Random
from emstep.data.arguments import names_a_column
from emstep.data.table import Table
from emstep.engine.outcome import Outcome
from emstep.engine.run import Settings, Status
from emstep.engine.selection import Selection
from emstep.errors import DataError, FitWarning, warn
from emstep.estimators.common import options
from emstep.estimators.common.conventions import Conventions, MaxIterWarning
from emstep.estimators.common.showing import Showing
from emstep.estimators.common.uncertainty import Uncertainty
from emstep.estimators.common.watching import watched
from emstep.models.composite import AllParams, Composite
from emstep.report.progress import progress_bar
from emstep.trees import tree_map

MAX_PARAMETERS = 50_000_000


class Estimator(options.Options, Showing, Uncertainty, Conventions):
    """A subclass's `fit` turns the data into tasks for the engine, and calls `_solve`."""

    checkpoint: str | os.PathLike[str] | None = None
    fit: Callable[..., Any]
    _hidden: ClassVar[str] = "component"  # What a summary calls a value of the hidden variable.
    notes_: list[str]
    set_aside_: Array = np.empty(0, np.intp)  # For a model that sets no rows aside.

    @property
    def params_(self) -> dict[str, Array]:
        """The parameters by name, each with the components as its first axis."""
        model: Composite = self._fitted()
        return model.export(self._outcome.params)

    @property
    def trace_(self) -> pd.DataFrame:
        """One row for each step of the winning run."""
        self._fitted()
        return self._outcome.trace

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, without any of the data's rows, as JSON that `emstep.load` reads."""
        from emstep.estimators import saving

        saving.save(self, path)

    def bic(self, X: Any, **arguments: Any) -> float:
        """Return -2L + p log(n) on `X`. Lower is better."""
        log_likelihood, n = self._log_likelihood(X, **arguments)
        return float(self.n_parameters_ * math.log(n) - 2 * log_likelihood)

    def aic(self, X: Any, **arguments: Any) -> float:
        """Return -2L + 2p on `X`. Lower is better."""
        return float(2 * self.n_parameters_ - 2 * self._log_likelihood(X, **arguments)[0])

    def score(self, X: Any, y: Any = None, **arguments: Any) -> float:
        """Return the log-likelihood of `X` divided by its n."""
        log_likelihood, n = self._log_likelihood(X, **arguments)
        return log_likelihood / n

    def __getstate__(self) -> dict[str, Any]:
        """Leave the user's rows out of a pickle."""
        return dict(super().__getstate__()) | {"_training": None}

    def __sklearn_is_fitted__(self) -> bool:
        return "_outcome" in vars(self)

    def _log_likelihood(self, X: Any, **arguments: Any) -> tuple[float, float]:
        """Return the total log-likelihood, and the n of BIC."""
        raise NotImplementedError

    def _arrange(self, task: Any, outcome: Outcome) -> Outcome:
        """Put the winning fit's components in their final order, and keep anything else."""
        return outcome

    def _describe(self, task: Any) -> dict[str, Any]:
        """Return the columns that tell a candidate from the others in `selection_`."""
        return {"n_components": task.size}

    def _why_impossible(self, task: Any) -> str:
        return "The data is impossible under every start: some row has likelihood 0."

    def _table(self, X: Any) -> Table:
        return Table(X, self.missing)

    def _fitted(self) -> Any:
        if not self.__sklearn_is_fitted__():
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._model

    def _begin(self, table: Table, X: Any, **arguments: Any) -> None:
        """Forget any earlier fit, and note the new data, which standard errors will need."""
        for name in [n for n in vars(self) if n.endswith("_") or n in ("_model", "_outcome")]:
            delattr(self, name)
        options.check_threads(self.n_jobs)
        table.check_missing()
        self._training: tuple[Any, dict[str, Any]] | None = X, arguments
        # Of the arguments, only the names of columns outlive the data.
        given = {name: value for name, value in arguments.items() if value is not None}
        self._arguments = {name: v if names_a_column(v) else None for name, v in given.items()}
        self._names, self._is_named = table.names, table.is_named
        self.n_features_in_, self.n_rows_, self.notes_ = len(table.names), table.n_rows, []
        if table.is_named and all(isinstance(name, str) for name in table.names):
            self.feature_names_in_ = np.array(table.names, object)

    def _align(self, table: Table, used: Sequence[Hashable]) -> Table:
        """Match new data to the fit's columns: by name if both have names, else by position."""
        if (table.is_named and self._is_named) or table.names == self._names:
            return table
        wanted = set(used)
        for names in self._names, [name for name in self._names if name in wanted]:
            if len(names) == len(table.names):
                return table if names == table.names else table.renamed(names)
        raise DataError(
            f"X has {len(table.names)} features, but {type(self).__name__} is expecting "
            f"{self.n_features_in_} features as input."
        )

    def _with_units(self, names: Sequence[Hashable], arguments: dict[str, Any]) -> dict[str, Any]:
        """Use the fit's column of groups or sequences again, if the data has it."""
        for role in "group", "sequence":
            name = self._arguments.get(role)
            if name is not None and name in names and not {role, "lengths"} & set(arguments):
                return arguments | {role: name}
        return arguments

    def _warn(self, message: str, category: type[Warning] = FitWarning) -> None:
        self.notes_.append(message)
        warn(message, category)

    def _rng(self, random_state: Any = None) -> Random:
        return options.generator(self.random_state if random_state is None else random_state)

    def _progress(self) -> AbstractContextManager[Callable[[float, float], None] | None]:
        return progress_bar() if self.verbose else nullcontext()

    def _solve(
        self,
        tasks: Sequence[Any],
        n: float,
        rng: Random,
        *,
        starts: Sequence[AllParams] = (),
        criterion: str = "bic",
        extra: tuple[float, int] = (0.0, 0),
    ) -> None:
        """Fit one task or choose among several, and keep the result, after Ctrl-C too.

        `n` is that of BIC. `extra` is a log-likelihood and a count of parameters to add to all.
        """
        if (count := max(task.n_parameters for task in tasks)) > MAX_PARAMETERS:
            raise DataError(f"The model has {count:,} parameters; the limit is {MAX_PARAMETERS:,}.")
        settings = Settings(self.tol, self.max_iter, self.accelerate, self.verify)
        selection = Selection(tasks, settings, rng, criterion, n, extra)
        n_starts = options.count_starts(self.n_init)
        try:
            with watched(tasks[0].whole.meter, self._progress(), self.checkpoint):
                if len(tasks) > 1:
                    selection.run(n_starts, self._design_effect)
                else:
                    selection.searches[0].run(starts, n_starts)
        except KeyboardInterrupt:
            self._keep(selection, interrupted=True)
            raise
        if not self._keep(selection, interrupted=False):
            raise DataError(self._why_impossible(tasks[0]))
        # With max_iter=0 a model is only being written down.
        if self.max_iter and (complaint := self._outcome.complaint):
            is_slow = self.status_ is Status.MAX_ITER
            self._warn(complaint, MaxIterWarning if is_slow else FitWarning)

    def _caution(self, model: Composite, outcome: Outcome) -> None:
        """Pass on what the parts have to say of an optimum, before it is reordered."""
        for slot, params, stats in zip(model.slots, outcome.params, outcome.stats, strict=False):
            for sentence in slot.part.cautions(params, stats, slot.fixed):
                self._warn(sentence)

    def _keep(self, selection: Selection, interrupted: bool) -> bool:
        selection.conclude(interrupted)
        if not (ranking := selection.ranking):
            return False
        task, outcome = selection.tasks[ranking[0]], selection.entries[ranking[0]].outcome
        outcome = self._arrange(task, outcome)
        # Sums round by the order in memory, which a loaded model must share.
        params = tree_map(np.ascontiguousarray, outcome.params)
        outcome = replace(outcome, params=params, stats=None)
        self._model, self._outcome = task.model, outcome  # type: ignore[attr-defined]
        self.status_ = outcome.status
        self.log_likelihood_ = outcome.log_likelihood + selection.extra[0]
        self.n_parameters_: int = task.n_parameters + selection.extra[1]
        self._n = selection.n
        self.bic_ = selection.criterion_of(ranking[0], "bic")
        self.n_passes_ = round(task.whole.meter.passes, 6)
        self.selection_: pd.DataFrame | None = None
        if len(selection.tasks) > 1:
            table = selection.rows(self.tol).items()
            rows = [self._describe(selection.tasks[index]) | row for index, row in table]
            self.selection_ = pd.DataFrame(rows)
        return True
