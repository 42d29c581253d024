"""Which combinations of the parameters the data leaves free."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emstep.arrays import Array
from emstep.inference.information import BOUNDARY, Information
from emstep.inference.local.lines import pivoted_qr
from emstep.words import listed

_MOST = 8  # Lines, and names in a line.


@dataclass(frozen=True, repr=False)
class Identifiability:
    """Whether other parameters near the fit explain the data equally well.

    Attributes:
        rank: Of the information. A parameter that a boundary holds counts as determined.
        n_parameters: The nominal count of free parameters.
        missing_information: The largest fraction of the information on an identified combination
            that the hidden variables take away. It is plain EM's rate of convergence.
        free: For each combination that the data leaves free, how far it moves each parameter.
        on_boundary: The parameters that lie on a boundary.
        n_rotations: How many of `free` only rotate factors. `n_parameters` leaves them out.
        has_prior: Whether a prior's information is counted too.
    """

    rank: int
    n_parameters: int
    missing_information: float
    free: list[dict[str, float]]
    on_boundary: list[str]
    n_rotations: int = 0
    has_prior: bool = False

    @staticmethod
    def of(
        information: Information,
        names: Sequence[str],
        n_parameters: int,
        n_rotations: int = 0,
        has_prior: bool = False,
    ) -> "Identifiability":
        lines = _simplest(information.free, information.complete_errors)
        return Identifiability(
            n_parameters - max(len(lines) - n_rotations, 0),
            n_parameters,
            information.missing_fraction(),
            [
                {names[at]: float(line[at]) for at in np.flatnonzero(line).tolist()}
                for line in lines
            ],
            [names[at] for at in np.flatnonzero(information.notes == BOUNDARY).tolist()],
            n_rotations,
            has_prior,
        )

    @property
    def identified(self) -> bool:
        return self.rank == self.n_parameters

    @property
    def verdict(self) -> str:
        """One sentence."""
        return (
            f"The model is {'' if self.identified else 'not '}identified at this fit: the "
            f"information{', with that of the prior,' * self.has_prior} has rank {self.rank} of "
            f"{self.n_parameters}."
        )

    def __repr__(self) -> str:
        lines = [self.verdict]
        if not self.identified:
            lines.append("The likelihood does not fall when the parameters move in these ratios:")
            for line in self.free[:_MOST]:
                lines.append(
                    "  " + listed([f"{name} {by:+.3g}" for name, by in line.items()], _MOST)
                )
            lines += [f"  and {len(self.free) - _MOST} more"] * (len(self.free) > _MOST)
        if self.n_rotations:
            lines.append("The loadings are determined only up to a rotation of the factors.")
        if self.on_boundary:
            lines.append(f"Held on a boundary: {listed(self.on_boundary, _MOST)}.")
        if self.missing_information >= 0:
            lines.append(
                f"The fraction of missing information is {self.missing_information:.4f}"
                f"{'' if self.identified else ' in what is identified'}, which is plain EM's "
                "rate of convergence."
            )
        return "\n".join(textwrap.fill(line, 96, subsequent_indent="    ") for line in lines)


def _simplest(free: Array, errors: Array) -> Array:
    """Return lines that span the columns of `free`, each with a value that only it moves, by 1."""
    if not free.shape[1]:
        return free.T
    units = np.maximum(errors, abs(free).max(1)) + 1e-300
    leads = np.sort(pivoted_qr(free.T / units)[1][: free.shape[1]])
    lines = np.linalg.pinv(free[leads].T / units[leads]) @ (free.T / units)
    return np.asarray(np.where(abs(lines) > 1e-3, lines, 0) * units / units[leads, None])
