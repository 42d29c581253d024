"""A model made of parts. All but its E-step follows from theirs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from emstep.arrays import Array
from emstep.families.part import Params, Part
from emstep.models.rows import Rows
from emstep.trees import add

AllParams: TypeAlias = list[Params]  # One entry for each slot.


@dataclass(frozen=True)
class Slot:
    """A part as one model uses it: for `k` components from `first` on, with its constraints."""

    part: Any  # A `Part`; in the leading slots of most models, a `Family`.
    k: int
    first: int = 0
    fixed: Params = field(default_factory=dict)
    prior: Any = None  # Statistics of imagined rows.
    imagined: tuple[Params, float] | None = None  # Their centre and number.

    @property
    def components(self) -> slice:
        return slice(self.first, self.first + self.k)

    def with_prior(self, stats: Any) -> Any:
        return stats if self.prior is None else add(stats, self.prior)

    def m_step(self, stats: Any, params: Params) -> Params:
        part: Part = self.part
        if self.fixed:
            return part.constrained_m_step(self.with_prior(stats), params, self.fixed)
        return part.m_step(self.with_prior(stats), params)


class Prepared(list[Any]):
    """What each part worked out from its parameters for one pass."""


class Composite:
    """Parameters, and statistics, are lists with an entry for each slot.

    Statistics may have further entries after those.
    """

    def __init__(self, slots: Sequence[Slot]) -> None:
        self.slots = list(slots)
        self.may_overshoot = any(slot.part.may_overshoot for slot in slots)
        self._numbered = list(enumerate(slots))  # On a few rows even `zip` shows in a step's time.

    def chunks(self, rows: Rows) -> list[Rows]:
        """Cut rows, between their units, into the threads' units of work."""
        raise NotImplementedError

    def shares(self, rows: Rows) -> Sequence[Any]:
        """Like `chunks`, for `e_step` alone. A model may cut within a unit here."""
        return self.chunks(rows)

    def prepare(self, params: AllParams | Prepared) -> Prepared | None:
        if isinstance(params, Prepared):
            return params
        prepared = Prepared()
        for at, slot in self._numbered:
            if (own := slot.part.prepare(params[at])) is None:
                return None
            prepared.append(own)
        return prepared

    def ready(self, params: AllParams | Prepared) -> Prepared:
        """`prepare`, for parameters that must be valid."""
        if (prepared := self.prepare(params)) is None:
            raise ValueError("The parameters lie outside the model's space.")
        return prepared

    def m_step(self, stats: Sequence[Any], params: AllParams) -> AllParams:
        return [slot.m_step(stats[at], params[at]) for at, slot in self._numbered]

    def q(self, params: AllParams, stats: Sequence[Any]) -> float:
        return float(sum([slot.part.q(params[at], stats[at]) for at, slot in self._numbered]))

    def log_prior(self, params: AllParams) -> float:
        """Up to a constant."""
        total = 0.0
        for at, slot in self._numbered:
            if slot.prior is not None:
                total += slot.part.q(params[at], slot.prior)
        return total

    def project(self, params: AllParams, anchor: AllParams) -> AllParams | None:
        near = [
            slot.part.project(params[at], anchor[at], slot.fixed) for at, slot in self._numbered
        ]
        return None if None in near else near

    def scales(self, params: AllParams) -> AllParams:
        return [slot.part.scales(params[at]) for at, slot in self._numbered]

    def rounding(self, params: AllParams, stats: Sequence[Any]) -> float:
        return float(sum(slot.part.rounding(params[at], stats[at]) for at, slot in self._numbered))

    def flaw(self, params: AllParams, stats: Sequence[Any]) -> str | None:
        for at, slot in self._numbered:
            if flaw := slot.part.flaw(params[at], slot.with_prior(stats[at]), slot.fixed):
                return str(flaw)
        return None

    @cached_property
    def n_parameters(self) -> int:
        return sum(slot.part.n_parameters(slot.k, slot.fixed) for slot in self.slots)

    def reorder(self, params: AllParams, order: Array) -> AllParams:
        """Renumber the components. Every slot must cover them all."""
        return [slot.part.reorder(params[at], order) for at, slot in self._numbered]

    def export(self, params: AllParams) -> Params:
        """Return copies of the parameters under their public keys."""
        return {
            public_key(slot.part, key): value.copy()
            for slot, own in zip(self.slots, params, strict=True)
            for key, value in slot.part.export(own).items()
        }

    def accept(self, given: Mapping[str, Any] | None, option: str) -> AllParams:
        """Check a user's `start` or `fixed`, and sort its arrays into the slots."""
        if given is not None and not isinstance(given, Mapping):
            raise ValueError(f"{option} must be a dict with keys of params_, not {given!r:.60}.")
        accepted: AllParams = [{} for _ in self.slots]
        places = {
            public_key(slot.part, key): (slot, key, own)
            for slot, own in zip(self.slots, accepted, strict=True)
            for key in slot.part.spaces
        }
        for name, value in (given or {}).items():
            if name == "weights" and "membership.coefficient" in (given or ()):
                continue  # In `params_` they are the mean of what the coefficients give.
            if name not in places:
                raise ValueError(f"{option} has the key {name!r}; the keys are {list(places)}.")
            slot, key, own = places[name]
            try:
                accept = slot.part.accept_fixed if option == "fixed" else slot.part.accept
                own[key] = accept(key, np.array(value, np.float64), slot.k)
                if option != "fixed" and np.isnan(own[key]).any():
                    raise ValueError("must hold no NaN")
                if np.isnan(own[key]).all():
                    del own[key]
            except (TypeError, ValueError) as error:
                raise ValueError(f"{option}[{name!r}] {str(error).rstrip('.')}.") from None
        return accepted


def public_key(part: Part, key: str) -> str:
    return f"{part.name}.{key}" if part.name else key
