"""The hidden Markov model: each step of a sequence comes from one state of a hidden chain."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from emstep.arrays import Array
from emstep.executors.threads import Workers
from emstep.kernels.markov import extend_paths, trace_back
from emstep.models.composite import AllParams, Composite, Prepared, Slot
from emstep.models.emissions import Emissions
from emstep.models.markov.chain import Chain, Chances, Filter, Tile, bounds_of, stretches
from emstep.models.mixture import normalised
from emstep.models.rows import Rows
from emstep.trees import add

_TILE_CELLS = 3 * 2**15
_TAIL = 256


class Smoothed(NamedTuple):
    """A tile's posterior. `resp`, (k, steps), and the counts are times the sequences' weights."""

    tile: Tile
    seen: Filter
    works: list[Any]
    resp: Array
    initial: Array
    transitions: Array


class Share(NamedTuple):
    """Part `number` of `parts` of the work on one long sequence."""

    rows: Rows
    number: int
    parts: int


class MarkovModel(Composite):
    """Slots of families, then of "initial" and "transition". A unit of its rows is a sequence.

    The last entry of its statistics is each state's expected count. With `midway` the sequences
    are windows cut from longer ones, which open in any state and say nothing about "initial".
    """

    def __init__(self, slots: Sequence[Slot], k: int, midway: bool = False) -> None:
        super().__init__(slots)
        self.k, self.midway = k, midway
        self.emissions = Emissions(slots[:-2], k)

    @staticmethod
    def of(families: Sequence[Any], k: int, midway: bool = False) -> "MarkovModel":
        """Return the model with no fixed values and no priors."""
        parts = [*families, Chances("initial"), Chances("transition", (k,))]
        return MarkovModel([Slot(part, k) for part in parts], k, midway)

    def neutral(self, pooled: AllParams) -> AllParams:
        """Return the parameters under which every state is the pooled one."""
        even = np.full((self.k, self.k), 1 / self.k)
        return [*self.emissions.repeated(pooled), {"initial": even[0].copy()}, {"transition": even}]

    def allowed(self) -> list[Array]:
        """Return the initial and transition probabilities with the fixed ones, and 1 where free."""
        shapes = {"initial": (self.k,), "transition": (self.k, self.k)}
        return [
            np.nan_to_num(slot.fixed.get(key, np.ones(shape)), nan=1.0)
            for slot, (key, shape) in zip(self.slots[-2:], shapes.items(), strict=True)
        ]

    def chunks(self, rows: Rows) -> list[Rows]:
        return self.emissions.chunks(rows)

    def shares(self, rows: Rows) -> list[Rows | Share]:
        """Cut as `chunks` does, and a long sequence into parts too, for `e_step` and `delta_h`."""
        jobs: list[Rows | Share] = []
        may_forget = self.allowed()[1].all()
        for chunk in self.chunks(rows):
            n_tiles = chunk.n_rows // self._tile_size * (chunk.n_units == 1 and may_forget)
            parts = 4 if n_tiles >= 64 else 2 if n_tiles >= 8 else 1
            jobs += (
                [Share(chunk, number, parts) for number in range(parts)] if parts > 1 else [chunk]
            )
        return jobs

    def e_step(self, params: AllParams | Prepared, rows: Rows | Share) -> tuple[float, list[Any]]:
        prepared = self.ready(params)
        total: list[Any] = []
        for tile, seen, works, resp, initial, transitions in self.smooth(prepared, rows):
            more = [
                seen.log_likelihood(tile),
                self.emissions.statistics(works, resp),
                initial,
                transitions,
                resp.sum(1),
            ]
            total = add(total, more) if total else more
        log_likelihood, sums, *counts = total
        return log_likelihood, [*self.emissions.summarize(sums, prepared), *counts]

    def delta_h(
        self, old: AllParams | Prepared, new: AllParams | Prepared, rows: Rows | Share
    ) -> float:
        """Measure ΔH: it is minus the Kullback-Leibler divergence of the posteriors over paths.

        Read backwards, each posterior is a Markov chain, so the divergence is that of the last
        states plus, at every step, that of the state given the next one.
        """
        if isinstance(rows, Share):
            return 0.0 if rows.number else self.delta_h(old, new, rows.rows)
        old, new, k, divergence = self.ready(old), self.ready(new), self.k, 0.0
        chains = self._chain(old, keep_logs=True), self._chain(new, keep_logs=True)
        for tiles in self._stretches(rows):
            later = np.zeros((k, 1))
            sweeps = self._smooth(old, chains[0], tiles), self._rewind(new, chains[1], tiles)
            for own, (tile, _, new_works, new_seen) in zip(*sweeps, strict=True):
                logs = own.seen.logs.T, new_seen.logs.T
                ends = tile.bounds[1 : None if tile is tiles[-1] else -1] - 1
                following, later = np.hstack([own.resp[:, 1:], later]), own.resp[:, :1]
                following[:, ends] = 0
                last = _divergences(logs[0][:, ends], logs[1][:, ends])
                divergence += last @ tile.weights[: len(ends)]
                for j in range(k):
                    ways = (chain.log_into[j, :, None] for chain in chains)
                    given = _divergences(*map(np.add, logs, ways))
                    divergence += np.where(following[j] > 0, given, 0) @ following[j]
                divergence += self.emissions.hidden_divergence(own.works, new_works, own.resp)
        return -float(divergence)

    def flaw(self, params: AllParams, stats: Sequence[Any]) -> str | None:
        if stats[-1].min() <= 1e-9 * stats[-1].mean() and not any(s.fixed for s in self.slots):
            return "a state is never visited"
        return super().flaw(params, stats)

    def smooth(self, params: AllParams | Prepared, rows: Rows | Share) -> Iterator[Smoothed]:
        """Give the posterior tile by tile, in no set order."""
        chain = self._chain(prepared := self.ready(params))
        whole, number, parts = rows if isinstance(rows, Share) else (rows, 0, 1)
        for tiles in self._stretches(whole):
            own = range(len(tiles) * number // parts, len(tiles) * (number + 1) // parts)
            yield from self._smooth(prepared, chain, tiles, own)

    def posterior(
        self,
        params: AllParams,
        rows: Rows,
        workers: Workers,
        keep: Callable[[slice, Smoothed], None],
    ) -> None:
        """Call `keep(steps, posterior)` for each tile, on any thread."""
        prepared = self.ready(params)

        def visit(job: tuple[int, Rows]) -> None:
            for own in self.smooth(prepared, job[1]):
                first = job[0] + own.tile.first
                keep(slice(first, first + own.tile.rows.n_rows), own)

        chunks = self.chunks(rows)
        firsts = accumulate((chunk.n_rows for chunk in chunks), initial=0)
        workers.map(visit, list(zip(firsts, chunks, strict=False)))

    def best_paths(self, params: AllParams, rows: Rows, workers: Workers) -> tuple[Array, Array]:
        """Return each sequence's likeliest path, and a mark on the steps that no path reaches."""
        chain = self._chain(prepared := self.ready(params))

        def decode(chunk: Rows) -> tuple[Array, Array]:
            sources = np.empty((chunk.n_rows, self.k), np.min_scalar_type(self.k))
            path = np.empty(chunk.n_rows, np.intp)
            for tiles in self._stretches(chunk):
                entry = chain.log_initial
                for tile in tiles:
                    table = self.emissions.evaluate(tile.rows, prepared)[0]
                    logs = entry, chain.log_initial, chain.log_into
                    out = sources[tile.steps], path[tile.steps]
                    entry = extend_paths(table, tile.bounds, *logs, *out)
            impossible = path < 0
            trace_back(sources, bounds_of(chunk), path)
            return path, impossible

        paths, marks = zip(*workers.map(decode, self.chunks(rows)), strict=True)
        return np.concatenate(paths), np.concatenate(marks)

    def _chain(self, prepared: Prepared, keep_logs: bool = False) -> Chain:
        log_initial = np.full(self.k, -np.log(self.k)) if self.midway else prepared[-2]
        return Chain(log_initial, prepared[-1], keep_logs)

    @property
    def _tile_size(self) -> int:
        return min(self.emissions.tile_size, max(_TILE_CELLS // max(self.k, 8), 256))

    def _stretches(self, rows: Rows) -> Iterator[list[Tile]]:
        return stretches(rows, self._tile_size)

    def _smooth(
        self, prepared: Prepared, chain: Chain, tiles: list[Tile], own: range | None = None
    ) -> Iterator[Smoothed]:
        later, own = np.empty(0), own or range(len(tiles))
        for tile, resp, works, seen in self._rewind(prepared, chain, tiles, own):
            transitions = chain.smooth(seen, tile, later, resp)
            later = resp[:, 0].copy()
            if tile.first <= tiles[own[-1]].first:
                initial = resp[:, tile.bounds[int(tile is not tiles[0]) : -1]].sum(1)
                yield Smoothed(tile, seen, works, resp, initial * (not self.midway), transitions)

    def _rewind(
        self, prepared: Prepared, chain: Chain, tiles: list[Tile], own: range | None = None
    ) -> Iterator[tuple[Tile, Array, list[Any], Filter]]:
        """Give the filtered tiles, last first, with their log densities and the families' work.

        A first sweep keeps only how each tile is entered, so memory does not grow with length.
        Nothing passes a tail in which the chain forgets, in either direction, so the work on
        some tiles, `own`, reaches only from one such tail before them to one after.
        """
        own, forgets = own or range(len(tiles)), not chain.is_sparse
        entries = {0: chain.log_initial}
        if own.start and forgets:
            log_exit = self._exit_from_tail(prepared, chain, tiles[own.start - 1])
            entries = entries if log_exit is None else {own.start: log_exit}
        for at in range(min(entries), len(tiles) - 1):
            log_exit = self._exit_from_tail(prepared, chain, tiles[at]) if forgets else None
            if log_exit is None:
                table, forgets = self.emissions.evaluate(tiles[at].rows, prepared)[0], False
                log_exit = chain.filter(table, tiles[at].bounds, entries[at]).log_exit
            elif at >= own.stop:
                break
            entries[at + 1] = log_exit
        for at in range(max(entries), own.start - 1, -1):
            table, works = self.emissions.evaluate(tiles[at].rows, prepared)
            yield tiles[at], table, works, chain.filter(table, tiles[at].bounds, entries[at])

    def _exit_from_tail(self, prepared: Prepared, chain: Chain, tile: Tile) -> Array | None:
        """Return how the next tile is entered, if this one's last few steps are enough to tell."""
        size = min(tile.rows.n_rows // (4 * self.k), _TAIL, tile.bounds[-1] - tile.bounds[-2])
        if size < 2:
            return None
        tail = Rows(tuple([block[-size:] for block in tile.rows.blocks]))
        return chain.common_exit(self.emissions.evaluate(tail, prepared)[0])


def _divergences(before: Array, after: Array) -> Array:
    """Compare the columns of two tables of log probabilities, each known up to a constant."""
    resp, scores = normalised(before)
    with np.errstate(invalid="ignore"):
        terms = resp * ((before - scores) - (after - normalised(after)[1]))
    return np.asarray(np.where(resp > 0, terms, 0).sum(0))
