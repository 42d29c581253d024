"""Relating classes to covariates and outcomes, corrected for errors of classification.

Step 1 is the fitted mixture, and step 2 assigns its units to classes. Step 3, here, takes the
errors of that assignment into account: by likelihood (ML), or by the weights of Bolck, Croon and
Hagenaars (BCH). Standard errors come from each unit's influence on all three steps.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import chdtrc, fdtrc, stdtrit

from emstep.arrays import Array
from emstep.data.table import Table
from emstep.engine.run import Run, Settings
from emstep.errors import DataError
from emstep.executors.threads import Workers
from emstep.families.base import Family
from emstep.families.categorical import Categorical
from emstep.families.membership import Membership
from emstep.families.proportions import Proportions
from emstep.inference.bootstrap import problem_of
from emstep.inference.classification import Classification
from emstep.inference.information import Information
from emstep.inference.listing import Listing
from emstep.inference.sampling import Survey
from emstep.inference.sandwich import spread, unit_scores
from emstep.inference.summit import Summit
from emstep.models.composite import AllParams, Composite, Prepared, Slot
from emstep.models.mixture import MixtureModel, normalised
from emstep.models.rows import Rows

_NUDGE = 1e-4
_PIECE = 8192
_USE_ML = "BCH's negative weights outweigh the others in some class. Use method='ml'."


@dataclass(frozen=True)
class ThreeStep:
    """`estimates` has the columns of `estimates()`. `tests` asks if the classes are all alike."""

    estimates: pd.DataFrame
    tests: pd.DataFrame

    def __str__(self) -> str:
        tables = self.estimates, self.tests
        return "\n\n".join(own.to_string(index=False, float_format="%.4g") for own in tables)


@dataclass(frozen=True)
class Relation:
    """The estimates of one third step, and how they depend on the data.

    Attributes:
        table: Has `component`, `parameter`, `column`, `estimate` and `note`, and in `test` the
            name of the test that a row enters.
        influence: (units, rows of the table), while the table of errors stays as it is.
        sensitivity: (k, k, rows), the derivatives by the entries of that table.
        intervals: Gives (2, rows) limits for the values and their half-widths.
    """

    table: pd.DataFrame
    influence: Array
    sensitivity: Array
    intervals: Callable[[Array, Array], Array]


class Assignment:
    """Step 2, from the first step's `information` on `rows`."""

    def __init__(
        self,
        information: Information,
        rows: Rows,
        classes: Classification,
        is_modal: bool,
        workers: Workers,
    ) -> None:
        self._information, self._rows, self._workers = information, rows, workers
        self._classes, self._shares = classes, classes.assignments(is_modal)
        self._joint = np.maximum(classes.joint(self._shares), 1e-100)
        self._k = len(self._joint)
        if np.linalg.svd(_errors(self._joint))[1][-1] < 1e-6:
            raise DataError(
                "The assignments cannot tell some class from the others, so they cannot be "
                "corrected. Use fewer classes" + ", or assignment='proportional'." * is_modal
            )
        # Step 3 has a row for each unit and each class to which it is assigned.
        self._owners, self._assigned = np.nonzero(self._shares)
        self._parts = self._shares[self._owners, self._assigned]

    def covariates(self, membership: Membership, table: Table, is_ml: bool) -> Relation:
        part = membership.bind(table)
        block = part.read(table)[self._owners]
        build = partial(self._likelihood if is_ml else self._weighted, part, block)
        start = {"coefficient": np.zeros((self._k, *part.spaces["coefficient"].shape))}
        relation = self._fit(build, [{"p": _errors(self._joint)[:, None]}] * is_ml + [start])
        if not is_ml and (relation.table["note"] == "boundary").any():
            raise DataError(_USE_ML)
        names = relation.table["column"]
        relation.table["test"] = names.where(names != "Intercept")
        return relation

    def outcome_by_ml(self, family: Family, table: Table) -> Relation:
        part = family.bind(table)
        build = partial(self._likelihood, part, part.read(table)[self._owners])
        model, rows = build(self._joint)
        resp = (self._joint / self._joint.sum(0))[:, self._assigned]
        start = model.from_responsibilities(resp, rows, model.neutral(model.emissions.pooled(rows)))
        if start is None:
            raise DataError(f"{family!r} cannot be fitted within the classes.")
        relation = self._fit(build, start)
        kinds = relation.table["parameter"]
        relation.table.loc[kinds == kinds[0], "test"] = ", ".join(map(str, part.columns))
        return relation

    def outcome_by_bch(self, family: Family, table: Table) -> Relation:
        """Return weighted means of a column, or of the marks of its categories."""
        name, is_categorical = family.columns[0], isinstance(family, Categorical)
        if is_categorical:
            part: Any = family.bind(table)
            codes, labels = part.places(part.read(table)), [e.column for e in part.entries()]
            values = np.where(codes >= 0, codes == np.arange(len(labels)), np.nan)
        else:
            values, labels = np.asarray(table.numbers([name]), np.float64), [str(name)]
        errors = _errors(self._joint)
        inverse, counts = np.linalg.inv(errors), self._classes.weights
        bch = self._shares @ inverse * ~np.isnan(values[:, :1])
        if not (sizes := counts @ bch).min() > 0:
            raise DataError(_USE_ML)
        values = np.nan_to_num(values)
        means = (bch.T * counts) @ values / sizes[:, None]
        gaps = (values[:, None] - means) / sizes[:, None]
        by_errors = -np.einsum("acm,sc->ascm", np.tensordot(bch.T * counts, gaps, 1), inverse)
        # Each row of the errors is a row of the joint table over its sum.
        by_errors -= np.einsum("as,ascm->acm", errors, by_errors)[:, None]
        frame = pd.DataFrame({"component": np.repeat(np.arange(self._k), len(labels))})
        return Relation(
            frame.assign(
                parameter="p" if is_categorical else "mean",
                column=labels * self._k,
                estimate=means.ravel(),
                note="",
                test=str(name),
            ),
            (bch[:, :, None] * gaps).reshape(len(bch), -1),
            by_errors.reshape(self._k, self._k, -1) / self._joint.sum(1)[:, None, None],
            lambda values, widths: values + np.array([[-1], [1]]) * widths,
        )

    def conclude(
        self, relations: Sequence[Relation], survey: Survey | None, level: float
    ) -> ThreeStep:
        covariance = spread(self._influences(relations), self._rows, survey)
        df = survey.degrees_of_freedom if survey else None
        table = pd.concat([own.table for own in relations], keys=range(len(relations)))
        errors = pd.Series(np.sqrt(abs(covariance.diagonal())), table.index)
        errors = errors.where(table["note"] == "")
        widths = errors * float(stdtrit(df or 1e15, (1 + level) / 2))
        limits = [
            own.intervals(own.table["estimate"].to_numpy(), np.asarray(widths.loc[at]))
            for at, own in enumerate(relations)
        ]
        lower, upper = np.hstack(limits)
        table = table.assign(std_error=errors, lower=lower, upper=upper).reset_index(drop=True)
        tests = [
            (name, *_wald(own, covariance[own.index][:, own.index], self._k, df))
            for name, own in table.groupby("test", sort=False)
        ]
        shown = ["component", "parameter", "column", "estimate", "std_error", "lower", "upper"]
        return ThreeStep(
            table[[*shown, "note"]],
            pd.DataFrame(tests, columns=["column", "wald", "df", "p_value"]),
        )

    def _likelihood(self, part: Family, block: Array, joint: Array) -> tuple[MixtureModel, Rows]:
        """Return a mixture in which the assigned class is an item whose chances are known."""
        k, item = self._k, Categorical([0]).bind(Table(np.arange(self._k)))
        slots = [Slot(item, k, fixed={"p": _errors(joint)[:, None]}), Slot(part, k)]
        if not isinstance(part, Membership):
            shares = {"weights": joint.sum(1) / joint.sum()}
            slots.append(Slot(Proportions("weights"), k, fixed=shares))
        return MixtureModel(slots, k), self._third_rows(item.read(Table(self._assigned)), block)

    def _weighted(self, part: Membership, block: Array, joint: Array) -> tuple[Composite, Rows]:
        bch = np.linalg.inv(_errors(joint))[self._assigned]
        return _WeightedLogit([Slot(part, self._k)]), self._third_rows(block, bch)

    def _third_rows(self, *blocks: Array) -> Rows:
        return Rows(blocks, self._classes.weights[self._owners] * self._parts)

    def _fit(self, build: Callable[[Array], tuple[Any, Rows]], start: AllParams) -> Relation:
        """Fit the model that `build` makes from the joint table."""
        model, rows = build(self._joint)
        run = Run(problem := problem_of(model, rows, self._workers), start, Settings(max_iter=1000))
        run.advance(Settings.tol)
        if isinstance(model, _WeightedLogit) and (run.is_spent or run.point.objective > 0):
            raise DataError(_USE_ML)
        if flaw := problem.flaw(run.point):
            raise DataError(f"The third step is degenerate: {flaw}. Use method='bch'.")
        summit = Summit.above(problem, run.point.params, run.point.log_likelihood)
        params, own = summit.point.params, int(isinstance(model, MixtureModel))
        listing = Listing(Composite([model.slots[own]]), [params[own]])
        information = Information(summit, lambda params: listing.values([params[own]]))
        to_values = information.inverse @ information.jacobian.T

        def slopes(joint: Array) -> Array:
            model, rows = build(joint)
            point = problem_of(model, rows, self._workers).evaluate(model.project(params, params))
            return summit.slopes(params, point.stats)

        nudges = _NUDGE * self._joint * np.eye(self._k**2).reshape(-1, self._k, self._k)
        changes = np.array([slopes(self._joint + by) - slopes(self._joint - by) for by in nudges])
        sensitivity = (changes @ to_values).reshape(self._k, self._k, -1)
        scores = np.vstack([own @ to_values for own in unit_scores(summit, rows, self._workers)])
        places = self._owners, np.arange(len(scores))
        table = {
            "component": listing.components,
            "parameter": listing.parameters,
            "column": listing.columns,
            "estimate": listing.values([params[own]]),
            "note": information.notes,
        }
        return Relation(
            pd.DataFrame(table),
            csr_array((self._parts, places), (len(self._shares), len(scores))) @ scores,
            sensitivity / (2 * _NUDGE * self._joint[:, :, None]),
            listing.intervals,
        )

    def _influences(self, relations: Sequence[Relation]) -> Iterator[Array]:
        """A unit moves the estimates directly, through the joint table, and through step 1.

        The rule of assignment moves too, but the correction is right for any rule.
        """
        summit, k = self._information.summit, self._k
        sensitivity = np.concatenate([own.sensitivity for own in relations], 2).reshape(k * k, -1)
        here = self._joint_at(summit.point.params)
        changes = [(self._joint_at(there) - here) / share for there, share in summit.ahead]
        by_scores = self._information.inverse @ np.reshape(changes, (-1, k * k)) @ sensitivity
        first = 0
        for scores in unit_scores(summit, self._rows, self._workers):
            units = slice(first, first := first + len(scores))
            counts = self._classes.resp[units, :, None] * self._shares[units, None]
            direct = np.hstack([own.influence[units] for own in relations])
            yield direct + counts.reshape(-1, k * k) @ sensitivity + scores @ by_scores

    def _joint_at(self, params: AllParams) -> Array:
        model = self._information.summit.problem.model
        resp = normalised(model.log_joint(params, self._rows))[0]
        return replace(self._classes, resp=resp.T).joint(self._shares)


