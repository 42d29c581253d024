"""From the options that name families, fixed values and priors to a model's slots."""

import copy
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from emstep.data.table import Table
from emstep.errors import DataError
from emstep.families.base import Family
from emstep.models.composite import AllParams, Composite, Slot


def as_families(families: Any) -> list[Family]:
    listed = list(families) if isinstance(families, (list, tuple)) else [families]
    if not listed or not all(isinstance(family, Family) for family in listed):
        raise ValueError(
            f"Families must be a list such as [Gaussian(['x'])], not {families!r:.80}."
        )
    return listed


def unclaimed(
    table: Table, families: Sequence[Family], reserved: Sequence[Hashable]
) -> list[Hashable]:
    """Return the columns that no family names, for one that names none."""
    taken = {*reserved, *(name for family in families for name in family.columns + family.inputs)}
    return [name for name in table.names if name not in taken]


def with_columns(
    families: Sequence[Family], table: Table, reserved: Sequence[Hashable]
) -> list[Family]:
    """Return copies of families that are independent given the component, each with its columns."""
    rest = unclaimed(table, families, reserved)
    families = [copy.copy(family) for family in families]
    for family in families:
        family.columns = family.columns or rest
        if not family.columns:
            raise ValueError(f"No column is left for {family!r}.")
    names = [name for family in families for name in family.columns]
    if len(set(names)) < len(names):
        name = Counter(names).most_common(1)[0][0]
        raise ValueError(f"Column {name!r} is given to the families more than once.")
    for name in table.blank_columns(names):
        raise DataError(f"Column {name!r} is empty in every row.")
    return families


def require_parameters(families: Sequence[Family]) -> None:
    for family in families:
        if not family.spaces:
            raise ValueError(
                f"{family!r} has no parameters, so every component would be the same in it. "
                "Give it a component of its own, with Mixture(components=[...])."
            )


def name_apart(families: Sequence[Family]) -> None:
    """Give bound families that share a name the prefixes name, name_2, name_3 and so on."""
    seen: Counter[str] = Counter()
    for family in families:
        seen[family.name] += 1
        if seen[family.name] > 1:
            family.name += f"_{seen[family.name]}"


def constrain(
    slots: Sequence[Slot], fixed: Any, prior: Any, pooled: Callable[[], AllParams]
) -> list[Slot]:
    """Put the options `fixed` and `prior` into slots. `pooled` gives priors their centres."""
    if fixed is not None:
        held = Composite(slots).accept(fixed, "fixed")
        slots = [replace(slot, fixed=own) for slot, own in zip(slots, held, strict=True)]
    if prior is None:
        return list(slots)
    names = [slot.part.name or next(iter(slot.part.spaces)) for slot in slots]
    priors = prior if isinstance(prior, Mapping) else {n: prior for n in names if n != "membership"}
    if unknown := [name for name in priors if name not in names]:
        raise ValueError(f"prior has the key {unknown[0]!r}; the keys are {names}.")
    return [
        _with_prior(slot, name, priors[name], centre) if name in priors else slot
        for slot, name, centre in zip(slots, names, pooled(), strict=True)
    ]


def _with_prior(slot: Slot, name: str, prior: Any, pooled: dict[str, Any]) -> Slot:
    given = dict(prior) if isinstance(prior, Mapping) else {"rows": prior}
    rows = given.pop("rows", 1.0)
    if not (isinstance(rows, Real) and 0 <= float(rows) < np.inf):
        raise ValueError(
            f"The prior for {name!r} must be a number of rows from 0, not {rows!r:.60}."
        )
    prefix = slot.part.name and f"{slot.part.name}."
    centre = Composite([slot]).accept(
        {prefix + key: value for key, value in given.items()}, "prior"
    )
    imagined = slot.part.prior_centre(pooled) | centre[0], float(rows)
    statistics = slot.part.prior_statistics(*imagined)
    if statistics is None:
        raise ValueError(
            f"{name!r} has no conjugate prior. Give prior as a dict that names the other parts."
        )
    return replace(slot, prior=statistics, imagined=imagined)
