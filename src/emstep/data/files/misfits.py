"""The cells that keep a column from being numeric, and what to tell the user of them."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from emstep.data.files.block import Block
from emstep.data.files.numbers import PATTERNS, without_gaps
from emstep.data.files.options import ReadOptions
from emstep.data.files.strings import matches
from emstep.errors import DataError

_WITH_UNIT = r"^(-?[$€£¥] ?-?[0-9][0-9., ]*|-?[0-9][0-9., ]*[\pL%°$€£¥][\pL/²³]{0,5})$"
_TITLE_ROWS = 10


class Misfits:
    """Stops where a column would be numeric but for some words, so it never turns to text."""

    def __init__(self, name: str, options: ReadOptions) -> None:
        self._name, self._options, self._is_early = name, options, False
        self._rows: Counter[str] = Counter()  # By the kind of cell.
        self._first: dict[str, str] = {}

    def count(self, block: Block) -> None:
        kinds, places = self._kinds(block.labels.dictionary), block.labels.indices
        if not self._rows:
            self._is_early = kinds["word"].take(places[:_TITLE_ROWS]).true_count > 0
        for kind, flags in kinds.items():
            self._rows[kind] += (rows := flags.take(places)).true_count
            if kind not in self._first and (first := block.first(rows)):
                self._first[kind] = f"Column {self._name!r}, {first[0]}: {first[1]!r}"

    def refuse(self, distinct: list[str]) -> None:
        rows, first = self._rows, self._first
        if not rows["digit"]:
            return
        kinds = self._kinds(pa.array(distinct, pa.string()))
        n_words, n_numbers, n_units = (kinds[own].true_count for own in ("word", "number", "unit"))
        if not rows["word"]:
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

    def _kinds(self, cells: pa.Array) -> dict[str, pa.Array]:
        """Flag the cells of each kind. A decimal mark stands for those that it does not fit."""
        cells = without_gaps(pc.utf8_trim_whitespace(cells), self._options.missing)
        kinds = {mark: pc.invert(matches(cells, pattern)) for mark, pattern in PATTERNS.items()}
        kinds |= {"word": (is_word := pc.and_(*kinds.values())), "number": pc.invert(is_word)}
        return kinds | {"unit": matches(cells, _WITH_UNIT), "digit": matches(cells, "[0-9]")}
