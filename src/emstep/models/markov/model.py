"""The hidden Markov model: each step of a sequence comes from one state of a hidden chain."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from emstep.arrays import Array
from emstep.kernels.sweep import LOG_LEAST_SCALED, LOGS
from emstep.models.composite import AllParams, Composite, Prepared, Slot
from emstep.models.emissions import Emissions
from emstep.models.markov.chain import Chain, Chances, Trellis
from emstep.models.markov.passes import Pass, Span
from emstep.models.markov.sequences import stretches
from emstep.models.mixture.model import normalised
from emstep.models.rows import Rows
from emstep.trees import add

_TILE_CELLS = 2**17
_LEAST_TILE = 4096  # Steps. Each lane of a sweep must be long beside the chain's memory.

Job: TypeAlias = Rows | list[Span]  # Whole sequences, or an entry of `MarkovModel.shares`.
Found = TypeVar("Found")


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

    def shares(self, rows: Rows) -> list[list[Span]]:
        """Cut as `chunks` does, and a long sequence into parts too. `e_step` takes each entry."""
        jobs: list[list[Span]] = []
        first = 0
        for chunk in self.chunks(rows):
            spans = self._spans(chunk, first)
            tiles, first = spans[0].tiles, first + chunk.n_rows
            n = len(tiles)
            is_shared = n > 1 and chunk.n_units == 1 and self.allowed()[1].all()
            parts = (4 if n >= 32 else 2) if is_shared else 0
            cuts = [range(n * part // parts, n * (part + 1) // parts) for part in range(parts)]
            jobs += [[Span(tiles, own)] for own in cuts] or [spans]
        return jobs

    def e_step(self, params: AllParams | Prepared, rows: Job) -> tuple[float, list[Any]] | None:
        """With zeros one job must see a sequence's every move. The others then have no result."""
        prepared = self.ready(params)
        has_zeros = prepared[-1].min() < LOG_LEAST_SCALED
        if not (spans := self._unshared(rows) if has_zeros else self._spans(rows)):
            return None

        def expected(prepared: Prepared) -> tuple[tuple[float, list[Any]], Array]:
            total: list[Any] = []
            for own in self.smooth(prepared, spans):
                sums = self.emissions.statistics(own.works, own.resp)
                more = [own.log_likelihood(), sums, own.resp[:, own.openings].sum(1), own.moves]
                total = add(total, more) if total else more
            log_likelihood, sums, openings, moves = total
            counts = [openings * (not self.midway), moves, openings + moves.sum(0)]
            return (log_likelihood, [*self.emissions.summarize(sums, prepared), *counts]), moves

        return past_zeros(expected, prepared)

    def delta_h(self, old: AllParams | Prepared, new: AllParams | Prepared, rows: Job) -> float:
        """Measure ΔH: it is minus the Kullback-Leibler divergence of the posteriors over paths.

        Read backwards, each posterior is a Markov chain, so the divergence is that of the last
        states plus, at every step, that of the state given the next one.
        """
        passes, divergence = (self.begin_pass(old, LOGS), self.begin_pass(new, LOGS)), 0.0
        for whole in self._unshared(rows):
            later, tiles = np.zeros((self.k, 1)), whole.tiles
            sweeps = passes[0].smooth(whole), passes[1].rewind(whole)
            for own, other in zip(*sweeps, strict=True):
                tile, logs = own.tile, (own.posteriors(), other.posteriors())
                ends = tile.bounds[1 : None if tile is tiles[-1] else -1] - 1
                following, later = np.hstack([own.resp[:, 1:], later]), own.resp[:, :1]
                following[:, ends] = 0
                last = _divergences(logs[0][:, ends], logs[1][:, ends])
                divergence += last @ tile.weights[: len(ends)]
                for j in range(self.k):
                    ways = (each.chain.log_transition[:, j, None] for each in passes)
                    given = _divergences(*map(np.add, logs, ways))
                    divergence += np.where(following[j] > 0, given, 0) @ following[j]
                divergence += self.emissions.hidden_divergence(own.works, other.works, own.resp)
        return -float(divergence)

    def flaw(self, params: AllParams, stats: Sequence[Any]) -> str | None:
        if stats[-1].min() <= 1e-9 * stats[-1].mean() and not any(s.fixed for s in self.slots):
            return "a state is never visited"
        return super().flaw(params, stats)

    def relaxed(self, params: AllParams, stats: Sequence[Any]) -> AllParams | None:
        return self.emissions.relaxed(params, stats)

    def smooth(self, params: AllParams | Prepared, rows: Job) -> Iterator[Trellis]:
        """Give the states given whole sequences, tile by tile, in no set order."""
        one = self.begin_pass(params)
        return (own for span in self._spans(rows) for own in one.smooth(span))

    def begin_pass(self, params: AllParams | Prepared, algebra: int | None = None) -> Pass:
        prepared = self.ready(params)
        log_initial = np.full(self.k, -np.log(self.k)) if self.midway else prepared[-2]
        return Pass(self.emissions, prepared, Chain(log_initial, prepared[-1], algebra))

    def _spans(self, rows: Job, first: int = 0) -> list[Span]:
        if not isinstance(rows, Rows):
            return rows
        return [Span.whole(tiles) for tiles in stretches(rows, self._tile_size, first)]

    def _unshared(self, rows: Job) -> list[Span]:
        """Give all of a shared sequence to the job that has its first part."""
        return [Span.whole(span.tiles) for span in self._spans(rows) if span.own.start == 0]

    @property
    def _tile_size(self) -> int:
        return min(max(_TILE_CELLS // self.k, _LEAST_TILE), 4 * self.emissions.cached_rows)


def past_zeros(work: Callable[[Prepared], tuple[Found, Array]], prepared: Prepared) -> Found:
    """Return what `work` finds. It gives the (k, k) numbers of moves too.

    A chain with zeros needs logarithms, and may never forget its past. Both are slow, so its zeros
    are first raised to the least chance that can be scaled. That only adds paths, and if their
    moves are rarer than rounding would show, the result is the same.
    """
    if (is_ruled_out := prepared[-1] < LOG_LEAST_SCALED).any():
        found, moves = work(Prepared([*prepared[:-1], np.maximum(prepared[-1], LOG_LEAST_SCALED)]))
        if moves[is_ruled_out].sum() <= 1e-16 * moves.sum(1).min():
            moves[is_ruled_out] = 0
            return found
    return work(prepared)[0]


def _divergences(before: Array, after: Array) -> Array:
    """Compare the columns of two tables of log probabilities, each known up to a constant."""
    resp, scores = normalised(before)
    with np.errstate(invalid="ignore"):
        terms = resp * ((before - scores) - (after - normalised(after)[1]))
    return np.asarray(np.where(resp > 0, terms, 0).sum(0))
