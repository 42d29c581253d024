"""The jobs of the wide benchmark. Each module is a section, whose `jobs()` yields `Job`s."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Timed(NamedTuple):
    """What a contestant returns when it holds its own clock, as a script in R does."""

    seconds: float
    result: Any


@dataclass
class Job:
    """One thing that a user asks for, and the others that can do it."""

    name: str
    size: str
    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]] = field(default_factory=dict)
    # Where no peer does the job: a name and something to hold it against.
    baseline: tuple[str, Callable[[], Any]] | None = None
    # Given our result and a peer's, asserts that ours is no worse, and may return a remark.
    check: Callable[[Any, Any], str | None] | None = None
    # Returns the job at ten times the size, so that its data is made outside the clock.
    larger: Callable[[], Callable[[], Any]] | None = None
