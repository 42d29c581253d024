"""What latent class papers report."""


class ClassStatistics:
    """Statistics of a fitted mixture."""
