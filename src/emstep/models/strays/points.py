"""Finding a point that many rows share exactly, such as all zeros for "no reading"."""

import numpy as np

from emstep.arrays import Array
from emstep.models.rows import Rows

_SAMPLE = 4096
_MOST_POINTS = 5


def repeated_points(rows: Rows) -> Array:
    """Return the (m, d) points that are too frequent to be the work of chance and rounding."""
    none = np.empty((0, rows.blocks[0].shape[1]))
    if rows.weights is None:  # One column may show that no row repeats often enough.
        first = np.sort(_sample(Rows((rows.blocks[0][:, 0],))).blocks[0])
        if not (first[(run := int(least_repeats(len(first))) - 1) :] == first[:-run]).any():
            return none
    rows = _sample(rows)
    block, least = rows.blocks[0], least_repeats(rows.total)
    complete = ~np.isnan(block).any(1)
    _, examples, codes = np.unique(rows.fingerprints()[complete], True, True)
    points = block[complete][examples].astype(np.float64)
    counts = np.bincount(codes, rows.unit_weights()[complete])
    if len(points) < 10:
        return none
    steps = [np.diff(np.unique(column)) for column in points.T]
    on_lattice = all(np.median(gaps) < 1.5 * gaps.min() for gaps in steps if len(gaps))
    cells = points / [gaps.min() if len(gaps) else 1 for gaps in steps]
    least = least if on_lattice else max(least, 5 * np.sort(counts)[-_MOST_POINTS - 1])
    apart = 3.5 if on_lattice else 12  # Sparse whole numbers leave wide gaps by chance.
    found = [
        at for at in np.flatnonzero(counts >= least).tolist() if _is_spike(cells, counts, at, apart)
    ]
    is_rare = len(found) <= _MOST_POINTS and counts[found].sum() < 0.9 * rows.total
    return points[found] if is_rare else none


def _sample(rows: Rows) -> Rows:
    return rows.sample(_SAMPLE, np.random.default_rng(0)) if rows.n_rows > _SAMPLE else rows


def least_repeats(n: float) -> float:
    return max(n / 200, min(max(n / 12, 5), 10))


def _is_spike(cells: Array, counts: Array, at: int, apart: float) -> bool:
    """Say whether rounding cannot explain a count. `cells` are the points in rounding steps."""
    steps = abs(cells - cells[at]).max(1)
    steps[at] = np.inf
    if steps.min() > apart:
        return True
    near, beyond = (counts[abs(steps - ring) < 0.5].max(initial=0) for ring in (1, 2))
    # A tight cluster has nothing beyond its neighbours, and skewed data falls steeply but evenly.
    stands_out = beyond > 0 and counts[at] >= 10 * max(near, beyond) * max(near / beyond, 1)
    return bool(stands_out and counts[at] == counts.max())
