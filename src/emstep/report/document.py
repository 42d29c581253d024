"""Paragraphs and tables, which become text here and HTML in `page`."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from rich.cells import cell_len

from emstep.words import clipped, printable

_WIDTH = 100
_LONGEST_NAME = 44


class Cell(NamedTuple):
    value: str = ""
    error: str = ""  # A standard error in brackets, or why there is none.


@dataclass(frozen=True)
class Grid:
    """Each row has `labels`, which stand under `corner`, and `cells`, under `header`."""

    corner: list[str]
    header: list[str]
    labels: list[list[str]]
    cells: list[list[Cell]]
    marked: int | None = None  # A row to stand out.

    @property
    def has_errors(self) -> bool:
        return any(cell.error for row in self.cells for cell in row)

    def blocks(self) -> Iterator["Grid"]:
        """Cut the columns into as few even blocks as fit a page."""
        room = _WIDTH - cell_len(self._margin()[0])
        widths = [2 + cell_len(self._column(at)[0]) for at in range(len(self.header))]
        for n_blocks in range(1, len(widths) + 1):
            size = -(-len(widths) // n_blocks)
            cuts = [slice(first, first + size) for first in range(0, len(widths), size)]
            if all(sum(widths[cut]) <= room for cut in cuts):
                break
        for cut in cuts:
            yield replace(self, header=self.header[cut], cells=[row[cut] for row in self.cells])

    def __str__(self) -> str:
        columns = [self._margin(), *map(self._column, range(len(self.header)))]
        return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))

    def _margin(self) -> list[str]:
        columns = [_padded(own) for own in zip(self.corner, *self.labels, strict=True)]
        return ["  ".join(row) for row in zip(*columns, strict=True)]

    def _column(self, at: int) -> list[str]:
        values, errors = zip(*(row[at] for row in self.cells), strict=True)
        pairs = zip(_padded(values, right=True), _padded(errors), strict=True)
        cells = [f"{value} {error}" if any(errors) else value for value, error in pairs]
        head = self.header[at].center(max(map(len, cells))) if any(errors) else self.header[at]
        return _padded((head, *cells), right=True)


@dataclass(frozen=True)
class Section:
    heading: str
    items: list[str | Grid]
    topic: str = ""  # In a report, the pictures on this topic follow it.


@dataclass(frozen=True)
class Document:
    title: str
    sections: list[Section]

    def __str__(self) -> str:
        return "\n\n".join([_wrapped(self.title), *map(_as_text, self.sections)])


class Summary(str):
    """Text that a notebook shows as HTML."""

    document: Document

    @staticmethod
    def of(document: Document) -> "Summary":
        summary = Summary(document)
        summary.document = document
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        from emstep.report.page import fragment

        return fragment(self.document)


def _as_text(section: Section) -> str:
    parts = [
        _wrapped(item) if isinstance(item, str) else "".join(f"\n{b}\n" for b in item.blocks())
        for item in section.items
    ]
    text = "\n".join(parts).replace("\n\n\n", "\n\n").strip("\n")
    return f"{section.heading}\n{'-' * len(section.heading)}\n{text}"


def _wrapped(paragraph: str) -> str:
    return textwrap.fill(
        printable(paragraph), _WIDTH, subsequent_indent="  ", break_on_hyphens=False
    )


def _padded(texts: tuple[str, ...], right: bool = False) -> list[str]:
    """Pad to one width on a terminal, where some scripts take two cells a character."""
    shown = [clipped(text, _LONGEST_NAME) for text in texts]
    width = max(map(cell_len, shown))
    gaps = [" " * (width - cell_len(text)) for text in shown]
    return [gap + text if right else text + gap for gap, text in zip(gaps, shown, strict=True)]
