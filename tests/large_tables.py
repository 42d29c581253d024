"""Simulated tables for the tests of streams and clusters."""

import numpy as np
import pandas as pd


def mixed(n, seed=0):
    """Three clusters in sorted order, with gaps, and a category that only the last row has."""
    rng = np.random.default_rng(seed)
    z = np.sort(rng.choice(3, n, p=[0.5, 0.3, 0.2]))
    frame = pd.DataFrame(rng.normal(size=(n, 2)) + 3 * np.c_[z, z % 2], columns=["x", "y"])
    frame["kind"] = np.array(list("abcd"))[z + (rng.random(n) < 0.3)]
    frame["count"] = rng.poisson(2 + 3 * z)
    frame.loc[rng.random(n) < 0.02, "y"] = np.nan
    frame.loc[n - 1, "kind"] = "late"
    return frame


def chains(lengths, seed=0):
    """Sequences from two sticky states, numbered in the column "who"."""
    rng = np.random.default_rng(seed)
    n = sum(lengths)
    states = np.cumsum(rng.random(n) < 0.05) % 2
    who = np.repeat(np.arange(len(lengths)), lengths)
    return pd.DataFrame({"x": rng.normal(size=n) + 2.5 * states, "who": who})
