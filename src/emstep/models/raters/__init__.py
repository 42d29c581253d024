"""Dawid and Skene's model of raters."""
