"""Time read_table on a million rows and ten columns, against the bare library readers.

Run: python benchmarks/reading.py
"""

import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from emstep.data.files import read_table

ROWS = 1_000_000


def tables() -> dict[str, pa.Table]:
    rng = np.random.default_rng(0)
    numbers = {f"x{at}": rng.normal(size=ROWS).round(6) for at in range(10)}
    mixed = numbers | {
        "x6": pa.array(numbers["x6"], mask=rng.random(ROWS) < 0.05),
        "x7": rng.poisson(20, ROWS),
        "x8": pa.array(["Zürich", "Bern", "Genève", "Basel"]).take(rng.integers(4, size=ROWS)),
        "x9": pa.array(["yes", "no"]).take(rng.integers(2, size=ROWS)),
    }
    return {"numbers": pa.table(numbers), "gaps, counts, quoted text": pa.table(mixed)}


def read_with_arrow(path: Path) -> pd.DataFrame:
    return pyarrow.csv.read_csv(path).to_pandas()


def best_seconds(read: Callable[[Path], object], path: Path, repeat: int) -> float:
    return min(timeit.repeat(partial(read, path), number=1, repeat=repeat))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for name, table in tables().items():
            pyarrow.csv.write_csv(table, path)
            ours = best_seconds(read_table, path, 4)
            arrow = best_seconds(read_with_arrow, path, 4)
            pandas = best_seconds(pd.read_csv, path, 2)
            print(f"{name}: {ours:.2f} s, {ours / arrow:.2f}x Arrow, {ours / pandas:.2f}x pandas")
    small = Path(__file__).parents[1] / "examples" / "penguins.csv"
    print(f"penguins.csv: {1000 * best_seconds(read_table, small, 20):.1f} ms")


if __name__ == "__main__":
    main()
