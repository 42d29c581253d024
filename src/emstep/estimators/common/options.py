"""The options that all estimators share."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from emstep.arrays import Random
from emstep.engine.run import Settings

MAX_COMPONENTS = 10_000
MAX_SIZES = 1000


@dataclass(eq=False, repr=False, kw_only=True)
class Options:
    """As scikit-learn asks, they are kept as given, and checked only by `fit`."""

    start: Mapping[str, Any] | None = None
    fixed: Mapping[str, Any] | None = None
    prior: float | Mapping[str, Any] | str | None = None
    missing: Any = None
    n_init: int | str = "auto"
    accelerate: bool = True
    tol: float = Settings.tol
    max_iter: int = Settings.max_iter
    set_aside: bool = True
    verify: bool = False
    random_state: Any = 0
    n_jobs: int | None = None
    verbose: int = 0


def sizes_from(value: Any, option: str) -> list[int]:
    """Read an option that is one size, or a range of sizes to choose from."""
    try:
        sizes = [value] if isinstance(value, Integral) else value[: MAX_SIZES + 1]
        if 0 < len(sizes) <= MAX_SIZES and all(
            isinstance(k, Integral) and 1 <= int(k) <= MAX_COMPONENTS for k in sizes
        ):
            return sorted({int(k) for k in sizes})
    except TypeError:
        pass
    raise ValueError(
        f"{option} must be a whole number from 1 to {MAX_COMPONENTS:,}, or a range of up to "
        f"{MAX_SIZES:,} of them, not {value!r:.60}."
    )


def count_starts(n_init: Any) -> int | None:
    """Return `n_init` as a number, or None for the full search."""
    if isinstance(n_init, Integral) and int(n_init) >= 1:
        return int(n_init)
    if n_init != "auto":
        raise ValueError(f"n_init must be 'auto' or a whole number from 1, not {n_init!r}.")
    return None


def check_threads(n_jobs: Any) -> None:
    if n_jobs is not None and not (isinstance(n_jobs, Integral) and n_jobs):
        raise ValueError(f"n_jobs must be a number of threads, or None, not {n_jobs!r}.")


def generator(random_state: Any) -> Random:
    is_legacy = isinstance(random_state, np.random.RandomState)
    return np.random.default_rng(random_state.randint(2**31) if is_legacy else random_state)
