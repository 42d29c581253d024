"""For which models the information is quick, and for which it would take minutes or gigabytes."""

from typing import Any

from emstep.families.part import Params
from emstep.inference.local.constraints import declared_axes
from emstep.inference.local.terms import has_gradient
from emstep.models.composite import AllParams, Composite, Slot
from emstep.trees import flatten

_MOST_PARAMETERS = 5000
_MOST_ENTRIES = 100_000  # Each parameter takes some arithmetic on all of them.
_MOST_WITHOUT_GRADIENT = 500  # These two take differences for every pair of parameters.
_MOST_CURVED = 250
_QUICK_PARAMETERS = 120
_QUICK_WORK = 1e9  # Rows times parameters times passes.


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
        if count > _MOST_CURVED and _is_curved(slot, own):
            why = " under a structure that ties volumes, shapes or axes"
            _require(count, _MOST_CURVED, f"parameters in {part.name!r}", why)


def is_quick(model: Composite, params: AllParams, n_rows: int, n_steps: int) -> bool:
    """Say whether the information takes about a second at most, so that nobody need ask for it."""
    p = model.n_parameters
    passes = 2 * p + 100 + 5 * n_steps  # A slow fit is slow to polish.
    if p > _QUICK_PARAMETERS or n_rows * p * passes > _QUICK_WORK:
        return False
    return 2 * p <= _QUICK_PARAMETERS or not any(map(_is_curved, model.slots, params))


def n_rotations(slot: Slot) -> int:
    """Count the lines that `n_parameters` leaves out because they only rotate factors."""
    return slot.part.n_redundant(slot.k, slot.fixed) if hasattr(slot.part, "n_redundant") else 0


def _is_curved(slot: Slot, params: Params) -> bool:
    """Say whether the part has fewer parameters than straight lines to move along."""
    count = slot.part.n_parameters(slot.k, slot.fixed) + n_rotations(slot)
    return bool(params) and len(declared_axes(slot, params)) > count


def _require(count: int, most: int, what: str, why: str = "") -> None:
    if count > most:
        raise ValueError(
            f"The model has {count:,} {what}. Standard errors and identifiability are worked out "
            f"for at most {most:,}{why}."
        )
