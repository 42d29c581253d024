"""Reading the kinds of cell that several families share: events, trials and failures.

Cells are laid out as (d, n), with 0 where one is empty.
"""

from collections.abc import Hashable

import numpy as np

from emstep.arrays import Array
from emstep.data.table import Table
from emstep.families.base import counts_in
from emstep.kernels.cells import split_gaps, sum_log_factorials


def laid_out(cells: Array, extra: int = 0) -> tuple[Array, Array, Array]:
    """Return features, (2d + extra, n), and views of their first and their second d rows.

    These hold the `cells`, (n, d), and 1 where a cell is there. The rest is the caller's to fill.
    """
    n, d = cells.shape
    features = np.empty((2 * d + extra, n))
    values, seen = features[:d], features[d : 2 * d]
    split_gaps(np.asarray(cells, np.float64), values, seen)
    return features, values, seen


def read_counts(table: Table, columns: list[Hashable]) -> Array:
    """Read counts, or the means that `impute` wrote for them. `learn` refuses such fractions."""
    block = table.numbers(columns)
    table.refuse(block < 0, columns, "which is not a count")
    return block


def read_events(table: Table, event: Hashable, seen: Array) -> Array:
    """Mark the cells that were observed, of those that are `seen`: the others are censored."""
    if event is None:
        return seen
    table = table.verbatim()
    flags = table.numbers([event])[:, 0]
    wrong = np.where(np.isnan(flags), seen.any(0), (flags != 0) & (flags != 1))
    table.refuse(wrong, [event], "but an event is 1 if observed and 0 if right-censored")
    return np.asarray(seen * (flags == 1))


def check_trials(trials: int | str | None) -> int | str:
    if isinstance(trials, str) or (trials is not None and trials >= 1 and trials % 1 == 0):
        return trials
    raise ValueError(
        f"trials must be a whole number, 1 or more, or a column's name, not {trials!r}."
    )


def read_trials(table: Table, trials: int | str) -> Array:
    """Return the trials, (n,) or for one number (1,), with NaN where they are empty."""
    if isinstance(trials, str):
        return counts_in(table.verbatim(), [trials])[:, 0]
    return np.full(1, float(trials))


def trials_to_draw(table: Table, trials: int | str) -> Array:
    """Return the trials as whole numbers, (n, 1) or (1, 1)."""
    counts = read_trials(table, trials)
    if isinstance(trials, str):
        table.refuse(np.isnan(counts), [trials], "but a draw needs its number of trials")
    return counts.astype(np.int64)[:, None]


def read_failures(
    table: Table, columns: list[Hashable], trials: int | str, successes: Array, seen: Array
) -> tuple[Array, Array]:
    """Return the failures, and each row's sum of log binomial coefficients."""
    counts = read_trials(table, trials)
    table.refuse(np.isnan(counts) & seen.any(0), [trials], "but that row has a count of successes")
    counts = np.nan_to_num(counts) * seen
    failures = counts - successes
    table.refuse(failures.T < 0, columns, f"which is more than its trials ({trials!r})")
    ways = sum_log_factorials(counts) - sum_log_factorials(successes) - sum_log_factorials(failures)
    return failures, ways
