"""What the search needs to know of a model and its data."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from emstep.arrays import Random
from emstep.engine.problem import Point, Problem
from emstep.engine.quasi_newton import Gradient
from emstep.engine.race import Heat, Optimum


class Stage(NamedTuple):
    """The model on a sample of the data, or on all of it."""

    problem: Problem
    work: float  # About the nanoseconds that a pass takes. It sets the budget of the search.


class Trial(NamedTuple):
    """Starts that may beat an optimum, and a problem smaller than the whole to try them on."""

    problem: Problem
    starts: Iterator[Any]


class Task(ABC):
    """A model with its data and its ways to start.

    An iterator of starts may be endless, and may give None for a start that could not be made.
    """

    size: int  # The number of components, or the like.
    n_parameters: int
    whole: Problem
    gradient: Gradient | None = None  # It lets a long run take quasi-Newton jumps.

    @cached_property
    @abstractmethod
    def stages(self) -> list[Stage]:
        """Growing samples, of which the last is the whole."""

    @abstractmethod
    def starts(self, rng: Random) -> Iterator[Any]:
        """Give starts for the first stage, the most promising first."""

    @abstractmethod
    def moves(self, params: Any, rng: Random) -> Iterator[Any]:
        """Give starts that keep most of an optimum of the first stage, and change a part of it."""

    def heats(self, best: Optimum, effort: float, rng: Random) -> Iterator[Heat]:
        """Run moves and starts many at a time, if that is cheaper than one by one."""
        return iter(())

    def is_clear(self, params: Any) -> bool:
        """Say whether an optimum of the first stage can have no rival, which ends the search."""
        return self.size == 1

    def ruggedness(self, params: Any) -> float:
        """Return a factor on how long the search tries to beat an optimum."""
        return 1.0

    def overlooked(self, params: Any, rng: Random) -> Trial | None:
        """Give starts at those rows of the whole data that an optimum of a sample fits worst."""
        return None

    def closer_look(self, point: Point, stage: int, rng: Random) -> Trial | None:
        """Give moves from an optimum of a later stage, on more rows than the first stage has."""
        return None


class Candidate(Task):
    """A task that can be one of several to choose from."""

    @abstractmethod
    def inherit(self, other: Any, params: Any, rng: Random) -> Iterator[Any]:
        """Give starts made from a fit of a candidate whose size is within 1 of this one's."""

    @abstractmethod
    def entropy(self, params: Any) -> float:
        """Return the entropy of the posteriors, which ICL adds to BIC."""

    def gain_from_rounding(self, params: Any, stats: Any) -> float:
        """Return how much of L is owed to densities that are too narrow for rounded data."""
        return 0.0
