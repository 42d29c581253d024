"""The program. Heavy imports wait until a command runs."""

import atexit
import gc
import io
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

import click

from emstep import __version__, process
from emstep.cli import options
from emstep.cli.messages import tell


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, message="emstep %(version)s")
def app() -> None:
    """Fit models with hidden variables by the EM algorithm.

    \b
    Examples:
      emstep fit penguins.csv --save model.json --report report.html
      emstep predict model.json penguins.csv -o classified.csv
      emstep fit --help
    """


def run() -> None:
    """Be the whole process. On a small file its start and end take most of the time."""
    process.is_command = True
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Every job holds BLAS to one anyway.
    gc.disable()  # Until the imports are done: the collector would search them again and again.
    for number in signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM):
        if signal.getsignal(number) is signal.SIG_DFL:  # That would leave temporary files behind.
            signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    try:
        app()
    except SystemExit as end:  # Files are closed by now, so modules need not be taken apart.
        atexit._run_exitfuncs()
        for stream in sys.stdout, sys.stderr:
            with suppress(OSError):
                stream.flush()
        os._exit(int(end.code or 0))


def _add(name: str, module: str, kind: Any) -> None:
    """Make a command whose options are the fields of `kind`."""

    def command(**given: Any) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            work = getattr(import_module(f"emstep.cli.{module}"), name)
            if process.is_command:
                gc.freeze()
                gc.enable()
            work(kind(**given))
            sys.stdout.flush()
        except KeyboardInterrupt:
            sys.exit(130)
        except BrokenPipeError:  # As after `| head`.
            sys.exit(141)
        except (MemoryError, OSError, ValueError) as error:
            tell(f"emstep: {_reason(error)}")
            sys.exit(2)

    app.command(name, params=options.parameters(kind), help=kind.__doc__)(command)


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
