"""Each command's help and options. A field is Annotated[type, metavar, help, *flags]."""

from dataclasses import MISSING, dataclass, fields
from typing import Annotated, Any, get_args

import click

Text = str | None
Texts = tuple[str, ...]
_SETTINGS: dict[Any, dict[str, Any]] = {
    Text: {},
    Texts: {"multiple": True},
    bool: {"is_flag": True},
    int | None: {"type": int},
    float | None: {"type": float},
}

Output = Annotated[Text, "FILE", "A .csv, .tsv, .xlsx or .parquet file to write.", "-o", "--output"]
Group = Annotated[Text, "COLUMN", "Rows with the same value share a component."]
Sequence = Annotated[Text, "COLUMN", "Rows with the same value form one series."]
Seed = Annotated[int | None, "N", "The seed of the random numbers."]


@dataclass(frozen=True, kw_only=True)
class Reading:
    missing: Annotated[
        Texts, "CODES", "Codes for an empty cell: -9,99 or, for one column, age=99."
    ] = ()
    text: Annotated[Text, "A,B", "Columns to read as categories."] = None
    exact: Annotated[Text, "A,B", "Text columns in which letter case matters."] = None
    sheet: Annotated[Text, "NAME", "The worksheet, by name or from 1."] = None
    header: Annotated[int | None, "LINE", "The line of names, or 0 for none."] = None
    separator: Annotated[Text, "CHAR", "One character, tab or space."] = None
    decimal: Annotated[Text, "MARK", "The decimal mark, . or ,"] = None
    encoding: Annotated[Text, "NAME", "The text's encoding, such as cp1251."] = None


@dataclass(frozen=True, kw_only=True)
class Fit(Reading):
    """Fit a model to DATA: CSV, Excel, Parquet, .npy, SPSS or Stata, or - for standard input.

    \b
    Examples:
      emstep fit penguins.csv --report report.html
      emstep fit faithful.csv -k 2 --columns waiting --trace
      emstep fit survey.xlsx --missing -9 --survey-weights weight --membership "age + sex"
      emstep fit quakes.csv --model markov --family poisson:count
      emstep fit trial.csv -k 2 --family weibull:days:event=died
      emstep fit visits.csv --unlike pointmass:visits --unlike poisson:visits
      emstep fit prices.csv --regression "price ~ area + C(district)"
      emstep fit ratings.csv --item photo --rater judge --rating grade
      emstep fit scores.sav --model factors -k 3 --rotation varimax

    A family is NAME[:COLUMNS][:OPTION=VALUE], where NAME is gaussian, studentt, categorical,
    bernoulli, binomial, multinomial, poisson, negativebinomial, gamma, exponential, lognormal,
    weibull, pointmass or uniform. Without --family, the columns' types decide.
    """

    data: Annotated[str, "DATA"]
    k: Annotated[
        Text,
        "N|N-M",
        "Components, states or factors, or a range to choose from. The default is 1-9 "
        "components, 1-5 states or 1 factor.",
        "-k",
    ] = None
    columns: Annotated[Text, "A,B", "The columns to model."] = None
    report: Annotated[Text, "FILE", "Write a report as one HTML file."] = None
    save: Annotated[Text, "FILE", "Save the model as JSON."] = None
    json: Annotated[bool, "", "Print one JSON object."] = False
    trace: Annotated[bool, "", "Show the ascent step by step."] = False
    model: Annotated[Text, "KIND", "mixture (the default), markov, raters or factors."] = None
    family: Annotated[Texts, "FAMILY", "A distribution for columns. Repeatable."] = ()
    regression: Annotated[
        Texts, "FORMULA", 'Such as "y ~ x" or "y ~ x:family=poisson". Repeatable.'
    ] = ()
    unlike: Annotated[
        Texts, "FAMILY", "A component with families of its own, joined by &. Repeatable."
    ] = ()
    covariance: Annotated[Text, "FORM", "full, tied, diag, spherical, an mclust code or auto."] = (
        None
    )
    membership: Annotated[Text, "FORMULA", "Covariates of the weights."] = None
    criterion: Annotated[Text, "NAME", "bic (the default), aic, caic, sabic or icl."] = None
    weights: Annotated[Text, "COLUMN", "How many times each row counts."] = None
    survey_weights: Annotated[Text, "COLUMN", "Sampling weights."] = None
    cluster: Annotated[Text, "COLUMN", "A survey's primary sampling units."] = None
    strata: Annotated[Text, "COLUMN", "A survey's strata."] = None
    labels: Annotated[Text, "COLUMN", "A row's component, where it is known."] = None
    group: Group = None
    sequence: Sequence = None
    item: Annotated[Text, "COLUMN", "Raters: what was rated."] = None
    rater: Annotated[Text, "COLUMN", "Raters: who rated it."] = None
    rating: Annotated[Text, "COLUMN", "Raters: the label that they gave."] = None
    rotation: Annotated[Text, "NAME", "Factors: varimax."] = None
    noise: Annotated[Text, "FORM", "Factors: diagonal, or isotropic for PCA."] = None
    start: Annotated[Text, "JSON", "Start values, as JSON or a file of it."] = None
    fixed: Annotated[Text, "JSON", "Values to hold, with null where free."] = None
    prior: Annotated[float | None, "ROWS", "Imagined rows in each component."] = None
    n_init: Annotated[int | None, "N", "This many starts, in place of the search."] = None
    tol: Annotated[float | None, "X", "Stop this near the limit, in log-likelihood."] = None
    max_iter: Annotated[int | None, "N", "The most steps of one run."] = None
    plain: Annotated[bool, "", "Take only textbook EM steps."] = False
    keep_strays: Annotated[bool, "", "Set no outlying rows aside."] = False
    verify: Annotated[bool, "", "Test the proof of ascent on each step."] = False
    checkpoint: Annotated[Text, "FILE", "Note progress there, and resume from it."] = None
    seed: Seed = None
    jobs: Annotated[int | None, "N", "Threads. The default is one a core."] = None


