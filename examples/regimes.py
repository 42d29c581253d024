"""Find calm and turbulent regimes in simulated daily returns, and forecast the next days."""

import numpy as np
import pandas as pd

from emstep import Gaussian, HiddenMarkov, Poisson

# Simulated: five series that alternate between calm spells of about 60 days and rough ones of 20.
rng = np.random.default_rng(0)
spells = rng.geometric(np.tile([1 / 60, 1 / 20], 100))
is_rough = np.repeat(np.tile([False, True], 100), spells)[:4000]
days = pd.DataFrame(
    {
        "market": np.repeat(list("ABCDE"), 800),
        "change": rng.normal(np.where(is_rough, -0.2, 0.05), np.where(is_rough, 2.0, 0.7)),
        "alerts": rng.poisson(np.where(is_rough, 1.5, 0.5)),
    }
)
days.loc[rng.random(len(days)) < 0.05, "change"] = np.nan

model = HiddenMarkov(range(1, 5), [Gaussian("change"), Poisson("alerts")])
model.fit(days, sequence="market")
print(model.summary())

# States come out by falling occupancy, so the rough one is state 1.
in_hindsight = model.predict(days, sequence="market") == 1
on_the_day = model.filter_proba(days, sequence="market")[:, 1] > 0.5
print(f"\nRegime right in hindsight: {np.mean(in_hindsight == is_rough):.1%}")
print(f"Regime right on the day:   {np.mean(on_the_day == is_rough):.1%}")
print("Mean spell, in days:", (1 / (1 - model.params_["transition"].diagonal())).round(1), "\n")
print(model.forecast(days, steps=2, sequence="market").round(3))
