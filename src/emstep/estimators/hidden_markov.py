"""`HiddenMarkov`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from emstep.arrays import Array
from emstep.data.kinds import like
from emstep.data.table import Table
from emstep.estimators.inputs.batchwise import added_over_batches, joined_over_batches
from emstep.estimators.inputs.sequences import Timeline, bounds_from
from emstep.estimators.inputs.units import Units
from emstep.estimators.markov_fit import MarkovFit, refuse_lengths
from emstep.executors.threads import workers_for
from emstep.families.base import Family
from emstep.kernels.paths import walk
from emstep.models.markov.states import States
from emstep.models.rows import Rows


@dataclass(eq=False, repr=False)
class HiddenMarkov(MarkovFit):
    """A hidden Markov model over the columns of a table, fitted to the best optimum found.

    Every method that takes data takes `sequence` or `lengths` as `fit` does, and returns rows in
    the table's order. Options and attributes that are not listed here are those of
    [`Mixture`][emstep.Mixture].

    Args:
        n_states: A number, or a range to choose from by `criterion`.
        families: Distributions that are independent given the state. By default they are chosen
            from the columns' types.
        start: Starting values under the keys of `params_`. It means one run, with no search.
        fixed: Values to hold, under the same keys. NaN leaves an entry free, and a zero in
            "initial" or "transition" rules those paths out.
        prior: Imagined rows, as a number or a dict by part: "initial", "transition" or a family.

    Attributes:
        params_ (dict): "initial", (k,); "transition", (k, k), whose row i holds the chances of
            going from state i to each state; and the families' parameters, state first.
        n_states_ (int): The number of states, k.
        n_sequences_ (int): The number of sequences in the training data.
        occupancy_ (ndarray): The expected share of the steps in each state, (k,).
    """

    n_states: int | Iterable[int] = 1
    families: Family | Sequence[Family] | None = None

    def fit_predict(self, X: Any, y: Any = None, **arguments: Any) -> Array:
        """Fit the model, and return the likeliest path of states through the same rows."""
        return self.fit(X, y, **arguments).predict(X, **arguments)

    def score(self, X: Any, y: Any = None, **arguments: Any) -> float:
        """Return the log-likelihood of `X`, divided by its number of rows."""
        refuse_lengths(X, y)
        return super().score(X, **arguments)

    @joined_over_batches(int)
    def predict(self, X: Any, **arguments: Any) -> Array:
        """Return the likeliest path of states, by Viterbi's algorithm. A stray row gets -1."""
        table, timeline = self._read(X, **arguments)
        return self._with_strays(self._states(table, timeline, States.path), table, -1)

    @joined_over_batches(float, by_component=True)
    def predict_proba(self, X: Any, **arguments: Any) -> Array:
        """Return the (rows, k) probabilities of the states, given the whole of each sequence."""
        table, timeline = self._read(X, **arguments)
        return self._with_strays(self._states(table, timeline, States.smoothed), table, 0)

    @joined_over_batches(float, by_component=True)
    def filter_proba(self, X: Any, **arguments: Any) -> Array:
        """Return the (rows, k) probabilities of the states, given the rows up to each one."""
        table, timeline = self._read(X, **arguments)
        return self._with_strays(self._states(table, timeline, States.filtered), table, 0)

    @joined_over_batches(float)
    def score_samples(self, X: Any, **arguments: Any) -> Array:
        """Return each row's log density, given the earlier rows of its sequence. They add to L."""
        table, timeline = self._read(X, **arguments)
        scores = self._states(table, timeline, States.scores)
        return scores + self._aside.log_likelihoods(table) if self._aside else scores

    def forecast(self, X: Any, steps: int = 1, **arguments: Any) -> pd.DataFrame:
        """Return a row for each sequence and each of the `steps` after its end.

        Returns:
            The probabilities "state 0", "state 1", ..., and unless the model needs covariates, each
                column's mean or likeliest category.
        """
        if not (isinstance(steps, Integral) and steps >= 1):
            raise ValueError(f"steps must be a whole number from 1, not {steps!r}.")
        table, timeline = self._read(X, **arguments)
        ends = timeline.bounds[1:] - 1
        filtered = self._states(table, timeline, States.filtered)
        odds = [filtered[ends if timeline.order is None else timeline.order[ends]]]
        for _ in range(steps):
            odds.append(odds[-1] @ self._outcome.params[-1]["transition"])
        resp = np.stack(odds[1:], 1).reshape(-1, self.n_states_)
        frame = pd.DataFrame(resp).add_prefix("state ")
        if not self._design.inputs:
            names = [name for name in self._names if name in self._design.columns]
            empty = Table(pd.DataFrame(np.nan, frame.index, names))
            frame = pd.concat([frame, self._filled(empty, resp.T)], axis=1)
        levels = [
            range(len(ends)) if timeline.names is None else timeline.names,
            range(1, steps + 1),
        ]
        return frame.set_axis(pd.MultiIndex.from_product(levels, names=["sequence", "step"]))

    def impute(self, X: Any, **arguments: Any) -> Any:
        """Return a copy of `X` with its empty cells filled, given the rest of their sequences."""
        table, timeline = self._read(X, **arguments)
        return like(X, self._filled(table, self._states(table, timeline, States.smoothed).T))

    def sample(
        self,
        n_samples: int | None = None,
        X: Any = None,
        *,
        lengths: Any = None,
        random_state: Any = None,
    ) -> tuple[Any, Array]:
        """Return random rows and their states.

        Args:
            n_samples: How many rows to draw; by default as many as `lengths` or `X` has, or one.
            X: The covariates or trials, for a model that has them.
            lengths: The numbers of rows in consecutive sequences. By default there is one.
            random_state: A seed or a NumPy generator. By default it is the model's, so that each
                call gives the same rows.
        """
        (given, n), rng = self._covariates(n_samples, X), self._rng(random_state)
        is_open = lengths is not None and n_samples is None and X is None
        bounds, params = bounds_from(lengths, None if is_open else n), self._outcome.params
        cumulative = np.vstack([params[-1]["transition"], params[-2]["initial"]]).cumsum(1)
        states = walk(cumulative, bounds, rng.random(bounds[-1]))
        return self._drawn(states, given, rng, as_array=not self._is_named), states

    @added_over_batches
    def _log_likelihood(self, X: Any, **arguments: Any) -> tuple[float, float]:
        scores = self.score_samples(X, **arguments)
        return float(scores.sum()), len(scores)

    def _observations(self, X: Any, **arguments: Any) -> Rows:
        return self._rows(*self._read(X, **arguments))

    def _read(self, X: Any, **arguments: Any) -> tuple[Table, Timeline]:
        self._fitted()
        table = self._align(Table(X, self.missing), self._used)
        for name in arguments.keys() - {"sequence", "lengths"}:
            raise TypeError(f"There is no argument {name!r}, only sequence and lengths.")
        return table, Timeline.read(table, **self._with_units(table.names, arguments))

    def _rows(self, table: Table, timeline: Timeline) -> Rows:
        return timeline.gather(self._design.read(self._ordinary(table), Units()))

    def _states(self, table: Table, timeline: Timeline, method: Callable[[States], Array]) -> Array:
        """Return the method's result in the table's order. Only a score can be impossible."""
        with workers_for(table.n_rows, self.n_jobs) as workers:
            states = States(self._model, self._outcome.params, self._rows(table, timeline), workers)
            found = method(states)
        if method is not States.scores:
            reason = "and no path of states can explain that row"
            table.refuse(timeline.scatter(states.impossible), self._design.columns[:1], reason)
        return timeline.scatter(found)
