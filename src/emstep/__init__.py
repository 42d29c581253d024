"""Maximum-likelihood fitting with hidden variables by the EM algorithm."""

from emstep.errors import AscentError, DataError, FitWarning

__all__ = ["AscentError", "DataError", "FitWarning"]
