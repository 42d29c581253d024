"""A fit in words and aligned tables."""

import textwrap
from collections.abc import Sequence
from typing import Any

import pandas as pd

from emstep.engine.outcome import Outcome
from emstep.engine.run import Status
from emstep.models.composite import Composite, public_key

_WIDTH = 96
_MOST_ROWS = 60
_MOST_OPTIMA = 4


def summarise(
    estimator: Any,
    model: Composite,
    outcome: Outcome,
    *,
    title: str | None = None,
    table: str | None = None,
    noun: str = "component",
) -> str:
    """A model with words of its own may give the first sentence and the table of parameters."""
    k = max(slot.k for slot in model.slots)
    opening = [
        title
        or f"{type(estimator).__name__} with {_count(k, 'component')}, "
        f"fitted to {_count(estimator.n_rows_, 'row')}.",
        *(f"  {family!r}" for family in getattr(estimator, "families_", ())),
        f"Log-likelihood {estimator.log_likelihood_:.3f}, "
        f"{_count(estimator.n_parameters_, 'parameter')}, BIC {estimator.bic_:.3f}.",
        _ending(outcome),
        *_search(outcome),
    ]
    sections = [_wrapped(opening), table or _parameters(estimator.params_, model, k, noun)]
    if estimator.selection_ is not None:
        criterion = getattr(estimator, "criterion", "bic").upper()
        sections.append(f"Chosen by the lowest {criterion}:\n{_selection(estimator.selection_)}")
    if notes := [note for note in estimator.notes_ if note != outcome.complaint]:
        sections.append(_wrapped([f"Note: {note}" for note in notes]))
    return "\n\n".join(sections)


def align(rows: Sequence[Sequence[str]], labels: int) -> str:
    """Lay cells out in columns: the first `labels` to the left, and the numbers to the right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if at < labels else cell.rjust(width)
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _wrapped(paragraphs: Sequence[str]) -> str:
    return "\n".join(textwrap.fill(text, _WIDTH, subsequent_indent="    ") for text in paragraphs)


def _ending(outcome: Outcome) -> str:
    if outcome.status is Status.INTERRUPTED:
        return "The fit was interrupted. This is the best that it had reached."
    return outcome.complaint or f"Converged in {_count(len(outcome.steps), 'step')}."


def _search(outcome: Outcome) -> list[str]:
    if outcome.n_runs < 2 or not outcome.optima:
        return []
    best, *others = outcome.optima
    where = "" if outcome.searched_share == 1 else f", on a {outcome.searched_share:.1%} sample"
    lines = [f"{best.runs} of {outcome.n_runs} runs reached the best value{where}."]
    sound = [f"{seen.behind:.3f} ({_count(seen.runs, 'run')})" for seen in others if not seen.flaw]
    if sound:
        more = ", ..." * (len(sound) > _MOST_OPTIMA)
        lines.append(f"Other optima were lower by {', '.join(sound[:_MOST_OPTIMA])}{more}.")
    if flawed := sum(seen.runs for seen in others if seen.flaw):
        lines.append(f"{_count(flawed, 'other run')} ended in a collapsed or spurious component.")
    if dropped := outcome.n_runs - sum(seen.runs for seen in outcome.optima):
        lines.append(f"{_count(dropped, 'run')} stopped early, with no prospect of winning.")
    return [" ".join(lines)]


def _parameters(params: dict[str, Any], model: Composite, k: int, noun: str) -> str:
    rows = [[noun, "", *map(str, range(k))]]
    if "weights" in params:
        rows.append(["weight", "", *(f"{weight:.4f}" for weight in params["weights"])])
    for slot in model.slots:
        for entry in slot.part.entries():
            if (key := public_key(slot.part, entry.key)) != "weights":
                cells = [""] * k
                cells[slot.components] = [_number(own[entry.at]) for own in params[key]]
                rows.append([entry.parameter, entry.column, *cells])
    hidden = f"\n... and {len(rows) - _MOST_ROWS:,} more rows; params_ holds them all."
    return align(rows[:_MOST_ROWS], labels=2) + hidden * (len(rows) > _MOST_ROWS)


def _number(value: float) -> str:
    return f"{value:.1f}" if 1e3 <= abs(value) < 1e12 else f"{value:#.4g}"


def _selection(table: pd.DataFrame) -> str:
    def cell(value: Any) -> str:
        return f"{value:.2f}" if isinstance(value, float) else str(value)

    shown = table.assign(chosen=table["chosen"].map({True: "*", False: ""}))
    short = {"n_components": "k", "n_parameters": "parameters", "chosen": ""}
    header = [short.get(name, name) for name in shown.columns]
    return align([header, *([*map(cell, row)] for row in shown.itertuples(index=False))], labels=0)
