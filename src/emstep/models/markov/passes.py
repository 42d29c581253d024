"""A pass along tiles that sequences link up. It holds one tile at a time, whatever their length.

All that a tile needs of the others is a *message* from each side: k numbers. Where the chain
forgets, the last few steps of the neighbour give it, and so threads can share one long sequence.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from emstep.arrays import Array
from emstep.kernels.markov import common_message
from emstep.models.composite import Prepared
from emstep.models.emissions import Emissions
from emstep.models.markov.chain import NOTHING, Chain, Trellis
from emstep.models.markov.sequences import Tile
from emstep.models.rows import Rows

_TAIL = 256  # Steps.


class Span(NamedTuple):
    """Tiles that sequences link up, and the numbers of those to work on."""

    tiles: list[Tile]
    own: range

    @staticmethod
    def whole(tiles: list[Tile]) -> "Span":
        return Span(tiles, range(len(tiles)))


class Pass:
    def __init__(self, emissions: Emissions, prepared: Prepared, chain: Chain) -> None:
        self._emissions, self._prepared, self.chain = emissions, prepared, chain
        self._entries: dict[int, Array] = {}  # Of the tiles that were filtered for their messages.

    def filter(self, span: Span) -> Iterator[Trellis]:
        tiles, first = span.tiles, span.own.start
        before = self._messages(tiles, range(first, first + 1))[first]
        for at in span.own:
            yield (own := self._filtered(tiles[at], before))
            before = own.message()

    def rewind(self, span: Span) -> Iterator[Trellis]:
        """Filter the tiles, last first."""
        before = self._messages(*span)
        return (self._filtered(span.tiles[at], before[at]) for at in reversed(span.own))

    def smooth(self, span: Span) -> Iterator[Trellis]:
        before, after = self._messages(*span), self._message_from(span.tiles[span.own.stop :])
        for at in reversed(span.own):
            own = self._filtered(span.tiles[at], before[at], after)
            after = own.smooth()
            yield own

    def decode(self, span: Span, following: int) -> Iterator[Trellis]:
        """Trace back from the state `following` the span. The chain's algebra must be BEST."""
        for own in self.rewind(span):
            own.decode(following)
            yield own
            following = own.path[0]

    def _filtered(self, tile: Tile, before: Array, after: Array = NOTHING) -> Trellis:
        guess = self._entries.pop(tile.first, NOTHING)
        return Trellis(self.chain, tile, *self._evaluate(tile.rows), before, after, guess)

    def _messages(self, tiles: list[Tile], wanted: range) -> dict[int, Array]:
        """Return the messages that the `wanted` tiles get from those before them."""
        messages, forgets = {0: NOTHING}, True
        if wanted.start and len(message := self._from_tail(tiles[wanted.start - 1])):
            messages = {wanted.start: message}
        for at in range(min(messages), wanted.stop - 1):
            message = self._from_tail(tiles[at]) if forgets else NOTHING
            if not len(message):
                trellis, forgets = self._filtered(tiles[at], messages[at]), False
                message, self._entries[tiles[at].first] = trellis.message(), trellis.entries()
            messages[at + 1] = message
        return messages

    def _message_from(self, later: list[Tile]) -> Array:
        """Return the message that the rest of one sequence sends back."""
        if not later:
            return NOTHING
        mirror = _Mirror(self._emissions, self._prepared, self.chain.reversed())
        return mirror._messages(later[::-1], range(len(later), len(later) + 1))[len(later)]

    def _from_tail(self, tile: Tile) -> Array:
        """Return a tile's message to the next, if its last few steps are enough to tell."""
        last_sequence = tile.bounds[-1] - tile.bounds[-2]
        size = min(tile.rows.n_rows // (2 * self.chain.k), _TAIL, last_sequence - 1)
        if size < 2:
            return NOTHING
        tail = Rows(tuple([block[self._last(size)] for block in tile.rows.blocks]))
        return common_message(self._evaluate(tail)[0], self.chain.onward, self.chain.algebra)

    def _evaluate(self, steps: Rows) -> tuple[Array, list[Any]]:
        return self._emissions.evaluate(steps, self._prepared)

    def _last(self, size: int) -> slice:
        return slice(-size, None)


class _Mirror(Pass):
    """Sees the steps of each tile in reverse."""

    def _evaluate(self, steps: Rows) -> tuple[Array, list[Any]]:
        return super()._evaluate(steps)[0][:, ::-1].copy(), []

    def _last(self, size: int) -> slice:
        return slice(size)