@dataclass(frozen=True, kw_only=True)
class Predict(Reading):
    """Write a file's rows with their components and probabilities.

    MODEL is a file from emstep fit --save, and DATA is read as fit reads it. A model of raters
    writes a row for each item, and one of factors adds each row's scores.

    \b
    Examples:
      emstep predict model.json new.csv -o classified.xlsx
      cat new.csv | emstep predict model.json - | head
    """

    model: Annotated[str, "MODEL"]
    data: Annotated[str, "DATA"]
    output: Output = None
    group: Group = None
    sequence: Sequence = None


@dataclass(frozen=True, kw_only=True)
class Impute(Predict):
    """Write a file's rows with their empty cells filled.

    A number gets its mean given the rest of its row, and a category its likeliest value.

    \b
    Example:
      emstep impute model.json survey.xlsx -o filled.xlsx
    """


@dataclass(frozen=True, kw_only=True)
class Sample(Reading):
    """Write rows that are simulated from a model.

    \b
    Examples:
      emstep sample model.json -n 1000 --seed 1 -o simulated.csv
      emstep sample regression.json --given covariates.csv
    """

    model: Annotated[str, "MODEL"]
    n: Annotated[int | None, "N", "How many rows. The default is 100.", "-n"] = None
    given: Annotated[Text, "DATA", "Covariates: draw a row for each of these."] = None
    output: Output = None
    seed: Seed = None


def parameters(command: Any) -> list[click.Parameter]:
    """Return a command's fields as Click takes them, with those for reading last."""
    return list(map(_parameter, sorted(fields(command), key=lambda f: hasattr(Reading, f.name))))


def _parameter(field: Any) -> click.Parameter:
    kind, metavar, *rest = get_args(field.type)
    if field.default is MISSING:
        return click.Argument([field.name], metavar=metavar)
    help, *flags = rest
    flags = flags or ["--" + field.name.replace("_", "-")]
    settings = {"type": click.IntRange(0)} if field.type is Seed else _SETTINGS[kind]
    return click.Option([*flags, field.name], metavar=metavar, help=help, **settings)
