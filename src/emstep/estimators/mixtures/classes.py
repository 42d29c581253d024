"""What latent class papers report."""

from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from emstep.arrays import Random
from emstep.engine.problem import Meter
from emstep.engine.run import Settings
from emstep.errors import DataError, warn
from emstep.estimators.common.options import count_starts
from emstep.estimators.common.uncertainty import require_count
from emstep.estimators.mixtures.replicates import Replicates
from emstep.estimators.mixtures.three_step import ThirdStep
from emstep.executors.threads import Workers
from emstep.inference.classes.goodness import GoodnessOfFit, goodness
from emstep.inference.classes.likelihood_ratio import LikelihoodRatioTest, Nested, p_value, p_values
from emstep.inference.classes.questions import Questions
from emstep.inference.classes.residuals import pair_statistics, pairs
from emstep.models.composite import AllParams, Slot
from emstep.models.rows import Rows
from emstep.models.samples import Samples

_MISSED = 0.05  # A gain in log-likelihood that shows that the fit was not at the maximum.


class ClassStatistics(ThirdStep):
    """Statistics of a fitted mixture, on the data of its fit."""

    def relative_entropy(self, data: Any = None, **arguments: Any) -> float:
        """Return 1 − (mean entropy of the posteriors) / log(k): 1 if every class is certain.

        `data` and `arguments` are as for `estimates`.
        """
        return self._classification(self._evidence(data, arguments)).relative_entropy()

    def classification_table(
        self, data: Any = None, *, by: str = "assigned", **arguments: Any
    ) -> pd.DataFrame:
        """Return how surely the units are classified.

        Args:
            data: The data of the fit, which a loaded or unpickled model no longer has.
            by: "assigned" for the mean posteriors of the units that are assigned to each class,
                or "true" for the chances of each assignment in each true class.
            **arguments: With `data`, those arguments of `fit` that were arrays.

        Returns:
            k rows, with a column for each class and the `count` of units.
        """
        return self._classification(self._evidence(data, arguments)).table(by)

    def likelihood_ratio_test(
        self, data: Any = None, *, n_boot: int = 99, **arguments: Any
    ) -> LikelihoodRatioTest:
        """Test this model's k against k + 1, by the parametric bootstrap.

        Args:
            data: The data of the fit, which a loaded or unpickled model no longer has.
            n_boot: The number of data sets to draw from the fit.
            **arguments: With `data`, those arguments of `fit` that were arrays.

        Returns:
            The `statistic`, its `p_value`, and the two `log_likelihoods`.
        """
        require_count(n_boot, 1)
        drawn = self._replicates(data, arguments, "The likelihood-ratio test")
        if self._design.is_unlike or self.fixed:
            raise ValueError("With components or fixed, nothing says what a further component is.")
        settings = Settings(self.tol, self.max_iter, self.accelerate, self.verify)
        k, rng, fit = self._model.k, self._rng(), self._outcome
        with self._workers() as workers:
            (both := self._nested(fit.params, settings, drawn.rows, rng, workers)).explore()
            (null, larger), statistic = both.outcomes(), both.statistic()
        if not null:
            raise DataError(f"Every fit with k = {k} is degenerate, so there is nothing to test.")
        if (gain := null.log_likelihood - fit.log_likelihood) > _MISSED:
            warn(f"The test uses a fit with k = {k} that is {gain:.3g} better than this one.")
        if not larger:
            warn(f"Every fit with k = {k + 1} is degenerate, so the statistic is 0.")
        nested = partial(self._nested, null.params, Nested.rough(settings))
        values = drawn.of(null.params, lambda *own: nested(*own).against(statistic), n_boot, rng)
        lower = self.log_likelihood_ + gain
        likelihoods = lower, lower + statistic / 2
        return LikelihoodRatioTest(k, likelihoods, statistic, p_value(statistic, values), values)

    def goodness_of_fit(
        self, data: Any = None, *, n_boot: int = 0, **arguments: Any
    ) -> GoodnessOfFit:
        """Test a model of categorical items against the table of their answers.

        Args:
            data: The data of the fit, which a loaded or unpickled model no longer has.
            n_boot: The number of data sets to draw for the p-value. With 0 it is chi-squared's.
            **arguments: With `data`, those arguments of `fit` that were arrays.

        Returns:
            `g_squared`, Pearson's `chi_squared`, `df` and the `p_value` of G².
        """
        require_count(n_boot, 0)
        drawn = self._replicates(data, arguments, "G²")
        questions, design = Questions(self._model), self._design
        is_plain = not ({"group", "labels"} & self._arguments.keys() or design.inputs)
        if not is_plain or len(questions.names) < len(design.columns):
            raise ValueError(
                "G² needs one table of independent rows: only Categorical or Bernoulli columns, "
                "and no membership, group or labels. bivariate_residuals() allows those."
            )
        result = goodness(questions, self._outcome.params, drawn.rows)
        if not n_boot:
            return result
        values = drawn.refitted(
            lambda *own: goodness(questions, *own).g_squared, n_boot, self._rng()
        )
        return replace(result, p_value=p_value(result.g_squared, values))

    def bivariate_residuals(
        self, data: Any = None, *, n_boot: int = 0, **arguments: Any
    ) -> pd.DataFrame:
        """Return the association that the classes leave in each pair of categorical items.

        Args:
            data: The data of the fit, which a loaded or unpickled model no longer has.
            n_boot: The number of data sets to draw for p-values. With 0 there are none, since a
                residual is not chi-squared.
            **arguments: With `data`, those arguments of `fit` that were arrays.

        Returns:
            A row for each pair, the worst first: `first`, `second`, `df`, `residual` (Pearson's
                statistic over `df`), and any `p_value`.
        """
        require_count(n_boot, 0)
        drawn = self._replicates(data, arguments, "A bivariate residual")
        table = pairs(questions := Questions(self._model))
        values = pair_statistics(questions, self._outcome.params, drawn.rows)
        table["residual"] = values / table["df"].clip(lower=1)
        if n_boot:
            others = drawn.refitted(partial(pair_statistics, questions), n_boot, self._rng())
            table["p_value"] = p_values(values, others)
        return table.sort_values("residual", ascending=False, kind="stable", ignore_index=True)

    def _replicates(self, data: Any, arguments: dict[str, Any], test: str) -> Replicates:
        if (evidence := self._evidence(data, arguments)).is_survey:
            raise ValueError(
                f"{test} does not hold under survey weights, clusters or strata: it takes the rows "
                "to be independent draws from the model, which those of a survey are not."
            )
        table, units = self._counted(evidence.loaded, **evidence.arguments)
        return Replicates(evidence, self._design, self._ordinary(table), units, bool(self.verbose))

    def _nested(
        self, start: AllParams, settings: Settings, rows: Rows, rng: Random, workers: Workers
    ) -> Nested:
        samples, model = Samples(rows, rng, workers, Meter()), self._model
        tasks = [
            self._task([Slot(slot.part, k) for slot in model.slots], k, samples)
            for k in (model.k, model.k + 1)
        ]
        return Nested(tasks, start, settings, count_starts(self.n_init), rng)
