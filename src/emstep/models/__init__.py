"""E-steps and M-steps built from families."""
