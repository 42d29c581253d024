"""The exceptions and warnings that emstep raises."""

import sys
import warnings


class DataError(ValueError):
    """The data cannot be used. The message names the column, row and value where there is one."""


class AscentError(ArithmeticError):
    """A plain EM step broke the proof of ascent, so the model's E-step or M-step is wrong."""


class FitWarning(UserWarning):
    """The fit finished, with something that a reader of its results should know."""


def warn(message: str, category: type[Warning] = FitWarning) -> None:
    """Warn at the user's own line, however deep in the package the cause was found."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("emstep."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
