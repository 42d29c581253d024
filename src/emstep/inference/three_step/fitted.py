"""The third steps that EM fits. They have a row for each unit and each class that it is given."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy

from emstep.arrays import Array
from emstep.data.table import Table
from emstep.engine.run import Run, Settings
from emstep.errors import DataError
from emstep.executors.threads import Workers
from emstep.families.base import Family
from emstep.families.categorical import Categorical
from emstep.families.membership import Membership
from emstep.families.proportions import Proportions
from emstep.inference.differences import unit_scores
from emstep.inference.information import BOUNDARY, Information
from emstep.inference.listing import Listing
from emstep.inference.local.summit import Summit
from emstep.inference.sample import problem_of
from emstep.inference.three_step.assignment import USE_ML, Assignment, error_rates
from emstep.inference.three_step.relation import Relation
from emstep.models.composite import AllParams, Composite, Prepared, Slot
from emstep.models.mixture.model import MixtureModel
from emstep.models.rows import Rows

_NUDGE = 1e-6
_PIECE = 8192

Build = Callable[[Array], tuple[Any, Rows]]  # A model and its rows, given the joint table.


class FittedStep:
    def __init__(self, step: Assignment, workers: Workers) -> None:
        self._joint, self._k, self._workers = step.joint, step.k, workers
        self._owners, self._assigned = np.nonzero(step.shares)
        parts = step.shares[self._owners, self._assigned]
        self._weights = step.weights[self._owners] * parts
        places = self._owners, np.arange(len(parts))
        self._to_units = scipy.sparse.csr_array((parts, places), (len(step.shares), len(parts)))

    def covariates(self, membership: Membership, table: Table, is_ml: bool) -> Relation:
        part = membership.bind(table)
        block = part.read(table)[self._owners]
        start = [{"coefficient": np.zeros((self._k, *part.spaces["coefficient"].shape))}]
        if is_ml:
            known = {"p": error_rates(self._joint)[:, None]}
            relation = self._fit(self._likelihood(part, block), [known, *start])
        else:
            relation = self._fit(partial(self._weighted, part, block), start)
            if (relation.table["note"] == BOUNDARY).any():
                raise DataError(USE_ML)
        names = relation.table["column"]
        relation.table["test"] = [None if name == "Intercept" else name for name in names]
        return relation

    def outcome(self, family: Family, table: Table) -> Relation:
        part = family.bind(table)
        build = self._likelihood(part, part.read(table)[self._owners])
        model, rows = build(self._joint)
        resp = (self._joint / self._joint.sum(0))[:, self._assigned]
        start = model.from_responsibilities(resp, rows, model.neutral(model.emissions.pooled(rows)))
        if start is None:
            raise DataError(f"{family!r} cannot be fitted within the classes.")
        relation = self._fit(build, start)
        kinds, name = relation.table["parameter"], ", ".join(map(str, part.columns))
        relation.table["test"] = [name if kind == kinds[0] else None for kind in kinds]
        return relation

    def _likelihood(self, part: Family, block: Array) -> Build:
        """A mixture in which the assigned class is an item whose chances are known."""
        k, item = self._k, Categorical([0]).bind(Table(np.arange(self._k)))
        rows = Rows((item.read(Table(self._assigned)), block), self._weights)

        def build(joint: Array) -> tuple[MixtureModel, Rows]:
            slots = [Slot(item, k, fixed={"p": error_rates(joint)[:, None]}), Slot(part, k)]
            if part.columns:  # An outcome. Covariates stand in for the weights.
                shares = {"weights": joint.sum(1) / joint.sum()}
                slots.append(Slot(Proportions("weights"), k, fixed=shares))
            return MixtureModel(slots, k), rows

        return build

    def _weighted(self, part: Membership, block: Array, joint: Array) -> tuple[Composite, Rows]:
        bch = np.linalg.inv(error_rates(joint))[self._assigned]
        return _WeightedLogit([Slot(part, self._k)]), Rows((block, bch), self._weights)

    def _fit(self, build: Build, start: AllParams) -> Relation:
        model, rows = build(self._joint)
        summit, own = self._climb(model, rows, start), int(isinstance(model, MixtureModel))
        listing = Listing(Composite([model.slots[own]]), [summit.point.params[own]])
        information = Information(summit, lambda params: listing.values([params[own]]))
        to_values = information.inverse @ information.jacobian.T
        scores = unit_scores(model, summit.ahead, rows, self._workers)
        table = {
            "component": listing.components,
            "parameter": listing.parameters,
            "column": listing.columns,
            "estimate": listing.values([summit.point.params[own]]),
            "note": information.notes,
            "domain": listing.domains,
            "origin": listing.origins,
            "seen": information.seen_shares,
        }
        return Relation(
            table,
            self._to_units @ np.vstack([piece @ to_values for piece in scores]),
            self._slopes_by_joint(build, summit) @ to_values,
        )

    def _climb(self, model: Any, rows: Rows, start: AllParams) -> Summit:
        problem = problem_of(model, rows.without_repeats(), self._workers)
        run = Run(problem, start, Settings(max_iter=1000))
        run.advance(Settings.tol)
        if isinstance(model, _WeightedLogit) and (run.is_spent or run.point.objective > 0):
            raise DataError(USE_ML)
        if flaw := problem.flaw(run.point):
            raise DataError(f"The third step is degenerate: {flaw}. Use method='bch'.")
        return Summit.above(problem, run.point.params, run.point.log_likelihood)

    def _slopes_by_joint(self, build: Build, summit: Summit) -> Array:
        """Return (k, k, p), the derivatives of the score by the entries of the joint table."""
        params, k = summit.point.params, self._k

        def slopes(joint: Array) -> Array:
            model, rows = build(joint)
            point = problem_of(model, rows, self._workers).evaluate(model.project(params, params))
            return summit.ahead.slopes(point.stats)

        nudges, here = _NUDGE * self._joint * np.eye(k * k).reshape(-1, k, k), slopes(self._joint)
        changes = [slopes(self._joint + by) - here for by in nudges]
        return np.asarray(np.reshape(changes, (k, k, -1)) / (_NUDGE * self._joint[:, :, None]))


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
