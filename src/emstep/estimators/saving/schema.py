"""The contents of a saved model, as docs/saved-format.md describes them.

A file that was once valid stays valid: a new field needs a default, and no field is renamed. Raise
`VERSION` when an earlier release would misread the new files.
"""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct

from emstep.estimators.common.options import MAX_COMPONENTS
from emstep.families.base import Family

VERSION = 1

Count: TypeAlias = Annotated[int, Meta(ge=0, le=2**62)]
Positive: TypeAlias = Annotated[float, Meta(gt=0, le=1e308)]
Finite: TypeAlias = Annotated[float, Meta(ge=-1e308, le=1e308)]
Number: TypeAlias = Count | float
Arrays: TypeAlias = dict[str, Any]  # Their shapes depend on the part, which checks them.
Columns: TypeAlias = dict[str, list[Any]]  # A table.


class Record(Struct, kw_only=True, forbid_unknown_fields=True):
    pass


class Prior(Record):
    rows: Annotated[float, Meta(ge=0, le=1e308)]
    centre: Arrays


class Estimated(Record):
    """One part of a model."""

    parameters: Arrays
    fixed: Arrays = {}
    prior: Prior | None = None


class FittedFamily(Record):
    family: Family
    component: Count | None  # Its own, among unlike components.
    learnt: dict[str, Any]
    estimated: Estimated


class Membership(Record):
    formula: str
    learnt: dict[str, Any]


class Hole(Record):
    column: Count
    low: Finite
    high: Finite


class SetAside(Record):
    columns: list[Any]
    points: list[list[float]]
    fences: list[list[float]]
    log_ranges: list[float]
    log_beyond: Finite
    shares: list[float]
    rows: list[Count]
    holes: list[Hole] = []


class Data(Record):
    columns: Annotated[list[Any], Meta(min_length=1)]
    named: bool
    n_rows: Count
    n: Positive
    arguments: dict[str, str | int | None]


class Optimum(Record):
    behind: float
    runs: Count
    flaw: str | None


class Result(Record):
    status: Literal["converged", "max_iter", "degenerate", "interrupted"]
    log_likelihood: Finite
    log_likelihood_without_strays: Finite
    n_parameters: Count
    bic: Finite
    flaw: str | None
    distance: float
    n_passes: float
    n_runs: Count
    optima: list[Optimum]
    searched_share: float
    notes: list[str]


class Trace(Record):
    kind: list[str]
    log_likelihood: list[float]
    objective: list[float]
    delta_l: list[float]
    delta_q: list[float]
    delta_h: list[float]


class Estimates(Record):
    component: list[int]
    parameter: list[str]
    column: list[str]
    estimate: list[float]
    std_error: list[float]
    lower: list[float]
    upper: list[float]
    note: list[str]


class Identifiability(Record):
    rank: int
    n_parameters: Count
    missing_information: float
    free: list[dict[str, float]]
    on_boundary: list[str]
    n_rotations: Count
    has_prior: bool


class Model(Record, tag_field="model"):
    """What a kind of model holds beside the fields of `File`."""

    k: Annotated[int, Meta(ge=1, le=MAX_COMPONENTS)]


class Mixture(Model):
    families: Annotated[list[FittedFamily], Meta(min_length=1)]
    membership: Membership | None
    mixing: Estimated
    weights: list[float]
    labels: list[Any] | None
    set_aside: SetAside | None


class GaussianMixture(Mixture):
    pass


class HiddenMarkov(Model):
    families: Annotated[list[FittedFamily], Meta(min_length=1)]
    initial: Estimated
    transition: Estimated
    occupancy: list[float]
    n_sequences: Count
    set_aside: SetAside | None


class DawidSkene(Model):
    raters: list[Any]
    labels: list[Any]
    n_ratings: list[Count]
    n_items: Count
    prior: Any
    confusion: Estimated
    mixing: Estimated


class FactorAnalysis(Model):
    columns: list[Any]
    means: list[float]
    variances: list[float]
    isotropic: bool
    textbook: bool
    factors: Estimated


class File(Record):
    options: dict[str, Any]
    data: Data
    result: Result
    fit: Mixture | GaussianMixture | HiddenMarkov | DawidSkene | FactorAnalysis
    trace: Trace
    selection: Columns | None = None
    estimates: dict[str, Estimates] = {}
    identifiability: Identifiability | None = None


class OptionsInUse(Struct):
    """The options that a fitted model still reads. `fit` checks the others."""

    tol: float
    n_jobs: int | None
    random_state: Annotated[int, Meta(ge=0)] | list[Annotated[int, Meta(ge=0)]] | None