class _WeightedLogit(Composite):
    """`Membership` alone. The second block holds each row's weights in the classes, of any sign."""

    def chunks(self, rows: Rows) -> list[Rows]:
        return rows.pieces(_PIECE)

    def e_step(self, params: AllParams | Prepared, rows: Rows) -> tuple[float, list[Any]]:
        part, resp = self.slots[0].part, rows.blocks[1].T * rows.unit_weights()
        table, work = part.evaluate(rows.blocks[0], self.ready(params)[0])
        return float(np.vdot(table, resp)), [part.statistics(work, resp)]

    def delta_h(self, old: Any, new: Any, rows: Rows) -> float:
        return 0.0  # Nothing is hidden.

    def log_densities(self, params: AllParams | Prepared, rows: Rows) -> Array:
        table = self.slots[0].part.evaluate(rows.blocks[0], self.ready(params)[0])[0]
        return np.asarray(np.vecdot(table.T, rows.blocks[1]))


def _errors(joint: Array) -> Array:
    """Return the chance of each assigned class (columns), given the true one."""
    return np.asarray(joint / joint.sum(1, keepdims=True))


def _wald(
    table: pd.DataFrame, covariance: Array, k: int, survey_df: int | None
) -> tuple[float, int, float]:
    """Test that the rows of every class equal those of class 0."""
    contrasts = np.kron(np.eye(k)[1:] - np.eye(k)[0], np.eye(len(table) // k))
    gaps, covariance = (
        contrasts @ table["estimate"].to_numpy(),
        contrasts @ covariance @ contrasts.T,
    )
    sizes = np.sqrt(abs(covariance.diagonal())) + 1e-300
    values, vectors = np.linalg.eigh(covariance / sizes / sizes[:, None])
    kept = values > 1e-7  # Probabilities that add up to 1 leave a direction out.
    df, wald = int(kept.sum()), float(np.sum((gaps / sizes @ vectors[:, kept]) ** 2 / values[kept]))
    if not df or not table["note"].isin(["", "fixed"]).all():
        return np.nan, df, np.nan
    if survey_df is None:
        return wald, df, float(chdtrc(df, wald))
    rest = survey_df - df + 1  # Hotelling's T², for a covariance from few clusters.
    return wald, df, float(fdtrc(df, rest, wald * rest / df / survey_df))
