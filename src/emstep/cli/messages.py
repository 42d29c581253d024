"""What goes to standard error."""

import sys

from emstep.words import printable


def tell(*lines: str) -> None:
    """Print each line once, and so that no name in it can steer a terminal."""
    for line in dict.fromkeys(lines):
        print(printable(line), file=sys.stderr)
