"""`emstep fit`."""

import json
import re
import sys
import warnings

from emstep.data.files import ReadOptions, read_table
from emstep.data.table import Table
from emstep.errors import FitWarning
from emstep.estimators.mixture import Mixture


def run(
    data: str, k: str, columns: str | None, missing: str | None, *, trace: bool, as_json: bool
) -> None:
    model, names = Mixture(_sizes(k), verbose=True), _listed(columns)
    frame = read_table(data, ReadOptions(columns=names or None, missing=_listed(missing)))
    for note in frame.attrs["notes"]:
        print(note, file=sys.stderr)
    if names:
        frame = frame.iloc[:, list(map(Table(frame).position, names))]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", FitWarning)
            warnings.showwarning = lambda message, *_, **__: print(
                f"Warning: {message}", file=sys.stderr
            )
            model.fit(frame)
    finally:  # After Ctrl-C too, which then ends the program with status 130.
        if model.__sklearn_is_fitted__():
            print(_as_json(model, trace) if as_json else _as_text(model, trace))


def _sizes(text: str) -> int | range:
    if not (match := re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", text)):
        raise ValueError(f"-k takes a number such as 3, or a range such as 1-9, not {text!r}.")
    return range(int(match[1]), int(match[2]) + 1) if match[2] else int(match[1])


def _listed(text: str | None) -> tuple[str, ...]:
    return tuple(item.strip() for item in text.split(",")) if text else ()


def _as_text(model: Mixture, trace: bool) -> str:
    steps = model.trace_.to_string(na_rep="", float_format="{:.9g}".format)
    return model.summary() + f"\n\n{steps}" * trace


def _as_json(model: Mixture, trace: bool) -> str:
    result = {
        "n_rows": model.n_rows_,
        "n_components": model.n_components_,
        "n_parameters": model.n_parameters_,
        "log_likelihood": model.log_likelihood_,
        "bic": model.bic_,
        "status": model.status_,
        "columns": {family.name: family.columns for family in model.families_},
        "params": {key: value.tolist() for key, value in model.params_.items()},
        "notes": model.notes_,
    }
    for key, table in ("selection", model.selection_), ("trace", model.trace_ if trace else None):
        if table is not None:
            result[key] = table.astype(object).where(table.notna(), None).to_dict("records")
    return json.dumps(result, allow_nan=False)
