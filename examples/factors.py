"""Find the traits behind a simulated questionnaire in which a tenth of the answers are empty."""

import numpy as np
import pandas as pd

from emstep import FactorAnalysis

rng = np.random.default_rng(0)
traits = rng.normal(size=(800, 3))
answers = pd.DataFrame(
    np.repeat(traits, 4, axis=1) + rng.normal(0, 0.8, (800, 12)),
    columns=[f"{trait} {number}" for trait in ("mood", "sleep", "focus") for number in range(4)],
).mask(rng.random((800, 12)) < 0.1)

model = FactorAnalysis(range(1, 5), rotation="varimax").fit(answers)
print(model.summary())

matches = abs(np.corrcoef(model.transform(answers).T, traits.T)[:-3, -3:]).max(0)
print("\nEach trait's correlation with its factor's scores:", matches.round(2))
