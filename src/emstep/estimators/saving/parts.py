"""Families and other parts with their parameters, to and from a file."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.estimators.columns.aside import Aside
from emstep.estimators.columns.design import MixtureDesign
from emstep.estimators.saving import schema
from emstep.families.part import Params, Part
from emstep.families.spaces import Domain, Space, checked
from emstep.models.composite import AllParams, Slot
from emstep.models.strays import Strays
from emstep.models.strays.fences import Fences, Hole


class Assembly:
    """A model's slots and parameters, gathered part by part."""

    def __init__(self) -> None:
        self.slots: list[Slot] = []
        self.params: AllParams = []

    def add(self, part: Part, saved: schema.Estimated, k: int, first: int = 0) -> None:
        params = _read(part, saved.parameters, k)
        if part.prepare(params) is None:
            raise ValueError(f"the parameters of {part.name} lie outside its space")
        imagined = (
            (_centre(part, saved.prior, params, k), saved.prior.rows) if saved.prior else None
        )
        prior = imagined and part.prior_statistics(*imagined)
        fixed = _read(part, saved.fixed, k, is_partial=True)
        self.slots.append(Slot(part, k, first, fixed, prior, imagined))
        self.params.append(params)

    def add_families(self, families: Sequence[schema.FittedFamily], k: int) -> MixtureDesign:
        owners = [-1 if saved.component is None else saved.component for saved in families]
        is_unlike = owners[0] >= 0
        if owners != sorted(owners) or set(owners) != set(range(k) if is_unlike else [-1]):
            raise ValueError("the families do not cover the components in order")
        lists: list[list[Any]] = [[] for _ in set(owners)]
        for saved in families:
            family = saved.family
            if not family.columns or not isinstance(family.name, str):
                raise ValueError(f"{family!r:.80} needs columns and a name")
            family.recall(saved.learnt)
            self.add(family, saved.estimated, 1 if is_unlike else k, saved.component or 0)
            lists[saved.component or 0].append(family)
        for own in lists:
            require_distinct([name for family in own for name in family.columns], "columns")
        require_distinct([saved.family.name for saved in families], "families' names")
        design = MixtureDesign(lists, is_unlike)
        design._check_comparable()
        design.slots(k)  # It refuses a family that cannot tell like components apart.
        return design


def write_part(slot: Slot, params: Params) -> schema.Estimated:
    def named(arrays: Params) -> Params:
        return {slot.part.saved_as(key)[0]: value for key, value in arrays.items()}

    prior = slot.imagined and schema.Prior(rows=slot.imagined[1], centre=named(slot.imagined[0]))
    return schema.Estimated(parameters=named(params), fixed=named(slot.fixed), prior=prior)


def write_families(
    slots: Sequence[Slot], params: AllParams, is_unlike: bool
) -> list[schema.FittedFamily]:
    return [
        schema.FittedFamily(
            family=slot.part,
            component=slot.first if is_unlike else None,
            learnt=slot.part.learnt(),
            estimated=write_part(slot, own),
        )
        for slot, own in zip(slots, params, strict=False)
    ]


def write_aside(aside: Aside | None, rows: Array) -> schema.SetAside | None:
    if not aside:
        return None
    strays = aside.strays
    return schema.SetAside(
        columns=aside.columns,
        points=strays.points.tolist(),
        fences=strays.fences.bounds.tolist(),
        holes=[schema.Hole(*hole) for hole in strays.fences.holes],
        log_ranges=strays.log_ranges.tolist(),
        log_beyond=strays.log_beyond,
        shares=strays.shares.tolist(),
        rows=rows.tolist(),
    )


def read_aside(saved: schema.SetAside | None, design: MixtureDesign) -> tuple[Aside | None, Array]:
    if not saved:
        return None, np.empty(0, np.intp)
    m, d = len(saved.points), len(saved.columns)
    fences = np.array(saved.fences)
    shares = checked(saved.shares, "shares", Domain.PROBABILITY, m + 1)
    is_fenced = fences.shape == (2, d) and (fences[0] <= fences[1]).all()
    holes = tuple(Hole(hole.column, hole.low, hole.high) for hole in saved.holes)
    is_fenced &= all(hole.column < d and hole.low < hole.high for hole in holes)
    if not (is_fenced and d and set(saved.columns) <= set(design.columns) and shares.sum() < 1):
        raise ValueError("set_aside does not suit the model's columns")
    points = checked(saved.points or np.empty((0, d)), "points", Domain.REAL, m, d)
    log_ranges = checked(saved.log_ranges, "log_ranges", Domain.REAL, d)
    strays = Strays(points, Fences(fences, holes), log_ranges, saved.log_beyond, shares)
    return Aside(saved.columns, strays), np.array(saved.rows, np.intp)


def require_distinct(values: Sequence[Any], what: str) -> None:
    if len(set(values)) < len(values):
        raise ValueError(f"the {what} are not distinct")


def _centre(part: Part, prior: schema.Prior, params: Params, k: int) -> Params:
    """A prior may leave out the parameters that it leaves free by default."""
    needed = part.prior_centre(params)
    free = {part.saved_as(key)[0]: params[key] for key in params if key not in needed}
    centre = _read(part, free | prior.centre, k)
    return {key: centre[key] for key in centre if part.saved_as(key)[0] in prior.centre}


def _read(part: Part, saved: schema.Arrays, k: int, *, is_partial: bool = False) -> Params:
    """With `is_partial`, arrays may be absent and entries NaN."""
    places = {part.saved_as(key)[0]: key for key in part.spaces}
    if not (saved.keys() <= places.keys() if is_partial else saved.keys() == places.keys()):
        raise ValueError(f"it has the parameters {list(saved)!r:.80}, but needs {list(places)}")
    return {
        key: _array(saved[name], f"{part.name} {name}", part.saved_as(key)[1], k, is_partial)
        for name, key in places.items()
        if name in saved
    }


def _array(value: Any, name: str, space: Space, k: int, is_partial: bool) -> Array:
    array, name = np.array(value, np.float64), name.strip()
    checked(np.nan_to_num(array) if is_partial else array, name, Domain.REAL, k, *space.shape)
    if not space.contains(array) or (~np.asarray(space.used) & (abs(array) > 0)).any():
        raise ValueError(f"{name} must be {space.domain.value}")
    if (space.shared & (abs(array - array[0]) > 1e-9 * abs(array[0]))).any():
        raise ValueError(f"{name} differs between components in an entry that they share")
    return array
