"""`emstep fit`."""

import json
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from emstep.cli import parsing, reading
from emstep.cli.messages import tell
from emstep.cli.options import Fit, Text
from emstep.cli.plan import Plan
from emstep.data.files import ReadOptions
from emstep.data.output import check_output
from emstep.errors import FitWarning
from emstep.report.description import SUMMARY_ROWS, describe


def fit(given: Fit) -> None:
    _check_outputs(given)
    plan, options = Plan(given), reading.read_options(given)
    columns: Any = None if plan.takes_all else plan.named
    options = replace(options, columns=columns, series=plan.kind == "markov")
    file = reading.Input(given.data, options, plan.roles, plan.families)
    file.require(options, *plan.named)
    model = plan.estimator(*file.digest(), file.n_rows, _codes(options, file, plan))
    is_whole = file.is_streamed and plan.kind in ("raters", "factors")
    data = file.data.only(plan.named).gather() if is_whole else file.data
    # Warnings wait, so that a command that fails prints its error and nothing else.
    with warnings.catch_warnings(record=True, action="always", category=FitWarning) as caught:
        try:
            model.verbose = 1
            model.fit(data, **plan.arguments)
        except KeyboardInterrupt:
            if model.__sklearn_is_fitted__():
                _conclude(model, plan, file, caught, None, None)
            tell("Interrupted.")
            if given.save or given.report:
                tell("The model and report were not written.")
            raise
        _conclude(model, plan, file, caught, given.save, given.report)


def _check_outputs(given: Fit) -> None:
    files = [text for text in (given.start, given.fixed) if text and not parsing.is_inline(text)]
    paths = [path for path in (given.save, given.report, given.checkpoint) if path is not None]
    if "-" in paths:
        raise ValueError("--save, --report and --checkpoint need the name of a file.")
    if len({check_output(path, never=[given.data, *files]) for path in paths}) < len(paths):
        raise ValueError("Each of --save, --report and --checkpoint needs a file of its own.")


def _codes(options: ReadOptions, file: reading.Input, plan: Plan) -> Any:
    """Return the missing codes, for a saved model to use on new data."""
    if not options.missing_in:
        return options.missing or None
    spared = reading.uncoded(plan.roles, plan.families)
    names = [
        name for name in map(str, file.names) if name not in spared or name in options.missing_in
    ]
    return {name: codes for name in names if (codes := options.for_column(name).missing)} or None


def _conclude(
    model: Any, plan: Plan, file: reading.Input, caught: list[Any], save: Text, report: Text
) -> None:
    """Write the files first, since a reader may close the pipe, but print even if that fails."""
    given, model.verbose = plan.given, 0
    model.notes_[:0] = plan.left_out
    try:
        if save or not given.json:
            model._identifiability_if_cheap()  # The standard errors are saved too.
        if save:
            model.save(save)
        if report:
            model.report(report, title=None if given.data == "-" else Path(given.data).name)
    finally:
        warned = [*plan.left_out, *(str(warning.message) for warning in caught)]
        text = _as_json(model, plan, file) if given.json else _as_text(model, given.trace, warned)
        tell(*file.account(plan.named), *(f"Warning: {sentence}" for sentence in warned))
        print(text, flush=True)


def _as_text(model: Any, trace: bool, warned: list[str]) -> str:
    """Leave out of the summary the notes that standard error shows."""
    whole = describe(model._shown(with_errors=False), SUMMARY_ROWS)
    kept = (replace(s, items=[i for i in s.items if i not in warned]) for s in whole.sections)
    text = str(replace(whole, sections=[section for section in kept if section.items]))
    if trace:
        text += "\n\n" + model.trace_.to_string(na_rep="", float_format="{:.9g}".format)
    return text


def _as_json(model: Any, plan: Plan, file: reading.Input) -> str:
    used = set(plan.named)
    result = {
        "model": type(model).__name__,
        "n_rows": model.n_rows_,
        "n_components": model.n_factors_ if plan.kind == "factors" else model.n_components_,
        "n_parameters": model.n_parameters_,
        "log_likelihood": model.log_likelihood_,
        "bic": model.bic_,
        "status": model.status_,
        "columns": [name for name in file.names if name in used],
        "params": {key: value.tolist() for key, value in model.params_.items()},
        "axes": _axes(model, plan),
        "notes": [*file.notes, *model.notes_],
    }
    steps = model.trace_ if plan.given.trace else None
    for key, table in ("selection", model.selection_), ("trace", steps):
        if table is not None:
            result[key] = table.to_dict("records")
    # JSON has no NaN or infinity.
    return json.dumps(json.loads(json.dumps(result), parse_constant=lambda _: None))


def _axes(model: Any, plan: Plan) -> dict[str, Any]:
    """Return the names that go with the positions in the arrays of parameters."""
    if plan.kind == "raters":
        return {"classes": model.classes_.tolist(), "raters": model.raters_.tolist()}
    if plan.kind == "factors":
        return {"columns": plan.chosen}
    keys = ("columns", "categories", "terms")
    return {
        family.name: {key: getattr(family, key) for key in keys if hasattr(family, key)}
        for family in model.families_
    }
