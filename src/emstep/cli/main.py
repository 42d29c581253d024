"""The program. Heavy imports wait until a command runs."""

import inspect
import io
import os
import sys
from importlib import import_module
from typing import Annotated, Any

import typer

from emstep import __version__
from emstep.cli import options
from emstep.cli.messages import tell

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"emstep {__version__}")
        raise typer.Exit


@app.callback()
def emstep(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    """Fit models with hidden variables by the EM algorithm.

    \b
    Examples:
      emstep fit penguins.csv --save model.json --report report.html
      emstep predict model.json penguins.csv -o classified.csv
      emstep fit --help
    """


def _add(name: str, module: str, kind: Any) -> None:
    """Make a command whose options are the fields of `kind`, with those for reading last."""

    def command(**given: Any) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            getattr(import_module(f"emstep.cli.{module}"), name)(kind(**given))
            sys.stdout.flush()
        except KeyboardInterrupt:
            raise typer.Exit(130) from None
        except BrokenPipeError:  # As after `| head`. Python would complain again as it ends.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(141) from None
        except (MemoryError, OSError, ValueError) as error:
            tell(f"emstep: {_reason(error)}")
            raise typer.Exit(2) from None

    fields = inspect.signature(kind).parameters.values()
    fields_in_order = sorted(fields, key=lambda field: hasattr(options.Reading, field.name))
    command.__signature__ = inspect.Signature(fields_in_order)  # type: ignore[attr-defined]
    command.__annotations__ = {field.name: field.annotation for field in fields}
    app.command(name, help=kind.__doc__)(command)


def _reason(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "There is not enough memory. Try fewer columns or components."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or 'Output'}: {error.strerror}."
    return str(error)


_add("fit", "fit", options.Fit)
_add("predict", "use", options.Predict)
_add("impute", "use", options.Impute)
_add("sample", "use", options.Sample)
