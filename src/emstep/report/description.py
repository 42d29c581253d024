"""The one description of a fit, from which its text and its HTML both come."""

from collections.abc import Iterator

import numpy as np

from emstep.engine.run import Status
from emstep.models.composite import Slot
from emstep.report.document import Cell, Document, Grid, Section
from emstep.report.fit import Data, Fit
from emstep.report.tables import estimates_section
from emstep.words import clipped, count, listed, percent

SUMMARY_ROWS, REPORT_ROWS = 150, 600
_MOST_OPTIMA = 4
_MOST_FAMILIES = 12
_MOST_NOTES = 20
_CLOSE = 2.0  # A difference in a criterion that is no evidence.
_ARGUMENTS = {
    "sample_weight": "Each row counts as often as {} says.",
    "survey_weight": "The rows carry the sampling weights in {}, scaled to mean 1.",
    "cluster": "The sampling clusters are in {}.",
    "strata": "The strata are in {}.",
    "labels": "The components that are known are in {}.",
    "group": "Rows with the same value in {} share a component.",
    "sequence": "Rows with the same value in {} form a sequence.",
}
_HEADINGS = {"log_likelihood": "log-likelihood", "n_parameters": "parameters"}


def describe(fit: Fit, most_rows: int, data: Data | None = None) -> Document:
    """`most_rows` bounds each table. With `data`, also count the empty cells in each column."""
    sections = [
        Section("Notes", [*_notes(fit)], "caution"),
        Section("Data", [*_data(fit), *(_cells(fit, data, most_rows) if data else ())]),
        estimates_section(fit, most_rows),
        Section(f"Number of {fit.noun}s", [*_selection(fit, most_rows // 6)], "criterion"),
        Section("Fit", [*_likelihood(fit), *_search(fit), _identified(fit)], "ascent"),
    ]
    return Document(_title(fit), [section for section in sections if section.items])


def _title(fit: Fit) -> str:
    own, name = fit.estimator, type(fit.estimator).__name__
    rows = count(own.n_rows_, "row")
    if fit.noun == "class":
        ratings = own.rater_table()["n_ratings"]
        return (
            f"{name} fitted to {count(ratings.sum(), 'rating')} of {count(own.n_items_, 'item')} "
            f"by {count(len(ratings), 'rater')}"
        )
    if fit.noun == "state":
        rows = f"{count(own.n_rows_, 'step')} in {count(own.n_sequences_, 'sequence')}"
    k = own.n_factors_ if fit.noun == "factor" else fit.model.k
    return f"{name} with {count(k, fit.noun)}, fitted to {rows}"


def _notes(fit: Fit) -> Iterator[str]:
    """Say first whatever should make a reader doubt the rest."""
    outcome, verdict = fit.outcome, fit.identifiability
    if outcome.status is Status.INTERRUPTED:
        yield "The fit was interrupted. This is the best that it had reached."
    if outcome.complaint and not fit.is_online:
        yield outcome.complaint
    if verdict and not verdict.identified:
        free = list(dict.fromkeys(name for line in verdict.free for name in line))
        yield f"The model is not identified: other values of {listed(free, 8)} fit equally well."
    notes = [note for note in fit.estimator.notes_ if note != outcome.complaint]
    yield from notes[:_MOST_NOTES]
    if len(notes) > _MOST_NOTES:
        yield f"There are {len(notes) - _MOST_NOTES:,} more notes in notes_."


def _data(fit: Fit) -> Iterator[str]:
    rows = f"Rows: {fit.estimator.n_rows_:,}"
    if "group" in fit.arguments or "sample_weight" in fit.arguments:
        rows += f", which count as {count(fit.n, 'group' if 'group' in fit.arguments else 'row')}"
    elif "survey_weight" in fit.arguments and (idle := round(fit.estimator.n_rows_ - fit.n)):
        rows += f", including {idle:,} with weight 0"
    yield f"{rows}."
    yield f"Columns modelled: {listed(fit.columns)}."
    if fit.inputs:
        yield f"Columns taken as given: {listed(fit.inputs)}."
    if fit.unused:
        yield f"Columns left out of the model: {listed(fit.unused)}."
    for name, column in fit.arguments.items():
        if name in _ARGUMENTS:
            yield _ARGUMENTS[name].format("an array" if column is None else f"column {column!r}")
    if fit.estimator.missing is not None:
        yield f"Codes read as empty cells: {clipped(fit.estimator.missing, 200)}."
    if families := [_family(slot, fit.model.k) for slot, _ in fit.families if fit.noun != "factor"]:
        more = f"; and {len(families) - _MOST_FAMILIES} more" * (len(families) > _MOST_FAMILIES)
        are_several = sum(slot.first == 0 for slot, _ in fit.families) > 1
        how = f", independent within a {fit.noun}" * are_several
        yield f"Distributions{how}: {'; '.join(families[:_MOST_FAMILIES])}{more}."


def _family(slot: Slot, k: int) -> str:
    text, columns = repr(slot.part), slot.part.columns
    if len(columns) > _MOST_FAMILIES:
        text = text.replace(repr(columns), count(len(columns), "column"))
    return clipped(text, 400) + f" in component {slot.first}" * (slot.k < k)


def _cells(fit: Fit, data: Data, most_rows: int) -> Iterator[str | Grid]:
    columns = [data.table.column(name) for name in fit.columns]
    yield from map(str, data.notes[:_MOST_NOTES])
    n, empty = data.table.n_rows, np.array([column.isna().sum() for column in columns])
    if not empty.any():
        yield "No modelled cell is empty."
        return
    shown = np.flatnonzero(empty)[np.argsort(-empty[empty > 0], kind="stable")][: most_rows // 20]
    yield (
        f"{count(empty.sum(), 'cell')} in {count(np.count_nonzero(empty), 'column')} "
        f"{'is' if empty.sum() == 1 else 'are'} empty. Their rows still count, on the assumption "
        "that a cell's being empty does not depend on what it would have held."
    )
    cells = [[Cell(f"{empty[a]:,}"), Cell(percent(empty[a] / n))] for a in shown]
    yield Grid(["column"], ["empty", "share"], [[str(fit.columns[a])] for a in shown], cells)
    if len(shown) < np.count_nonzero(empty):
        yield f"These are the {len(shown)} emptiest columns."


def _likelihood(fit: Fit) -> Iterator[str]:
    own = fit.estimator
    yield (
        f"Log-likelihood {own.log_likelihood_:.3f}, {count(own.n_parameters_, 'parameter')}, "
        f"BIC {own.bic_:.3f}."
    )
    if {"survey_weight", "cluster"} & fit.arguments.keys() and own.selection_ is None:
        yield "This BIC ignores the survey's design. Choosing k from a range allows for it."
    if any(slot.prior is not None for slot in fit.model.slots):
        yield "A prior pulls the estimates away from the likelihood's own maximum."


def _search(fit: Fit) -> Iterator[str]:
    if fit.is_online:
        return
    outcome, noun, steps = fit.outcome, fit.noun, count(len(fit.outcome.steps), "step")
    yield {
        Status.CONVERGED: f"Converged in {steps}.",
        Status.DEGENERATE: f"Ended after {steps} in a degenerate fit.",
    }.get(outcome.status, f"Stopped after {steps}, and has not converged.")
    if outcome.n_runs < 2 or not outcome.optima:
        yield "There was one run, so no other optimum was seen."
        return
    best, *others = outcome.optima
    where = "" if outcome.searched_share == 1 else f", on a {outcome.searched_share:.1%} sample"
    lines = [f"{best.runs} of {outcome.n_runs} runs reached the best value{where}."]
    if best.runs == 1:
        lines.append("It was found only once, so a better one may exist.")
    sound = [f"{seen.behind:.3f} ({count(seen.runs, 'run')})" for seen in others if not seen.flaw]
    if sound:
        lines.append(f"Other optima were lower by {listed(sound, _MOST_OPTIMA)}.")
    if flawed := sum(seen.runs for seen in others if seen.flaw):
        lines.append(f"{count(flawed, 'other run')} ended in a collapsed or spurious {noun}.")
    if dropped := outcome.n_runs - sum(seen.runs for seen in outcome.optima):
        lines.append(f"{count(dropped, 'run')} stopped early, with no prospect of winning.")
    yield " ".join(lines)


def _identified(fit: Fit) -> str:
    if fit.identifiability is None:
        return (
            "Identifiability was not checked, and there are no standard errors. For a converged "
            "fit, identifiability() and estimates() work them out from the data."
        )
    rest = " estimates() gives the standard errors." * (fit.estimates is None)
    return fit.identifiability.verdict + rest


def _selection(fit: Fit, most_rows: int) -> Iterator[str | Grid]:
    if (table := fit.estimator.selection_) is None:
        return
    criterion, sizes = fit.estimator.criterion, table.iloc[:, 0]
    chosen = table[table["chosen"]].iloc[0]
    behind = (table[criterion] - chosen[criterion]).mask(table["status"] == "degenerate", np.inf)
    words = [f"Chosen by the lowest {criterion.upper()}, and marked *."]
    if np.isinf(behind).any():
        words.append("A degenerate fit never beats a sound one.")
    if (table["status"] == "outrun").any():
        words.append("An outrun fit was stopped once it could not win, and may be a little short.")
    if "design_effect" in table:
        effect = table["design_effect"].iloc[0]
        words.append(f"The penalties allow for the survey's design effect of {effect:.3g}.")
    if close := sorted({*sizes[(behind < _CLOSE) & (sizes != chosen.iloc[0])]}):
        words.append(f"The choice is close: k = {listed(close)} does about as well.")
    if sizes.min() < chosen.iloc[0] == sizes.max():
        words.append("The largest k that was tried won, so a larger one may do better.")
    yield " ".join(words)
    is_shown = (behind.rank(method="first") <= most_rows) | table["chosen"]
    shown = table[is_shown]
    labels = [[f"{row[0]}{' *' * row.chosen}"] for row in shown.itertuples(index=False)]
    body = shown.drop(columns=[sizes.name, "chosen", "design_effect"], errors="ignore")
    header = [name.upper() if "ic" in name else _HEADINGS.get(name, name) for name in body]
    cells = [
        [Cell(f"{value:.2f}" if isinstance(value, float) else str(value)) for value in row]
        for row in body.itertuples(index=False)
    ]
    yield Grid(["k"], header, labels, cells, int(shown["chosen"].argmax()))
    if not is_shown.all():
        yield f"These are the best {len(shown)} of {len(table)}. selection_ holds them all."
