"""Each command's help and options."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import click

# What `main` makes of a field's annotation: given the field's name, a parameter for Click.
Maker = Callable[[str], click.Parameter]


def _argument(metavar: str) -> Maker:
    return lambda name: click.Argument([name], metavar=metavar)


def _option(metavar: str, help: str, *flags: str, **settings: Any) -> Maker:
    def make(name: str) -> click.Parameter:
        spellings = flags or ["--" + name.replace("_", "-")]
        return click.Option([*spellings, name], metavar=metavar, help=help, **settings)

    return make


def _flag(help: str) -> Maker:
    return _option("", help, is_flag=True)


Text = str | None
Texts = tuple[str, ...]
Data = Annotated[str, _argument("DATA")]
Saved = Annotated[str, _argument("MODEL")]
Output = Annotated[
    Text, _option("FILE", "A .csv, .tsv, .xlsx or .parquet file to write.", "-o", "--output")
]
Group = Annotated[Text, _option("COLUMN", "Rows with the same value share a component.")]
Sequence = Annotated[Text, _option("COLUMN", "Rows with the same value form one series.")]
Seed = Annotated[
    int | None, _option("N", "The seed of the random numbers.", type=click.IntRange(0))
]


@dataclass(frozen=True, kw_only=True)
class Reading:
    missing: Annotated[
        Texts,
        _option(
            "CODES", "Codes for an empty cell: -9,99 or, for one column, age=99.", multiple=True
        ),
    ] = ()
    text: Annotated[Text, _option("A,B", "Columns to read as categories.")] = None
    exact: Annotated[Text, _option("A,B", "Text columns in which letter case matters.")] = None
    sheet: Annotated[Text, _option("NAME", "The worksheet, by name or from 1.")] = None
    header: Annotated[
        int | None, _option("LINE", "The line of names, or 0 for none.", type=int)
    ] = None
    separator: Annotated[Text, _option("CHAR", "One character, tab or space.")] = None
    decimal: Annotated[Text, _option("MARK", "The decimal mark, . or ,")] = None
    encoding: Annotated[Text, _option("NAME", "The text's encoding, such as cp1251.")] = None


@dataclass(frozen=True, kw_only=True)
class Fit(Reading):
    """Fit a model to DATA: CSV, Excel, Parquet, SPSS or Stata, or - for standard input.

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

    data: Data
    k: Annotated[
        Text,
        _option(
            "N|N-M",
            "Components, states or factors, or a range to choose from. The default is 1-9 "
            "components, 1-5 states or 1 factor.",
            "-k",
        ),
    ] = None
    columns: Annotated[Text, _option("A,B", "The columns to model.")] = None
    report: Annotated[Text, _option("FILE", "Write a report as one HTML file.")] = None
    save: Annotated[Text, _option("FILE", "Save the model as JSON.")] = None
    json: Annotated[bool, _flag("Print one JSON object.")] = False
    trace: Annotated[bool, _flag("Show the ascent step by step.")] = False
    model: Annotated[Text, _option("KIND", "mixture (the default), markov, raters or factors.")] = (
        None
    )
    family: Annotated[
        Texts, _option("FAMILY", "A distribution for columns. Repeatable.", multiple=True)
    ] = ()
    regression: Annotated[
        Texts,
        _option("FORMULA", 'Such as "y ~ x" or "y ~ x:family=poisson". Repeatable.', multiple=True),
    ] = ()
    unlike: Annotated[
        Texts,
        _option(
            "FAMILY",
            "A component with families of its own, joined by &. Repeatable.",
            multiple=True,
        ),
    ] = ()
    covariance: Annotated[
        Text, _option("FORM", "full, tied, diag, spherical, an mclust code, or auto.")
    ] = None
    membership: Annotated[Text, _option("FORMULA", "Covariates of the weights.")] = None
    criterion: Annotated[Text, _option("NAME", "bic (the default), aic, caic, sabic or icl.")] = (
        None
    )
    weights: Annotated[Text, _option("COLUMN", "How many times each row counts.")] = None
    survey_weights: Annotated[Text, _option("COLUMN", "Sampling weights.")] = None
    cluster: Annotated[Text, _option("COLUMN", "A survey's primary sampling units.")] = None
    strata: Annotated[Text, _option("COLUMN", "A survey's strata.")] = None
    labels: Annotated[Text, _option("COLUMN", "A row's component, where it is known.")] = None
    group: Group = None
    sequence: Sequence = None
    item: Annotated[Text, _option("COLUMN", "Raters: what was rated.")] = None
    rater: Annotated[Text, _option("COLUMN", "Raters: who rated it.")] = None
    rating: Annotated[Text, _option("COLUMN", "Raters: the label that they gave.")] = None
    rotation: Annotated[Text, _option("NAME", "Factors: varimax.")] = None
    noise: Annotated[Text, _option("FORM", "Factors: diagonal, or isotropic for PCA.")] = None
    start: Annotated[Text, _option("JSON", "Start values, as JSON or a file of it.")] = None
    fixed: Annotated[Text, _option("JSON", "Values to hold, with null where free.")] = None
    prior: Annotated[
        float | None, _option("ROWS", "Imagined rows in each component.", type=float)
    ] = None
    n_init: Annotated[
        int | None, _option("N", "This many starts, in place of the search.", type=int)
    ] = None
    tol: Annotated[
        float | None, _option("X", "Stop this near the limit, in log-likelihood.", type=float)
    ] = None
    max_iter: Annotated[int | None, _option("N", "The most steps of one run.", type=int)] = None
    plain: Annotated[bool, _flag("Take only textbook EM steps.")] = False
    keep_strays: Annotated[bool, _flag("Set no outlying rows aside.")] = False
    verify: Annotated[bool, _flag("Test the proof of ascent on each step.")] = False
    checkpoint: Annotated[Text, _option("FILE", "Note progress there, and resume from it.")] = None
    seed: Seed = None
    jobs: Annotated[int | None, _option("N", "Threads. The default is one a core.", type=int)] = (
        None
    )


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

    model: Saved
    data: Data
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

    model: Saved
    n: Annotated[int | None, _option("N", "How many rows. The default is 100.", "-n", type=int)] = (
        None
    )
    given: Annotated[Text, _option("DATA", "Covariates: draw a row for each of these.")] = None
    output: Output = None
    seed: Seed = None
