"""A mixture's families, and how a table becomes rows for them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.data.table import Table
from emstep.estimators.columns import layout
from emstep.estimators.inputs.units import Units, require_constant
from emstep.families.base import Family
from emstep.families.proportions import Proportions
from emstep.models.composite import Slot
from emstep.models.rows import Rows


@dataclass(frozen=True)
class MixtureDesign:
    """`lists` holds one list of families for all components, or if `is_unlike` one for each."""

    lists: list[list[Family]]
    is_unlike: bool
    membership: Any = None

    @property
    def families(self) -> list[Family]:
        return [family for families in self.lists for family in families]

    @property
    def columns(self) -> list[Hashable]:
        """The columns that are modelled."""
        return [name for family in self.lists[0] for name in family.columns]

    @property
    def inputs(self) -> list[Hashable]:
        parts = self.families + [self.membership] * bool(self.membership)
        return list(dict.fromkeys(name for part in parts for name in part.inputs))

    def with_columns(self, table: Table, reserved: Sequence[Hashable]) -> "MixtureDesign":
        reserved = [*reserved, *self.inputs]
        lists = [layout.with_columns(families, table, reserved) for families in self.lists]
        design = replace(self, lists=lists)
        if not self.is_unlike:
            return design
        design._check_comparable()
        tying = [type(family) for family in design.families if family.ties_components]
        for kind in (kind for kind in tying if tying.count(kind) > 1):
            raise ValueError(
                f"Each of the components has a {kind.__name__} of its own, so they cannot share "
                "parameters. Use n_components, or a form that shares none, such as 'full'."
            )
        return design

    def bind(self, table: Table) -> "MixtureDesign":
        seen = self._views(table)[0]
        lists = [[family.bind(seen[family.is_continuous]) for family in own] for own in self.lists]
        design = MixtureDesign(
            lists, self.is_unlike, self.membership and self.membership.bind(table)
        )
        layout.name_apart(design.families)
        return design

    def slots(self, k: int) -> list[list[Slot]]:
        """Return the slots of each model of k components among which to choose."""
        if k > 1 and not self.is_unlike:
            layout.require_parameters(self.families)
        firsts = [j for j, families in enumerate(self.lists) for _ in families]
        mixing = Slot(self.membership or Proportions("weights"), k)
        own = 1 if self.is_unlike else k
        return [
            [*(Slot(family, own, j) for family, j in zip(families, firsts, strict=True)), mixing]
            for families in product(*(family.variants() for family in self.families))
        ]

    def read(self, table: Table, units: Units) -> Rows:
        seen, owners = self._views(table)
        blocks = [family.read(seen[family.is_continuous]) for family in self.families]
        if owners is not None:
            if units.groups is not None:
                raise ValueError("A point mass beside a continuous family cannot take group.")
            if units.labels is not None:
                denied = (owners >= 0) & (units.labels >= 0) & (units.labels != owners)
                table.refuse(
                    denied, self.columns[:1], "a point mass's value, but its label differs"
                )
            labels = owners if units.labels is None else np.where(owners < 0, units.labels, owners)
            units = replace(units, labels=labels)
        if self.membership:
            blocks.append(self.membership.read(table))
            for name in self.membership.inputs if units.groups is not None else ():
                require_constant(table.factorize(name)[0], units.groups, table, [name])
        rows = units.rows(blocks)
        if self.membership and rows.bounds is not None:
            self.membership.count_once(rows.blocks[-1], rows.bounds[:-1])
        return rows

    def _views(self, table: Table) -> tuple[dict[bool, Table], Array | None]:
        """Return the table as discrete and as continuous families see it, and any rows' owners.

        A value on a point mass has probability zero under every continuous family, so its row
        belongs to that component for certain, and the continuous families never see it.
        """
        seen, owners = {False: table, True: table}, None
        continuous = {c for family in self.families if family.is_continuous for c in family.columns}
        for j, families in enumerate(self.lists):
            for family in families:
                shared = [name for name in family.columns if name in continuous]
                if shared and (atoms := family.atoms(table)) is not None:
                    atoms = atoms & np.any([table.column(name).notna() for name in shared], 0)
                    seen[True] = seen[True].emptied(atoms, shared)
                    owners = np.where(atoms, j, -1 if owners is None else owners)
        return seen, owners

    def _check_comparable(self) -> None:
        """Refuse unlike components whose likelihoods are not in the same units."""
        kinds: dict[Hashable, set[bool]] = {name: set() for name in self.columns}
        for j, families in enumerate(self.lists):
            if (own := {name for family in families for name in family.columns}) != set(kinds):
                raise ValueError(
                    f"Every component must describe the same columns, but component 0 has "
                    f"{self.columns} and component {j} has {sorted(own, key=str)}."
                )
            for family in families:
                for name in family.columns if type(family).atoms is Family.atoms else ():
                    kinds[name].add(family.is_continuous)
        for name in (name for name, kind in kinds.items() if len(kind) > 1):
            raise ValueError(
                f"Column {name!r} is discrete in one component and continuous in another, and a "
                "probability cannot be compared with a density. Only a PointMass may differ so."
            )
