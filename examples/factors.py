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

# A factor too many may end in a Heywood case, of which the fit warns.
fits = [FactorAnalysis(q, rotation="varimax").fit(answers) for q in range(1, 5)]
for fit in fits:
    print(f"n_factors = {fit.n_factors}: BIC {fit.bic_:.1f}")

model = min(fits, key=lambda fit: fit.bic_)
print(f"\n{model.summary()}")

matches = abs(np.corrcoef(model.transform(answers).T, traits.T)[:-3, -3:]).max(0)
print("\nEach trait's correlation with its factor's scores:", matches.round(2))
