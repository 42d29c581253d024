"""The sizes of model beyond which the information would take many minutes, or gigabytes."""

from typing import Any

from emstep.inference.local.constraints import declared_axes
from emstep.inference.local.terms import has_gradient
from emstep.models.composite import Composite, Slot
from emstep.trees import flatten

_MOST_PARAMETERS = 5000
_MOST_ENTRIES = 100_000  # Each parameter takes some arithmetic on all of them.
_MOST_WITHOUT_GRADIENT = 500  # These two take differences for every pair of parameters.
_MOST_CURVED = 250


def require_measurable(model: Any, params: Any) -> None:
    n_entries = len(flatten(params, params))
    if not isinstance(model, Composite):
        _require(n_entries, _MOST_WITHOUT_GRADIENT, "parameters", " in a model of your own")
        return
    _require(model.n_parameters, _MOST_PARAMETERS, "parameters")
    _require(n_entries, _MOST_ENTRIES, "parameters, if each component's copies are counted")
    for slot, own in zip(model.slots, params, strict=True):
        part, count = slot.part, slot.part.n_parameters(slot.k, slot.fixed)
        if own and not has_gradient(part):
            why = " in a family without a gradient method"
            _require(count, _MOST_WITHOUT_GRADIENT, f"parameters in {part.name!r}", why)
        if count > _MOST_CURVED and len(declared_axes(slot, own)) > count + n_rotations(slot):
            why = " under a structure that ties volumes, shapes or axes"
            _require(count, _MOST_CURVED, f"parameters in {part.name!r}", why)


def n_rotations(slot: Slot) -> int:
    """Count the lines that `n_parameters` leaves out because they only rotate factors."""
    return slot.part.n_redundant(slot.k, slot.fixed) if hasattr(slot.part, "n_redundant") else 0


def _require(count: int, most: int, what: str, why: str = "") -> None:
    if count > most:
        raise ValueError(
            f"The model has {count:,} {what}. Standard errors and identifiability are worked out "
            f"for at most {most:,}{why}."
        )
