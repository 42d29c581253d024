"""A response that depends on covariates."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from scipy.special import expit

from emstep.arrays import Array, Random
from emstep.data.table import Table
from emstep.families.cells import (
    check_trials,
    laid_out,
    read_counts,
    read_events,
    read_failures,
    read_trials,
    trials_to_draw,
)
from emstep.families.linear.design import Design
from emstep.families.linear.formula import Term, columns_of, name_of, parse_terms, split_response
from emstep.families.linear.least_squares import LeastSquares
from emstep.families.linear.predicted import Cells, bounded_exp
from emstep.families.part import Params
from emstep.families.spaces import Domain, Space
from emstep.kernels import laws
from emstep.kernels.cells import sum_log_factorials

_UNBOUNDED = {
    "gaussian": "all of its rows, or all in one category, are censored",
    "poisson": "all of its counts, or all in one category, are 0",
    "binomial": "the covariates separate its successes from its failures",
}
_STEP = 100.0  # The spread of a component's log odds over the rows.
_LINKS = {"poisson": "the logarithm of its mean", "binomial": "its log odds"}


class Regression(LeastSquares):
    """A generalised linear model of one column.

    The parameters are `coefficient`, of shape (k, terms), and for a Gaussian response `variance`,
    of shape (k,).

    Args:
        formula: Such as "y ~ x + log(dose) * C(site)".
        family: "gaussian", "poisson" (log link) or "binomial" (logit link).
        trials: For a binomial response, a number or a column. The default is 1.
        shared: Terms of the formula whose coefficients are equal in all components.
        event: For a Gaussian response, a column that is 1 if observed and 0 if right-censored.
        name: The prefix of its keys in `params_`.
    """

    def __init__(
        self,
        formula: str,
        family: str = "gaussian",
        trials: int | str | None = None,
        shared: str | Sequence[str] | None = None,
        event: Hashable | None = None,
        *,
        name: str | None = None,
    ) -> None:
        response, terms = split_response(formula)
        if response is None:
            raise ValueError(f"A regression needs a response, as in 'y ~ x', not {formula!r}.")
        if family not in _UNBOUNDED:
            raise ValueError(f"family must be one of {', '.join(_UNBOUNDED)}, not {family!r}.")
        if trials is not None and family != "binomial":
            raise ValueError(f"trials belongs to family='binomial', not to {family!r}.")
        if event is not None and family != "gaussian":
            raise ValueError(f"event marks censoring in family='gaussian', not in {family!r}.")
        super().__init__([response], name=name)
        self.formula, self.family, self.trials = formula, family, trials
        self.shared, self.event = shared, event
        self.unbounded, self.link_name = _UNBOUNDED[family], _LINKS.get(family, "")
        self.is_continuous, self.holds_counts = family == "gaussian", family != "gaussian"
        self._trials = check_trials(1 if trials is None else trials)
        self._terms: list[Term] = parse_terms(terms)
        self._shared = _shared_terms(shared, self._terms)
        if response in self.inputs:
            raise ValueError(f"The response {response!r} cannot also be used to predict itself.")

    @property
    def law(self) -> int:
        if self.family == "gaussian":
            return laws.NORMAL if self.event is None else laws.CENSORED_NORMAL
        return laws.POISSON if self.family == "poisson" else laws.BINOMIAL

    @property
    def inputs(self) -> list[Hashable]:
        trials = [self.trials] * isinstance(self.trials, str)
        return list(dict.fromkeys([*columns_of(self._terms), *trials, *super().inputs]))

    @property
    def ties_components(self) -> bool:
        return bool(self._shared)

    @property
    def terms(self) -> list[str]:
        """The names of the coefficients, once fitted."""
        return [predictor.name for predictor in self._design.predictors]

    def design_for(self, table: Table, counted: Array) -> Design:
        return Design.of(self._terms, table, counted)

    def declare(self) -> dict[str, Space]:
        shared = np.array([predictor.term in self._shared for predictor in self._design.predictors])
        spaces = {"coefficient": Space(Domain.REAL, shared.shape, shared)}
        return spaces | {"variance": Space(Domain.POSITIVE)} if self.has_scale else spaces

    def describe(self, index: tuple[int, ...]) -> str:
        return self.terms[index[0]] if index else str(self.columns[0])

    def responses(self, table: Table) -> Cells:
        if self.family == "gaussian":
            _, values, seen = laid_out(table.numbers(self.columns))
            return Cells(values, seen, read_events(table, self.event, seen), np.zeros(table.n_rows))
        _, counts, seen = laid_out(read_counts(table, self.columns))
        if self.family == "poisson":
            return Cells(counts, seen, seen, -sum_log_factorials(counts))
        failures, ways = read_failures(table, self.columns, self._trials, counts, seen)
        return Cells(counts, seen, counts + failures, ways)

    def linearised(self, cells: Cells) -> tuple[Array, Array]:
        if self.family == "gaussian":
            return super().linearised(cells)
        counts = cells.response + 0.5
        if self.family == "poisson":
            return np.log(counts), cells.seen * counts
        share = counts / (cells.size + 1)
        return np.log(share / (1 - share)), cells.size * share * (1 - share)

    def hold(self, params: Params, fixed: Params) -> Params:
        coefficients, shared = params["coefficient"], self.spaces["coefficient"].shared
        if "coefficient" in fixed:
            coefficients = self._design.pivoted(coefficients, fixed["coefficient"])
        if self._shared:
            coefficients = np.where(shared, coefficients[0], coefficients)
        return super().hold(params | {"coefficient": coefficients}, fixed)

    def flaw(self, params: Params, stats: Any, fixed: Params) -> str | None:
        """One of several components can pick the rows on which a step gains a little by chance."""
        if self.family != "binomial" or len(params["coefficient"]) == 1:
            return super().flaw(params, stats, fixed)
        marks = np.linalg.norm(self.position(params), axis=1) > _STEP
        if marks.any() and (marks := marks & self.are_unbounded(params, stats, fixed).any(1)).any():
            return (
                f"the chance of success in a component of {stats.counts[marks].min():.3g} trials "
                "steps from 0 to 1, so that its coefficients have no bound"
            )
        return None

    def relaxed(self, params: Params, counts: Array) -> Params | None:
        """A step's likelihood is bounded, so one that wins by far is real."""
        return params if self.family == "binomial" else None

    def sample(self, params: Params, components: Array, given: Any, rng: Random) -> Array:
        """Draw responses, none of them censored."""
        given = given or Table(components)  # With no inputs, only the number of rows matters.
        means = self._means(params, given)[components, np.arange(len(components))]
        if self.family == "gaussian":
            return np.asarray(rng.normal(means, np.sqrt(params["variance"][components]))[:, None])
        if self.family == "poisson":
            return np.asarray(rng.poisson(means)[:, None])
        return np.asarray(rng.binomial(trials_to_draw(given, self._trials), means[:, None]))

    def impute(self, params: Params, rows: Array, resp: Array, table: Table) -> Array:
        means = (resp * self._means(params, table)).sum(0)
        return np.asarray(means * read_trials(table, self._trials))[:, None]

    def _means(self, params: Params, table: Table) -> Array:
        """Return each component's mean for each row, (k, n), or its probability of success."""
        linear = self.prepare(params).coefficients @ self._design.read(table) + self._origin
        if self.family == "gaussian":
            return np.asarray(linear)
        return bounded_exp(linear) if self.family == "poisson" else np.asarray(expit(linear))


def _shared_terms(shared: str | Sequence[str] | None, terms: list[Term]) -> list[Term]:
    known = {frozenset(term): term for term in terms}
    chosen: list[Term] = []
    for text in [shared] if isinstance(shared, str) else shared or []:
        for term in parse_terms("0 + " + split_response(text)[1]):
            key = frozenset(() if name_of(term) == "Intercept" else term)
            if key not in known:
                raise ValueError(
                    f"The shared term {name_of(term)} is not in the formula, whose terms are "
                    f"{', '.join(map(name_of, terms))}."
                )
            chosen.append(known[key])
    return chosen
