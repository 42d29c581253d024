"""The estimates of each kind of model, as tables with the words that they need."""

from dataclasses import replace

import numpy as np

from emstep.report.document import Cell, Grid, Section
from emstep.report.fit import Fit
from emstep.report.quantities import Quantity, plain, quantities_of
from emstep.words import count, percent

_MOST_COMPONENTS = 60
_ACROSS = 5  # About how many components fit across a page.
_METHODS = {
    "observed": "from the observed information",
    "sandwich": "by the sandwich formula",
    "bootstrap": "by the bootstrap",
}
_NOTES = {
    "boundary": "A value on a boundary of its range has none.",
    "not identified": "A value that is not identified is one of many that fit equally well.",
}

Items = list[str | Grid]


def estimates_section(fit: Fit, most_rows: int) -> Section:
    heading, items = {
        "component": ("Components", _components),
        "state": ("States", _states),
        "class": ("Classes and raters", _raters),
        "factor": ("Factors", _factors),
    }[fit.noun]
    return Section(heading, [*items(fit, most_rows), *_about_errors(fit)], "model")


def _components(fit: Fit, most_rows: int) -> Items:
    mixing = quantities_of(fit, fit.model.slots[-1])
    units = "groups" if "group" in fit.arguments else "rows"
    words = [f"A component's weight is its share of the {units}."]
    if not fit.model.has_weights:
        mixing.insert(0, plain("weight", ["average"], fit.shares[None], is_probability=True))
        words.append("The weights depend on covariates, through log odds against component 0.")
    if (aside := 1 - fit.shares.sum()) > 1e-12:
        words.append(f"The weights leave out the {percent(aside)} set aside.")
    return [*_by_component(fit, [mixing[0], *_emitted(fit), *mixing[1:]], most_rows), *words]


def _states(fit: Fit, most_rows: int) -> Items:
    initial, transition = (quantities_of(fit, slot)[0] for slot in fit.model.slots[-2:])
    leaving = 1 - fit.outcome.params[-1]["transition"].diagonal()
    stays = 1 / np.where(transition.values.diagonal() < 1, leaving, np.nan)
    chain = [
        plain("share of steps", [""], fit.shares[None], is_probability=True),
        *_emitted(fit),
        plain("mean stay", ["in steps"], stays[None]),
        initial,
    ]
    items = _by_component(fit, chain, most_rows)
    if fit.estimator.n_sequences_ == 1:
        items.append("With one sequence, the initial probabilities only say how that one began.")
    k = min(fit.model.k, int(np.sqrt(_ACROSS * most_rows)))
    cells = [[*row] for row in zip(*(transition.cells(to) for to in range(k)), strict=True)]
    labels = [[f"from state {j}"] for j in range(k)]
    return [
        *items,
        Grid(["transition"], transition.columns[:k], labels, cells[:k]),
        *_hidden(fit.model.k - k, "state", "params_"),
    ]


