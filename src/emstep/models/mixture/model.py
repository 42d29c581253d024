"""The finite mixture: each unit comes from one hidden component."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.executors.threads import Workers
from emstep.families.proportions import Proportions
from emstep.kernels.softmax import NO_WEIGHTS, softmax
from emstep.models.composite import AllParams, Composite, Prepared, Slot
from emstep.models.emissions import Emissions
from emstep.models.rows import Rows
from emstep.trees import add

_NEWTON_ROUNDS = 4
_NO_SCORES = np.empty(0)


class MixtureModel(Composite):
    """Slots of families, and last a slot of weights unless a family stands in for them.

    The last entry of its statistics is each component's expected count.
    """

    def __init__(self, slots: Sequence[Slot], k: int) -> None:
        super().__init__(slots)
        self.k = k
        self.has_weights = isinstance(slots[-1].part, Proportions)
        self.emissions = Emissions(slots[:-1] if self.has_weights else slots, k)

    def resized(self, k: int) -> "MixtureModel":
        """Return the model with k like components, free of fixed values and priors."""
        return MixtureModel([Slot(slot.part, k) for slot in self.slots], k)

    def chunks(self, rows: Rows) -> list[Rows]:
        return self.emissions.chunks(rows)

    def e_step(self, params: AllParams | Prepared, rows: Rows) -> tuple[float, list[Any]]:
        prepared = self.ready(params)
        log_weights, counts = self._log_weights(prepared), np.zeros(self.k)
        log_likelihood, sums = 0.0, None
        for tile in rows.pieces(self.emissions.tile_size):
            table, works = self._log_densities(prepared, tile)
            log_likelihood += _normalise(table, log_weights, tile, counts)
            more = self.emissions.statistics(works, tile.to_rows(table))
            sums = more if sums is None else add(sums, more)
        return log_likelihood, [*self.emissions.summarize(sums or [], prepared), counts]

    def delta_h(self, old: AllParams | Prepared, new: AllParams | Prepared, rows: Rows) -> float:
        """Measure ΔH from the two posteriors: it is minus their Kullback-Leibler divergence."""
        old, new, divergence = self.ready(old), self.ready(new), 0.0
        old_weights, new_weights = self._log_weights(old), self._log_weights(new)
        counts, unwanted = np.zeros((2, self.k))
        for tile in rows.pieces(self.emissions.tile_size):
            resp, old_works = self._log_densities(old, tile)
            after, new_works = self._log_densities(new, tile)
            with np.errstate(invalid="ignore"):
                log_ratio = resp - after
            divergence -= _normalise(resp, old_weights, tile, counts)
            divergence += _normalise(after, new_weights, tile, unwanted)
            if not np.isfinite(expected := np.vdot(resp, log_ratio)):
                expected = np.vdot(resp, np.where(resp > 0, log_ratio, 0))
            divergence += expected
            divergence += self.emissions.hidden_divergence(old_works, new_works, tile.to_rows(resp))
        used = counts > 0
        return -float(divergence + counts[used] @ (old_weights[used] - new_weights[used]))

    def scales(self, params: AllParams) -> AllParams:
        """A component of few rows has larger errors."""
        scales = super().scales(params)
        if self.has_weights:
            factors = (params[-1]["weights"] + 1e-3 / self.k) ** -0.5
            for slot, own in zip(self.emissions.slots, scales, strict=False):
                for key, size in own.items():
                    own[key] = (size.T * factors[slot.components]).T
        return scales

    def flaw(self, params: AllParams, stats: Sequence[Any]) -> str | None:
        # Of unlike components, one with no rows is a finding, such as no excess of zeros.
        may_be_empty = self.slots[-1].fixed or not self.emissions.are_alike
        if not may_be_empty and stats[-1].min() <= 1e-9 * stats[-1].sum() / self.k:
            return "a component has no rows"
        return super().flaw(params, stats)

    def relaxed(self, params: AllParams, stats: Sequence[Any]) -> AllParams | None:
        return self.emissions.relaxed(params, stats)

    def posterior(
        self,
        params: AllParams,
        rows: Rows,
        workers: Workers,
        keep: Callable[[slice, Array, Array], None],
    ) -> None:
        """Call `keep(units, responsibilities, log-likelihoods)` for each tile, on any thread."""
        prepared = self.ready(params)
        log_weights = self._log_weights(prepared)

        def visit(job: tuple[int, Rows]) -> None:
            first, chunk = job
            for tile in chunk.pieces(self.emissions.tile_size):
                table, scores = self._log_densities(prepared, tile)[0], np.empty(tile.n_units)
                softmax(table, log_weights, NO_WEIGHTS, scores, np.zeros(self.k))
                keep(slice(first, first + len(scores)), table, scores)
                first += len(scores)

        chunks = self.chunks(rows)
        firsts = accumulate((chunk.n_units for chunk in chunks), initial=0)
        workers.map(visit, list(zip(firsts, chunks, strict=False)))

    def log_joint(self, params: AllParams, rows: Rows) -> Array:
        """Return log(weight * density) as a whole (k, units) table. It is meant for samples."""
        prepared, whole, first = self.ready(params), np.empty((self.k, rows.n_units)), 0
        for tile in rows.pieces(self.emissions.tile_size):
            own = whole[:, first : (first := first + tile.n_units)]
            np.add(
                self._log_densities(prepared, tile)[0], self._log_weights(prepared)[:, None], own
            )
        return whole

    def neutral(self, pooled: AllParams) -> AllParams:
        """Return the parameters under which every component is the pooled one."""
        weights = [{"weights": np.full(self.k, 1 / self.k)}] * self.has_weights
        return self.emissions.repeated(pooled) + weights

    def from_responsibilities(
        self, resp: Array, rows: Rows, neutral: AllParams
    ) -> AllParams | None:
        """Return a start in which the components fit the units that `resp` gives them."""
        if rows.labels is not None:
            resp = np.where(rows.labels < 0, resp, np.arange(self.k)[:, None] == rows.labels)
        resp = rows.to_rows(resp if rows.weights is None else resp * rows.weights)
        emissions, is_held = self.emissions, any(slot.fixed for slot in self.slots)
        params = self.project(neutral, neutral) if is_held else neutral
        counts = rows.to_units(resp).sum(1) + 1e-3 * rows.total / rows.n_units
        for _ in range(_NEWTON_ROUNDS if self.may_overshoot else 1):
            if params is None or (prepared := self.prepare(params)) is None:
                return None
            sums, first = None, 0
            for tile in rows.pieces(emissions.tile_size):
                own = np.ascontiguousarray(resp[:, first : first + tile.n_rows])
                more = emissions.statistics(emissions.works(tile, prepared), own)
                sums, first = more if sums is None else add(sums, more), first + tile.n_rows
            stats = zip(emissions.slots, emissions.summarize(sums or [], prepared), strict=True)
            params = self.m_step([*(slot.part.temper(s) for slot, s in stats), counts], params)
        return params

    def _log_weights(self, prepared: Prepared) -> Any:
        return prepared[-1] if self.has_weights else np.zeros(self.k)

    def _log_densities(self, prepared: Prepared, tile: Rows) -> tuple[Array, list[Any]]:
        table, works = self.emissions.evaluate(tile, prepared)
        table = tile.to_units(table)
        if tile.labels is not None:
            table[(tile.labels >= 0) & (np.arange(self.k)[:, None] != tile.labels)] = -np.inf
        return table, works


def _normalise(table: Array, log_weights: Array, tile: Rows, counts: Array) -> float:
    """Turn log densities into weighted responsibilities in place. Return the log-likelihood."""
    weights = NO_WEIGHTS if tile.weights is None else tile.weights
    return softmax(table, log_weights, weights, _NO_SCORES, counts)


def normalised(log_joint: Array) -> tuple[Array, Array]:
    """Return the responsibilities and each unit's log-likelihood."""
    k, n = log_joint.shape
    resp, scores = np.array(log_joint, order="C"), np.empty(n)
    softmax(resp, np.zeros(k), NO_WEIGHTS, scores, np.zeros(k))
    return resp, scores
