"""Recover true labels from a simulated crowd in which a third of the raters guess."""

import numpy as np
import pandas as pd

from emstep import DawidSkene

rng = np.random.default_rng(0)
animals = np.array(["bird", "cat", "dog"])
truth = rng.choice(animals, 2000, p=[0.2, 0.3, 0.5])
care = np.repeat([0.85, 0.6, 0.0], 5)  # The chance that a rater looks before answering.

photo, rater = np.repeat(np.arange(2000), 5), rng.integers(15, size=10_000)
answer = np.where(rng.random(10_000) < care[rater], truth[photo], rng.choice(animals, 10_000))
ratings = pd.DataFrame({"photo": photo, "rater": rater, "answer": answer})

model = DawidSkene("photo", "rater", "answer").fit(ratings)
print(model.summary())

vote = pd.crosstab(photo, answer).idxmax(axis=1)
items = model.item_table(ratings)
print(
    f"\nRight: {(vote == truth).mean():.1%} by vote, {(items['label'] == truth).mean():.1%} here."
)
print("\nThe photos most worth another look:", items.nsmallest(5, "probability"), sep="\n")
