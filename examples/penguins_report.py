"""A report on 344 penguins, and the README's picture of them.

    python examples/penguins_report.py [penguins.png | penguins.html]

It writes the file that is named, or else both to a temporary folder.
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd

from emstep import Mixture

birds = pd.read_csv(Path(__file__).with_name("penguins.csv"))
model = Mixture(range(1, 7)).fit(birds.drop(columns=["island", "sex"]))
print(model.summary())

paths = [Path(name) for name in sys.argv[1:2]]
if not paths:
    folder = Path(tempfile.mkdtemp(prefix="penguins-"))
    paths = [folder / "penguins.png", folder / "penguins.html"]
for path in paths:
    if path.suffix == ".html":
        model.report(path, title="Palmer penguins")
    else:
        model.plot().savefig(path, dpi=120)
    print(f"Wrote {path}")
