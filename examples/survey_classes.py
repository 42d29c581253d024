"""Latent classes in a simulated survey of how people get around a town.

Six questions are answered from 1 (never) to 5 (daily), and -9 means "no answer". The town wants to
know what kinds of traveller it has, and how many of each. The respondents are simulated from three
kinds, so the fit can be checked against the truth.
"""

import numpy as np
import pandas as pd

from emstep import Mixture

QUESTIONS = ["drives", "parks_in_town", "takes_bus", "takes_train", "cycles", "walks"]
USUAL_ANSWERS = {
    "driver": [5, 4, 1, 1, 1, 2],
    "commuter": [2, 1, 4, 5, 1, 3],
    "cyclist": [1, 1, 2, 2, 5, 4],
}

rng = np.random.default_rng(0)
kinds = rng.choice(list(USUAL_ANSWERS), 1500, p=[0.5, 0.3, 0.2])
answers = rng.normal([USUAL_ANSWERS[kind] for kind in kinds], 1.3).round().clip(1, 5).astype(int)
answers[rng.random(answers.shape) < 0.08] = -9
survey = pd.DataFrame(answers, columns=QUESTIONS)

# Codes from 1 to 5 are taken as categories. The prior keeps a rare answer possible in every class.
model = Mixture(range(1, 6), missing=-9, prior=1).fit(survey)
print(model.selection_[["n_components", "log_likelihood", "bic"]].round(1).to_string(index=False))
print(f"\nBIC chooses {model.n_components_} classes. Their shares, and their mean answers:")
profiles = pd.DataFrame(model.params_["categorical.p"] @ np.arange(1, 6), columns=QUESTIONS)
profiles.insert(0, "share", model.params_["weights"])
print(profiles.round(2).to_string())

print("\nThe classes against the simulated truth:")
print(pd.crosstab(kinds, model.predict(survey), rownames=["truth"], colnames=["class"]))

hurried = pd.DataFrame([[-9, -9, 4, -9, 1, -9]], columns=QUESTIONS)
print("\nSomeone says only that they often take the bus and never cycle.")
print("Class probabilities:", model.predict_proba(hurried)[0].round(2))
print("Likeliest answers:", model.impute(hurried).astype(int).iloc[0].to_dict())
