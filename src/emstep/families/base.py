"""What a distribution must say about itself to work in every model."""

import copy
import inspect
from abc import abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

import numpy as np

from emstep.arrays import Array, Random
from emstep.families.centring import standardise
from emstep.families.part import Params, Part

if TYPE_CHECKING:
    from emstep.data.table import Table

Columns: TypeAlias = Iterable[Hashable] | str | int | None


class Ellipsoids(NamedTuple):
    """The joint t distribution of d columns, in each of k components."""

    mean: Array  # (k, d)
    scale: Array  # (k, d, d)
    df: Array  # (k,), and all but infinite for a normal.


class Family(Part):
    """A distribution over some `columns` of a table, or over all that no other family takes.

    A fit calls `bind` once, `read` once for each table, and the rest on tiles of the block that
    `read` returned. Shapes below have n rows, k components and m columns in the block.

    Args:
        columns: A column's name, or several.
        name: The prefix of its keys in `params_`; by default the class's name in lower case.
    """

    is_continuous = True  # False if `evaluate` gives probabilities rather than densities.
    is_choice = False  # True if a cell is one of a few answers, which have no scale.
    holds_counts = False  # True if a fit takes only whole numbers. Use takes imputed means too.
    is_skewed = False  # True for values from 0 with a long upper tail, which are no strays.
    event: Hashable = None  # The column that is 0 where a time is censored.
    formula: str | None = None  # Of a family whose parameters are coefficients.
    link_name = ""  # What those predict, such as "the log odds", unless it is the mean.
    scale_name = ""  # Such as "log", if the parameters describe a function of the cells.

    def __init__(self, columns: Columns = None, *, name: str | None = None) -> None:
        if isinstance(columns, (str, int)):
            columns = [columns]
        self.columns: list[Hashable] = [] if columns is None else list(columns)
        self.name = name or type(self).__name__.lower()

    def __repr__(self) -> str:
        shown: list[str] = []
        for key, parameter in inspect.signature(type(self)).parameters.items():
            value = getattr(self, key, parameter.default)
            default = type(self).__name__.lower() if key == "name" else parameter.default
            if repr(value) != repr(default) and repr(value) != "[]":
                shown.append(f"{key}={value!r}" if shown or key == "name" else repr(value))
        return f"{type(self).__name__}({', '.join(shown)})"

    @property
    def inputs(self) -> list[Hashable]:
        """The columns that it reads but does not model, such as covariates and trials."""
        return [] if self.event is None else [self.event]

    @property
    def ties_components(self) -> bool:
        """Whether a parameter is common to all components, which unlike ones cannot have."""
        return False

    def atoms(self, table: "Table") -> Array | None:
        """Mark the rows on which this family puts all its probability, if it is a point mass."""
        return None

    def ellipsoids(self, params: Params, places: Sequence[int]) -> Ellipsoids | None:
        """Describe the columns at these places, if they are jointly normal or t. Plots use it."""
        return None

    def variants(self) -> list[Self]:
        """Return the forms of this bound family among which a criterion should choose."""
        return [self]

    def bind(self, table: "Table") -> Self:
        """Return a copy that has learnt what it takes from the training data."""
        family = copy.copy(self)
        vars(family).pop("spaces", None)
        family.check_for_fit(table)
        family.learn(table)
        return family

    def check_for_fit(self, table: "Table") -> None:
        """Refuse cells that `read` takes, but from which nothing may be estimated."""
        if self.holds_counts:
            counts_in(table, self.columns)

    def learn(self, table: "Table") -> None:
        """Keep constants from the training data, such as its categories. Never keep its rows."""

    def learnt(self) -> dict[str, Any]:
        """Return what `learn` kept. Saved files hold it under these names, so they never change."""
        return {}

    def recall(self, learnt: dict[str, Any]) -> None:
        """Stand in for `learn`, given `learnt()` from a file. Raise ValueError if it is unsound."""

    def notes(self) -> list[str]:
        """Return what a user should be told about what `learn` found."""
        return []

    def describe(self, index: tuple[int, ...]) -> str:
        """Name the columns that an index into a parameter stands for."""
        return ", ".join(str(self.columns[a]) for a in index)

    def read(self, table: "Table") -> Array:
        """Check the cells and return them as a block of shape (n, m), with NaN where empty."""
        return table.numbers(self.columns)

    def width(self, k: int) -> int:
        """Return about how many numbers `evaluate` makes for each row. It sets the tile size."""
        return 3 * len(self.columns)

    def effort(self, k: int) -> int:
        """Return about how many nanoseconds a pass spends on a row. It sets the search's budget."""
        return self.width(k) * (k + 8) // 16

    @abstractmethod
    def initial(self, rows: Array, weights: Array) -> Params:
        """Return rough but valid parameters for one component over all these rows."""

    @abstractmethod
    def evaluate(self, rows: Array, prepared: Any) -> tuple[Array, Any]:
        """Return new log densities of shape (k, n), and the work that `statistics` needs."""

    @abstractmethod
    def statistics(self, work: Any, resp: Array) -> Any:
        """Return sums over the tile, given responsibilities (k, n) times the rows' weights."""

    @abstractmethod
    def sample(self, params: Params, components: Array, given: Any, rng: Random) -> Any:
        """Draw a row of `columns` from each of `components`, as an array of shape (n, columns).

        `given` is a table with the `inputs` for those rows, or None.
        """

    @abstractmethod
    def impute(self, params: Params, rows: Array, resp: Array, table: "Table") -> Any:
        """Return the best guess at every cell of `columns`, shape (n, columns), given `resp`.

        `rows` is the block that was read from `table`. Only guesses for empty cells are used.
        Return means, weighted by `resp`, as an array, and likeliest values as a DataFrame.
        """

    def work(self, rows: Array, prepared: Any) -> Any:
        """Return `evaluate`'s work alone. A start has no use for the densities."""
        return self.evaluate(rows, prepared)[1]

    def summarize(self, sums: Any, prepared: Any) -> Any:
        """Turn the total of `statistics` over some tiles into what `m_step` takes. It must add."""
        return sums

    def temper(self, stats: Any) -> Any:
        """Blur statistics from a hard partition, so that a start lies on no boundary."""
        return stats

    def coordinates(self, rows: Array) -> Array:
        """Place the rows in a space of shape (n, any) in which starts look for clusters."""
        return standardise(rows[:, : len(self.columns)])

    def hidden_divergence(self, old_work: Any, new_work: Any) -> Array | float:
        """Return (k, n) Kullback-Leibler divergences of any further hidden variables in Q."""
        return 0.0


