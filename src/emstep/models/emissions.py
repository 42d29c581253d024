"""The families of a model, taken together: from rows to log densities, and back to statistics."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.families.part import Params
from emstep.models.composite import AllParams, Slot
from emstep.models.rows import Rows, widened

_TILE_CELLS = 2**17  # Features and log densities of a tile fit in the second-level cache.
_TILE_EFFORT = 5e5  # Nanoseconds. With briefer tiles, threads wait for the interpreter.
_CHUNK_EFFORT = 3e6  # Nanoseconds: long enough to be worth handing to a thread.
_MAX_CHUNKS = 64


class Emissions:
    """Slots of families over `k` components. Slot i reads block i and entry i of the parameters."""

    def __init__(self, slots: Sequence[Slot], k: int) -> None:
        self.slots, self.k = list(slots), k
        self._parts = [(at, slot.part, slot.components) for at, slot in enumerate(slots)]
        self.are_alike = all(slot.k == k for slot in slots)
        self.row_cost = k + sum(slot.part.width(slot.k) for slot in slots)
        self.row_effort = 2 + k + sum(slot.part.effort(slot.k) for slot in slots)
        self.cached_rows = max(_TILE_CELLS // self.row_cost, 256)
        lasting = int(_TILE_EFFORT / self.row_effort)
        self.tile_size = max(self.cached_rows, min(lasting, 2 * (_TILE_CELLS // self.row_cost)))

    def chunks(self, rows: Rows) -> list[Rows]:
        """Cut rows into the threads' units of work, whatever the number of threads."""
        effort = rows.n_rows * self.row_effort
        if effort <= _CHUNK_EFFORT / 12:
            return [rows]
        count = 2 ** round(np.log2(np.clip(effort / _CHUNK_EFFORT, 2, _MAX_CHUNKS)))
        count = min(count, max(rows.n_rows // 4096, 2))
        return rows.pieces(-(-rows.n_rows // count))

    def evaluate(self, tile: Rows, prepared: Sequence[Any]) -> tuple[Array, list[Any]]:
        """Return the (k, rows) log densities, and each family's work."""
        table: Any = None if self.are_alike else np.zeros((self.k, tile.n_rows))
        works = []
        for at, part, components in self._parts:
            densities, work = part.evaluate(widened(tile.blocks[at]), prepared[at])
            works.append(work)
            if table is None:
                table = densities
            else:
                table[components] += densities
        return table, works

    def works(self, tile: Rows, prepared: Sequence[Any]) -> list[Any]:
        """Return each family's work alone."""
        return [part.work(widened(tile.blocks[at]), prepared[at]) for at, part, _ in self._parts]

    def statistics(self, works: Sequence[Any], resp: Array) -> list[Any]:
        """Return each family's sums, for (k, rows) responsibilities times weights."""
        return [part.statistics(works[at], resp[own]) for at, part, own in self._parts]

    def relaxed(self, params: AllParams, stats: Sequence[Any]) -> AllParams | None:
        """Rid the families of their flaws. The last of `stats` is the components' counts."""
        relaxed = list(params)
        for at, slot in enumerate(self.slots):
            if slot.part.flaw(params[at], stats[at], slot.fixed):
                if not (own := slot.part.relaxed(params[at], stats[-1][slot.components])):
                    return None
                relaxed[at] = own
        return relaxed if stats[-1].min() >= 1 else None

    def summarize(self, sums: Sequence[Any], prepared: Sequence[Any]) -> list[Any]:
        return [part.summarize(sums[at], prepared[at]) for at, part, _ in self._parts]

    def hidden_divergence(self, old: Sequence[Any], new: Sequence[Any], resp: Array) -> float:
        """Return what the families' own hidden variables take off ΔH, given both passes' work."""
        total = 0.0
        for at, part, components in self._parts:
            if np.any(divergences := part.hidden_divergence(old[at], new[at])):
                total += float((resp[components] * divergences).sum())
        return total

    def pooled(self, rows: Rows) -> AllParams:
        """Return each family's rough parameters for one component over all the rows."""
        weights = rows.to_rows(rows.unit_weights())
        return [part.initial(widened(rows.blocks[at]), weights) for at, part, _ in self._parts]

    def repeated(self, pooled: AllParams) -> AllParams:
        return [repeat(own, slot.k) for slot, own in zip(self.slots, pooled, strict=True)]

    def coordinates(self, rows: Rows) -> Array:
        """Return the units as points, (dimensions, units), for starts to look for clusters in."""
        pairs = zip(self.slots, rows.blocks, strict=True)
        points = np.vstack([slot.part.coordinates(widened(block)).T for slot, block in pairs])
        return np.ascontiguousarray(rows.to_units(points) / rows.to_units(np.ones(rows.n_rows)))


def repeat(params: Params, k: int) -> Params:
    return {key: value.repeat(k, 0) for key, value in params.items()}
