"""What goes to standard error."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from emstep.errors import FitWarning
from emstep.report.words import printable


def tell(*lines: str) -> None:
    """Print each line once, and so that no name in it can steer a terminal."""
    for line in dict.fromkeys(lines):
        print(printable(line), file=sys.stderr)


@contextmanager
def held_warnings() -> Iterator[list[str]]:
    """Gather warnings, so that a command that fails prints its error and nothing else."""
    held: list[str] = []
    with warnings.catch_warnings(action="always", category=FitWarning):
        warnings.showwarning = lambda message, *_, **__: held.append(str(message))
        yield held
