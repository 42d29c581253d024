"""Names and numbers as people read them."""

import math
from collections.abc import Sequence
from typing import Any, SupportsFloat

_MOST_DECIMALS = 8
_LARGEST_PLAIN = 1e13


def printable(text: Any) -> str:
    """Spell out control characters, so that a name cannot steer a terminal or reverse a line."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def clipped(text: Any, most: int = 30) -> str:
    """Shorten a name in its middle, since long names often differ only at their ends."""
    whole, end = printable(text), (most - 3) // 2
    return whole if len(whole) <= most else f"{whole[: most - 3 - end]}...{whole[-end:]}"


def count(number: SupportsFloat, noun: str) -> str:
    return f"{round(float(number), 2):,.15g} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[Any], most: int = 12) -> str:
    shown = ", ".join(clipped(name, 60) for name in names[:most])
    return shown + f" and {len(names) - most:,} more" * (len(names) > most)


def percent(share: float) -> str:
    """Round, but never to 0% or 100% from a share that is clearly neither."""
    nearest = min(share, 1 - share)
    return f"{share:.{0 if nearest < 1e-9 else decimals_for(1000 * nearest)}%}"


def decimals_for(size: float) -> int:
    """Return the decimals that show `size` to two digits."""
    return max(1 - math.floor(math.log10(size)), 0) if 0 < size < math.inf else 0


def number(value: float, decimals: int) -> str:
    if value == 0 or not math.isfinite(value):
        return f"{value + 0:g}"
    if decimals <= _MOST_DECIMALS and abs(value) < _LARGEST_PLAIN:
        return f"{value:z.{decimals}f}"
    digits = decimals + math.floor(math.log10(abs(value)))
    return "0" if digits < 0 else f"{value:.{min(digits, 5)}e}"
