"""The cells that keep a column from being numeric, and what to tell the user of them."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from emstep.data.files.block import Block
from emstep.data.files.numbers import PATTERNS, without_gaps
from emstep.data.files.options import ReadOptions
from emstep.data.files.strings import any_match, matches
from emstep.errors import DataError

_WITH_UNIT = r"^(-?[$€£¥] ?-?[0-9][0-9., ]*|-?[0-9][0-9., ]*[\pL%°$€£¥][\pL/²³]{0,5})$"
_TITLE_ROWS = 10
_MOST_DISTINCT = 1_000_000


class Misfits:
    """Stops where a column would be numeric but for some words, so it never turns to text."""

    def __init__(self, name: str, options: ReadOptions) -> None:
        self._name, self._options, self._is_early = name, options, False
        self._has_digits = False
        # By the kind of cell. A mark stands for the cells that it does not fit.
        self._rows: Counter[str] = Counter()
        self._distinct: dict[str, pa.Array] = {}
        self._first: dict[str, str] = {}

    def count(self, block: Block) -> None:
        labels = block.labels
        values = without_gaps(pc.utf8_trim_whitespace(labels.dictionary), self._options.missing)
        self._has_digits = self._has_digits or any_match(values, "[0-9]")
        kinds = {mark: pc.invert(matches(values, pattern)) for mark, pattern in PATTERNS.items()}
        is_word = pc.and_(*kinds.values())
        if not self._rows:
            self._is_early = is_word.take(labels.indices[:_TITLE_ROWS]).true_count > 0
        kinds |= {
            "word": is_word,
            "number": pc.invert(is_word),
            "unit": matches(values, _WITH_UNIT),
        }
        for kind, flags in kinds.items():
            self._rows[kind] += (rows := flags.take(labels.indices)).true_count
            if kind not in self._first and (first := block.first(rows)):
                self._first[kind] = f"Column {self._name!r}, {first[0]}: {first[1]!r}"
            if kind not in PATTERNS and len(seen := self._seen(kind)) < _MOST_DISTINCT:
                own = labels.dictionary.filter(flags)
                own = pc.unique(pa.concat_arrays([seen, own])) if len(seen) else own
                self._distinct[kind] = own[:_MOST_DISTINCT]

    def refuse(self) -> None:
        if not self._has_digits:
            return
        rows, first = self._rows, self._first
        n_words, n_numbers, n_units = map(len, map(self._seen, ("word", "number", "unit")))
        if not n_words:
            mark = self._options.decimal or min(PATTERNS, key=rows.__getitem__)
            raise DataError(
                f"{first[mark]} is not a number with the decimal mark {mark!r}. "
                "Correct the cell, or give --decimal, or --text if the column holds categories."
            )
        if rows["number"] >= rows["word"] or n_numbers > n_words:
            hint = " If the column names are there, give --header." * self._is_early
            raise DataError(
                f"{first['word']} is not a number. Correct the cell, or give it to --missing if "
                f"it means empty, or give the column to --text if it holds categories.{hint}"
            )
        if n_units > max(10, (n_words + n_numbers) / 2):
            raise DataError(
                f"{first['unit']} is a number with a unit. Remove the units, or give the column "
                "to --text if it holds categories."
            )

    def _seen(self, kind: str) -> pa.Array:
        return self._distinct.get(kind, pa.array([], pa.string()))
