"""How far to trust a fit."""


class Uncertainty:
    """The methods on uncertainty that every estimator has."""
