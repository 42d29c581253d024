"""The exceptions and warnings that emstep raises."""


class DataError(ValueError):
    """The data cannot be used. The message names the column, row and value where there is one."""


class AscentError(ArithmeticError):
    """A plain EM step broke the proof of ascent, so the model's E-step or M-step is wrong."""


class FitWarning(UserWarning):
    """The fit finished, with something that a reader of its results should know."""
