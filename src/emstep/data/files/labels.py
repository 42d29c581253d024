"""Columns of text, as categories."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from emstep.data.files.options import ReadOptions

_NO_ANSWER = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL"}
_SPACES = " \t\r\n\0\u00a0"
_GENOTYPE = re.compile(r"(?:([a-z])/?\1 ?)+", re.IGNORECASE)
_GENERATED = re.compile(r"(?=.*\d)(?=.*[a-z])\S*[a-z\d][A-Z]\S*")  # Such as 001A6Vm9r.
_MOST_SPELLINGS = 100_000  # A column with more is one of names, which memory might not hold.


class Spellings:
    """Gives each answer one spelling, its commonest in all the blocks that were counted."""

    def __init__(self, name: str, options: ReadOptions) -> None:
        self._name, self._options = name, options
        self.counts: dict[str, int] = {}
        self._chosen: dict[str, str] = {}
        self.changes = False  # Whether any counted cell reads otherwise than it is written.

    @classmethod
    def of(
        cls, name: str, cells: pa.DictionaryArray, options: ReadOptions, notes: list[str]
    ) -> Self:
        """Choose on one block, which is the whole column."""
        (spellings := cls(name, options)).count(cells)
        spellings.choose(notes)
        return spellings

    def count(self, cells: pa.DictionaryArray) -> None:
        if len(seen := self.counts) <= _MOST_SPELLINGS:
            written = pc.utf8_trim(cells.dictionary, _SPACES)
            self.changes |= not written.equals(cells.dictionary)
            counts = np.bincount(cells.indices.drop_null().to_numpy(), minlength=len(written))
            for cell, count in zip(written.to_pylist(), counts.tolist(), strict=True):
                seen[cell] = seen.get(cell, 0) + count

    def choose(self, notes: list[str]) -> None:
        name, options = self._name, self._options
        labels = ["" if label in options.missing else label for label in self.counts]
        known = {_key(label): label for label in options.known.get(name, ())}
        is_exact = name in options.exact or len(known) < len(options.known.get(name, ()))
        is_exact |= name in options.identifiers and any(map(_GENERATED.fullmatch, labels))
        if options.uses(name) and not is_exact:
            if _NO_ANSWER.isdisjoint(known.values()):
                labels = _blank_no_answer(name, labels, notes)
            labels = _merge_spellings(name, labels, list(self.counts.values()), known, notes)
        self._chosen = dict(zip(self.counts, labels, strict=True))
        self.changes |= "" in labels or labels != list(self.counts)

    def apply(self, cells: pa.DictionaryArray, *, keep_order: bool = False) -> pd.Categorical:
        """Categories are sorted unless `keep_order`."""
        written, chosen = pc.utf8_trim(cells.dictionary, _SPACES).to_pylist(), self._chosen
        if not all(map(chosen.__contains__, written)):  # There were too many to count.
            chosen = self.of(self._name, cells, self._options, [])._chosen | chosen
        labels = [chosen[cell] for cell in written]
        categories: list[Any] = [label for label in dict.fromkeys(labels) if label]
        if not keep_order:
            categories.sort()
        position = {label: at for at, label in enumerate(categories)}
        narrowest = np.min_scalar_type(-len(labels) - 1)
        recode = np.array([*(position.get(label, -1) for label in labels), -1], narrowest)
        codes = cells.indices.fill_null(len(written)).to_numpy()
        return pd.Categorical.from_codes(recode[codes], pd.Index(categories, dtype=str))


def _blank_no_answer(name: str, labels: list[str], notes: list[str]) -> list[str]:
    found = _NO_ANSWER.intersection(labels)
    answers = [label for label in labels if label and label not in found]
    if "NA" in found and answers and all(len(a) == 2 and a.isupper() for a in answers):
        # Namibia or North America, among other codes of two capitals.
        found.remove("NA")
        notes.append(f"In column {name!r}, 'NA' is a code like the rest; --missing NA empties it.")
    if found:
        listed = ", ".join(map(repr, sorted(found)))
        notes.append(f"In column {name!r}, {listed} is read as empty; --exact keeps it.")
    return ["" if label in found else label for label in labels]


def _key(label: str) -> str:
    """Return what the spellings of one answer share."""
    if _GENOTYPE.fullmatch(label):  # AA, Aa and aa are three answers.
        return label
    folded = unicodedata.normalize("NFKC", label).casefold()
    folded = re.sub(r"^'(?=[-+=@])", "", folded)  # As our own CSV guards what looks like a formula.
    return " ".join(folded.split()).removesuffix(".") or label


def _merge_spellings(
    name: str, labels: list[str], counts: Sequence[int], known: dict[str, str], notes: list[str]
) -> list[str]:
    labels = [unicodedata.normalize("NFC", label) for label in labels]
    keys, commonest = list(map(_key, labels)), dict(known)
    for at in sorted(range(len(labels)), key=counts.__getitem__, reverse=True):
        commonest.setdefault(keys[at], labels[at])
    merged = [commonest[key] for key in keys]
    if changed := [(old, new) for old, new in zip(labels, merged, strict=True) if old != new]:
        listed = ", ".join(f"{old!r} as {new!r}" for old, new in changed[:3])
        more = f" and {len(changed) - 3} more" if len(changed) > 3 else ""
        notes.append(f"In column {name!r}, read {listed}{more}; --exact keeps them apart.")
    return merged
