"""What every estimator has."""
