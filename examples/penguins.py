"""Clusters in a mixed table with gaps: 344 penguins from three islands of the Palmer Archipelago.

The table has four measurements, the island and the sex, but not the species. Two birds were never
measured, and eleven have no recorded sex. None is dropped.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from emstep import Mixture

birds = pd.read_csv(Path(__file__).with_name("penguins.csv"))

# The measurements become one Gaussian block, and the text columns categories.
model = Mixture(3).fit(birds)
print(model.summary())

print("\nThe heavy birds all live on Biscoe. Among the rest, the strongest divide is sex:")
print(
    pd.crosstab(
        [birds["sex"].fillna("unknown"), birds["island"]],
        model.predict(birds),
        colnames=["cluster"],
    )
)

gaps = birds.isna().any(axis=1)
print("\nThe rows with gaps, filled from the rest of each row:")
print(model.impute(birds)[gaps].round(1).to_string())

# To see how good such guesses are, hide a fifth of the masses and fit again.
mass = birds["body_mass_g"]
hidden = (np.random.default_rng(0).random(len(birds)) < 0.2) & mass.notna()
masked = birds.assign(body_mass_g=mass.mask(hidden))
guesses = Mixture(3).fit(masked).impute(masked)["body_mass_g"]
print(f"\nMean error over {hidden.sum()} hidden masses:")
print(f"  from the mixture        {(guesses - mass)[hidden].abs().mean():4.0f} g")
print(f"  from the column's mean  {(mass[~hidden].mean() - mass)[hidden].abs().mean():4.0f} g")
