"""The parameters of a factor model, and their M-step."""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from emstep.arrays import Array
from emstep.families.normal.held import best_mean
from emstep.families.part import Entry, Params, Part
from emstep.families.spaces import Domain, Space
from emstep.kernels.profile import climb
from emstep.models.factors import steps
from emstep.models.factors.data import Spread
from emstep.models.factors.law import Law
from emstep.models.factors.rotation import count_free_turns, towards

FEW, _MOST_FOR_NEWTON = 40, 300  # Columns. Between these, only weak factors repay its cost.


class Factors(Part):
    """`mean`, (1, d), `loadings`, (1, d, q), and `uniqueness`, (1, d) or if isotropic (1, 1).

    Q is the likelihood of a `Spread`, with the factors integrated out. Were they hidden variables
    of Q, a uniqueness could only crawl towards 0. The `textbook` step does treat them so.
    """

    def __init__(
        self,
        columns: Sequence[Hashable],
        n_factors: int,
        mean: Array,
        variances: Array,
        *,
        isotropic: bool,
        textbook: bool,
    ) -> None:
        """`mean` and `variances` are the training data's. They set the units."""
        self.columns, self.n_factors = list(columns), n_factors
        self.isotropic, self.textbook = isotropic, textbook
        self.moments = mean, variances
        self.varies = variances > (1e-14 * mean) ** 2
        self.spread = np.where(self.varies, np.sqrt(variances), np.where(mean, abs(mean), 1) / 10)
        self.floor = steps.ZERO * self.spread**2
        if isotropic:
            self.floor[:] = self.floor[self.varies].min()

    def declare(self) -> dict[str, Space]:
        d = len(self.columns)
        return {
            "mean": Space(Domain.REAL, (d,)),
            "loadings": Space(Domain.REAL, (d, self.n_factors)),
            "uniqueness": Space(Domain.NON_NEGATIVE, (1 if self.isotropic else d,)),
        }

    def describe(self, index: tuple[int, ...]) -> str:
        return ", ".join([str(self.columns[index[0]]), *(f"factor {f}" for f in index[1:])])

    def entries(self) -> list[Entry]:
        entries = super().entries()
        return [*entries[:-1], entries[-1]._replace(column="")] if self.isotropic else entries

    def prepare(self, params: Params) -> Law:
        uniqueness = np.maximum(params["uniqueness"][0], self.floor)
        return Law.of(params["mean"][0], params["loadings"][0], uniqueness)

    def pack(self, mean: Array, loadings: Array, uniqueness: Array) -> Params:
        """Return parameters, given a uniqueness for each column or one for all."""
        uniqueness = uniqueness.mean(keepdims=True) if self.isotropic else uniqueness
        uniqueness = np.where(uniqueness > 1.001 * self.floor[: len(uniqueness)], uniqueness, 0.0)
        return {"mean": mean[None], "loadings": loadings[None], "uniqueness": uniqueness[None]}

    def q(self, params: Params, stats: Spread) -> float:
        return self.prepare(params).log_likelihood(stats)

    def gradient(self, params: Params, stats: Spread) -> Params:
        law = self.prepare(params)
        pulls = law.solve(stats.root_about(law.mean))
        variances = (np.square(pulls).sum(1) - law.own_shares / law.uniqueness) / 2
        slopes = {
            "mean": law.solve((stats.mean - law.mean)[:, None])[:, 0],
            "loadings": pulls @ (pulls.T @ law.loadings) - law.solve(law.loadings),
            "uniqueness": variances.sum(keepdims=True) if self.isotropic else variances,
        }
        return {key: stats.count * slope[None] for key, slope in slopes.items()}

    def m_step(self, stats: Spread, params: Params) -> Params:
        return self.constrained_m_step(stats, params, {})

    def constrained_m_step(self, stats: Spread, params: Params, fixed: Params) -> Params:
        law, mean = self.prepare(params), stats.mean
        if "mean" in fixed:
            mean = best_mean(mean[None], law.covariance[None], fixed["mean"])[0]
        root, uniqueness = stats.root_about(mean), law.uniqueness
        pattern = fixed["loadings"][0] if holds(fixed, "loadings") else None
        if self.textbook:
            return self.hold(self.pack(mean, *steps.regression_step(law, root, pattern)), fixed)
        floor = self.floor
        if "uniqueness" in fixed:
            floor = np.where(np.isnan(fixed["uniqueness"][0]), floor, np.nan)
        if pattern is not None:
            if not self.isotropic:
                uniqueness = steps.better_uniqueness(law, root, floor)
            params = self.hold(self.pack(mean, law.loadings, uniqueness), fixed)
            return steps.quasi_newton_steps(self, self.gradient, stats, params, fixed)
        if self.isotropic and not holds(fixed, "uniqueness"):
            loadings, uniqueness = steps.better_components(root, law.loadings, floor[0])
        elif len(root) > _MOST_FOR_NEWTON or (len(root) > FEW and law.is_firm):
            uniqueness = steps.better_uniqueness(law, root, floor)
            loadings = steps.better_loadings(root, law.loadings, uniqueness)
        else:
            loadings, uniqueness = climb(root, uniqueness, floor, self.n_factors)
        # Acceleration needs the loadings to keep their orientation from step to step.
        loadings = towards(loadings, law.loadings, self.spread)
        return self.hold(self.pack(mean, loadings, uniqueness), fixed)

    def project(self, params: Params, anchor: Params, fixed: Params) -> Params | None:
        """A uniqueness leaves 0 only by an M-step."""
        uniqueness = np.where(anchor["uniqueness"] > 0, params["uniqueness"], 0.0)
        return super().project(params | {"uniqueness": uniqueness}, anchor, fixed)

    def scales(self, params: Params) -> Params:
        spread = self.spread[None]
        return {
            "mean": spread,
            "loadings": np.broadcast_to(spread[:, :, None], params["loadings"].shape),
            "uniqueness": params["uniqueness"] + self.floor[0] if self.isotropic else spread**2,
        }

    def n_parameters(self, k: int, fixed: Params) -> int:
        return super().n_parameters(k, fixed) - self.n_redundant(k, fixed)

    def n_redundant(self, k: int, fixed: Params) -> int:
        """Count the rotations of the loadings that leave the fixed ones as they are."""
        if self.n_factors == 1 or not holds(fixed, "loadings"):
            return math.comb(self.n_factors, 2)
        return count_free_turns(fixed["loadings"][0] / self.spread[:, None])

    def prior_statistics(self, centre: Params, rows: float) -> Spread:
        law = self.prepare(centre)
        return Spread(rows, law.mean, np.hstack([law.loadings, np.diag(law.noise[:, 0])]))

    def flaw(self, params: Params, stats: Spread, fixed: Params) -> str | None:
        if params["uniqueness"].all():
            return None
        law = self.prepare(params)
        exact = (law.uniqueness <= self.floor) & (law.own_shares > 1e-3) & self.varies
        if not exact.any():
            return None
        names = [repr(self.columns[a]) for a in np.flatnonzero(exact)]
        shown = ", ".join(names[:10]) + ", ..." * (len(names) > 10)
        return (
            f"the columns {shown} are linear functions of one another, so the likelihood has no "
            "upper bound. Drop one, use fewer factors, or give a prior"
        )

    def cautions(self, params: Params, stats: Spread, fixed: Params) -> list[str]:
        if self.isotropic:
            return []
        notes = [
            f"Column {self.columns[a]!r} is constant. It has no say in the factors, and shifts the "
            "log-likelihood by a constant."
            for a in np.flatnonzero(~self.varies)
        ]
        is_zero = (params["uniqueness"] == 0) & np.isnan(fixed.get("uniqueness", np.nan))
        names = [repr(self.columns[a]) for a in np.flatnonzero(is_zero & self.varies)]
        if names and not self.flaw(params, stats, fixed):
            notes.append(
                f"The uniqueness of column{'s' * (len(names) > 1)} {', '.join(names)} is zero "
                "(a Heywood case): the likelihood is highest where the factors leave no noise "
                "there. Too many factors or too few rows often cause this."
            )
        d = len(self.columns)
        if not fixed and self.n_factors > (most := int(d + (1 - (8 * d + 1) ** 0.5) / 2)):
            notes.append(
                f"n_factors = {self.n_factors} is more than {d} columns can identify, which is "
                f"{most}: other loadings and uniquenesses fit just as well."
            )
        return notes

    def rounding(self, params: Params, stats: Spread) -> float:
        """A covariance has an error of its own, and so has a mean that dwarfs the spread."""
        law = self.prepare(params)
        precisions = (abs(law.own_shares) + 1e-6) / law.uniqueness
        error = 1e-15 * abs(law.mean)
        errors = 1e-14 * stats.variances + error * (error + np.sqrt(stats.variances))
        return float(stats.count * precisions @ errors)


def holds(fixed: Params, key: str) -> bool:
    return key in fixed and not np.isnan(fixed[key]).all()
