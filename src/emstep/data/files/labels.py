"""Columns of text, as categories."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from emstep.data.files.options import ReadOptions

_NO_ANSWER = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL"}
_GENOTYPE = re.compile(r"(?:([a-z])/?\1 ?)+", re.IGNORECASE)


def to_labels(
    name: str,
    cells: pa.DictionaryArray,
    options: ReadOptions,
    notes: list[str],
    *,
    keep_order: bool = False,
) -> pd.Categorical:
    """Give each answer one spelling, its commonest. Categories are sorted unless `keep_order`."""
    written = [label.strip(" \t\r\n\0\u00a0") for label in cells.dictionary.to_pylist()]
    codes = cells.indices.fill_null(len(written)).to_numpy()
    labels = ["" if label in options.missing else label for label in written]
    known = {_key(label): label for label in options.known.get(name, ())}
    is_exact = name in options.exact or len(known) < len(options.known.get(name, ()))
    if options.uses(name) and not is_exact:
        counts = np.bincount(codes, minlength=len(labels)).tolist()
        if _NO_ANSWER.isdisjoint(known.values()):
            labels = _blank_no_answer(name, labels, notes)
        labels = _merge_spellings(name, labels, counts, known, notes)
    categories = [label for label in dict.fromkeys(labels) if label]
    if not keep_order:
        categories.sort()
    position = {label: at for at, label in enumerate(categories)}
    narrowest = np.min_scalar_type(-len(labels) - 1)
    recode = np.array([*(position.get(label, -1) for label in labels), -1], narrowest)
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
