"""Fits as people read them."""