class ExponentialFamily(Family):
    """A family whose log density is coefficients(params) @ features(rows).

    Its statistics are the sums of the features, of shape (k, features).
    """

    def features(self, rows: Array) -> Array:
        """Return an array of shape (features, n). An empty cell must add nothing to it.

        By default they are the block itself, for a family whose `read` works them out.
        """
        return rows.T

    @abstractmethod
    def coefficients(self, params: Params) -> Array:
        """Return a finite array of shape (k, features)."""

    def expected_features(self, params: Params) -> Array | None:
        """Return the mean features of a complete row, (k, features). It enables `prior`."""
        return None

    def initial(self, rows: Array, weights: Array) -> Params:
        sums = self.features(np.asarray(rows, np.float64)) @ weights
        unseen = {key: np.full((1, *space.shape), 0.5) for key, space in self.spaces.items()}
        return self.m_step(sums[None], unseen)

    def prepare(self, params: Params) -> Array:
        return self.coefficients(params)

    def evaluate(self, rows: Array, prepared: Array) -> tuple[Array, Array]:
        features = self.features(rows)
        return prepared @ features, features

    def work(self, rows: Array, prepared: Array) -> Array:
        return self.features(rows)

    def statistics(self, work: Array, resp: Array) -> Array:
        return np.asarray(resp @ work.T)

    def q(self, params: Params, stats: Array) -> float:
        return float(np.vdot(self.coefficients(params), stats))

    def rounding(self, params: Params, stats: Array) -> float:
        return 1e-14 * float(np.vdot(abs(self.coefficients(params)), abs(stats)))

    def temper(self, stats: Array) -> Array:
        return np.asarray(stats + 1e-3 * stats.mean(0))

    def prior_statistics(self, centre: Params, rows: float) -> Array | None:
        features = self.expected_features(centre)
        return None if features is None else rows * features


def are_distinct(values: Any) -> bool:
    return isinstance(values, list) and len(set(values)) == len(values)


def counts_in(table: "Table", columns: list[Hashable]) -> Array:
    """Read columns that must hold whole numbers, 0 or more, or be empty."""
    block = table.numbers(columns)
    table.refuse((block < 0) | (np.floor(block) < block), columns, "which is not a count")
    return block
