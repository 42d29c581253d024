"""The commands and their options. Heavy imports wait until a command runs."""

import sys
from typing import Annotated

import typer

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@app.callback()
def emstep() -> None:
    """Fit models with hidden variables by the EM algorithm."""


@app.command()
def fit(
    data: Annotated[str, typer.Argument(help="A table of data, or - for standard input.")],
    k: Annotated[
        str, typer.Option("-k", "--components", help="A number, or a range to choose from by BIC.")
    ] = "1-9",
    columns: Annotated[str | None, typer.Option(help="The columns to fit, such as a,b.")] = None,
    missing: Annotated[str | None, typer.Option(help="Codes that mean an empty cell.")] = None,
    trace: Annotated[bool, typer.Option("--trace", help="Show ΔL, ΔQ and ΔH by step.")] = False,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Fit a mixture to a file.

    Example: emstep fit examples/faithful.csv -k 2
    """
    from emstep.cli.fit import run

    try:
        run(data, k, columns, missing, trace=trace, as_json=json)
    except ValueError as error:
        print(f"emstep: {error}", file=sys.stderr)
        raise typer.Exit(2) from None