def _raters(fit: Fit, most_rows: int) -> Items:
    own, k = fit.estimator, min(fit.model.k, _MOST_COMPONENTS)
    weights, classes = quantities_of(fit, fit.model.slots[-1])[0], [*map(str, own.classes_[:k])]
    table = own.rater_table()
    shown = np.sort(np.argsort(-table["n_ratings"].to_numpy(), kind="stable")[: most_rows // 4])
    recall = plain("recall", [], table.iloc[:, 2:].to_numpy().round(4), is_probability=True)
    if fit.estimates is not None:
        confusion, shape = quantities_of(fit, fit.model.slots[0])[0], (-1, *[fit.model.k] * 2)
        right = {
            name: getattr(confusion, name).reshape(shape).diagonal(0, 1, 2)
            for name in ("values", "errors", "notes")
        }
        recall = replace(recall, **right)
    cells = [
        [Cell(f"{table.iat[r, 0]:,}"), Cell(f"{table.iat[r, 1]:.3f}"), *recall.cells(r)[:k]]
        for r in shown
    ]
    header = ["ratings", "accuracy", *(f"recall {name}" for name in classes)]
    return [
        Grid(
            [str(own.label)],
            ["weight"],
            [[c] for c in classes],
            [[c] for c in weights.cells(0)[:k]],
        ),
        *_hidden(fit.model.k - k, "label", "params_"),
        Grid([str(own.rater)], header, [[str(table.index[r])] for r in shown], cells),
        *_hidden(len(table) - len(shown), "less busy rater", "rater_table()"),
        "Accuracy is a rater's chance of being right on a random item, and recall that in one "
        "class. Both are estimated from the raters' agreement, with no true labels known.",
    ]


def _factors(fit: Fit, most_rows: int) -> Items:
    table = fit.estimator.factor_table()
    d, q = min(len(table), most_rows // 2), table.shape[1] - 1
    labels = [[str(name)] for name in table.index[:d]]
    scaled = [[Cell(f"{value:z.3f}") for value in row] for row in table.to_numpy()[:d]]
    mean, loadings, uniqueness = quantities_of(fit, fit.model.slots[0])
    explained = np.square(loadings.values).reshape(-1, q).sum(1, keepdims=True)
    mean = replace(mean, spreads=np.sqrt(explained + uniqueness.values))
    shown = range(q if (loadings.errors > 0).any() else 0)
    natural = [
        [
            *mean.cells(a),
            *(loadings.cells(a * q + f)[0] for f in shown),
            *uniqueness.cells(a % len(uniqueness.values)),
        ]
        for a in range(d)
    ]
    turn = "are rotated by varimax" if fit.estimator.rotation else "are one rotation among many"
    return [
        "With each column scaled to variance 1, a loading is its correlation with a factor, and "
        "its uniqueness is the share that the factors leave unexplained."
        + f" The loadings {turn}, and every rotation fits equally well."
        * (q > 1),
        Grid(["column"], [*table.columns], labels, scaled),
        "In the columns' own units:",
        Grid(["column"], ["mean", *table.columns[shown], "uniqueness"], labels, natural),
        *_hidden(len(table) - d, "column", "factor_table()"),
    ]


def _emitted(fit: Fit) -> list[Quantity]:
    return [quantity for slot, _ in fit.families for quantity in quantities_of(fit, slot)]


def _by_component(fit: Fit, quantities: list[Quantity], most_rows: int) -> Items:
    """Put the components across, or down if they outnumber the parameters and overflow a page."""
    k = min(fit.model.k, _MOST_COMPONENTS)
    sizes = np.array([len(quantity.columns) for quantity in quantities])
    room = max(most_rows // -(-k // _ACROSS), len(sizes))
    most = max(n for n in range(1, room + 1) if np.minimum(sizes, n).sum() <= room)
    if sizes.max() > 2 * most:
        most = min(most, most_rows // 12)  # Far from all would fit, so a glimpse will do.
    rows = [(own, at) for own in quantities for at in range(min(len(own.columns), most))]
    cells, names = [own.cells(at)[:k] for own, at in rows], fit.components[:k]
    if k > max(len(rows), _ACROSS):
        header = [f"{own.name} {own.columns[at]}".strip() for own, at in rows]
        down = [[*row] for row in zip(*cells, strict=True)]
        grid = Grid([fit.noun], header, [[name] for name in names], down)
    else:
        labels = [[own.name * (at == 0), own.columns[at]] for own, at in rows]
        grid = Grid(["", ""], [f"{fit.noun} {name}" for name in names], labels, cells)
    links = [
        f"The coefficients for {slot.part.columns[0]} act on {slot.part.link_name}."
        for slot, _ in fit.families
        if slot.part.link_name
    ]
    return [
        grid,
        *_hidden(fit.model.k - k, fit.noun, "params_"),
        *_hidden(sizes.sum() - len(rows), "parameter", "params_", f" of each {fit.noun}"),
        *dict.fromkeys(links),
    ]


def _hidden(number: int, noun: str, source: str, whose: str = "") -> list[str]:
    return [f"Not shown: {count(number, f'more {noun}')}{whose}. See {source}."] * int(number > 0)


def _about_errors(fit: Fit) -> list[str]:
    if fit.estimates is None:
        return []
    sentences = [f"Standard errors, {_METHODS[fit.method]}, are in brackets."]
    if fit.estimator.selection_ is not None:
        sentences.append(f"They take the number of {fit.noun}s as known.")
    if fit.noun != "factor":  # Its loadings are free to rotate, and it says so itself.
        sentences += [text for note, text in _NOTES.items() if note in fit.estimates["note"]]
    return [" ".join(sentences)]
