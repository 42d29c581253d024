"""Distributions for the components of a mixture or the states of a chain."""
