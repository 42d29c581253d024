"""`emstep predict`, `emstep impute` and `emstep sample`."""

from contextlib import suppress
from functools import partial
from itertools import starmap
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from emstep.cli.messages import tell
from emstep.cli.options import Impute, Predict, Sample
from emstep.cli.rows import Destination, beside, joined
from emstep.cli.saved import Rows, Saved
from emstep.data.files.contents import as_arrow
from emstep.data.files.strings import as_text
from emstep.data.table import Table
from emstep.words import count

MAX_SAMPLED_CELLS = 100_000_000


def predict(given: Predict) -> None:
    out, saved = Destination(given.output, given.data, given.model), Saved(given.model)
    model, (rows, arguments), n_strays = saved.model, _read(saved, given), 0

    def classified(table: pa.Table, frame: pd.DataFrame) -> pa.Table:
        nonlocal n_strays
        if saved.kind == "FactorAnalysis":
            return beside(table, _hidden(saved, model.transform(frame)))
        components = model.predict(frame, **arguments)
        chances = _chances(model.predict_proba(frame, **arguments), _names(model))
        n_strays += int((components < 0).sum())
        return beside(table, _hidden(saved, components) | chances)

    if saved.kind == "DawidSkene":
        items = model.item_table(ratings := rows.whole())
        added = dict(items.items()) | _chances(model.predict_proba(ratings), model.classes_)
        tables = iter([beside(as_arrow({str(model.item): items.index}), added)])
    else:
        tables = starmap(classified, rows.parts(out.is_text, **_units(saved, arguments)))
    out.write(tables, rows.notes, rows.file)
    if n_strays:
        tell(f"Warning: -1 marks {count(n_strays, 'row')} set aside as stray.")


def impute(given: Impute) -> None:
    out, saved = Destination(given.output, given.data, given.model), Saved(given.model, "impute")
    (rows, arguments), n_filled = _read(saved, given), 0

    def completed(table: pa.Table, frame: pd.DataFrame) -> pa.Table:
        nonlocal n_filled
        filled, before = saved.model.impute(frame, **arguments), Table(frame, saved.model.missing)
        n_leading = table.num_columns - frame.shape[1]  # A column of row numbers.
        for name in saved.modelled:
            is_new = pa.array(before.column(name).isna() & filled[name].notna())
            at, values = n_leading + before.position(name), as_arrow({"": filled[name]})[0]
            if not out.is_text or table[at].type != pa.string():
                values = _in_own_type(table[at], values, is_new)
            elif is_new.true_count:
                values = pc.if_else(is_new, as_text(values, rows.file.decimal), as_text(table[at]))
            else:
                continue
            table = table.set_column(at, table.field(at).name, values)
            n_filled += is_new.true_count
        return table.replace_schema_metadata()

    tables = starmap(completed, rows.parts(out.is_text, **_units(saved, arguments)))
    out.write(tables, rows.notes, rows.file)
    tell(f"Filled {count(n_filled, 'empty cell')}.")


def _in_own_type(cells: pa.ChunkedArray, filled: pa.ChunkedArray, is_new: pa.Array) -> Any:
    """Put the new values among the cells, unless their type cannot hold them as they are."""
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    if kind == pa.string() and filled.type != kind:  # A word for no answer made numbers text.
        return filled
    if not is_new.true_count:
        return cells
    with suppress(pa.ArrowException):
        new = pc.if_else(is_new, filled, None).cast(kind)
        if not pa.types.is_decimal(kind):  # That cast rounds without complaint.
            return pc.if_else(is_new, new, cells.cast(kind))
    return filled


def sample(given: Sample) -> None:
    out, saved = Destination(given.output, given.given, given.model), Saved(given.model, "sample")
    model, draw = saved.model, partial(saved.model.sample, random_state=given.seed)
    events = [getattr(part, "event", None) for part in saved.parts]
    needed = [name for name in saved.inputs if name not in events]
    if given.given and (given.n is not None or not needed):
        raise ValueError("--given stands in place of -n, and only for a model with covariates.")
    if needed and not given.given:
        raise ValueError(f"This model needs --given, a file with the columns {needed}.")
    n = 100 if given.n is None else given.n
    if not 1 <= n <= (most := MAX_SAMPLED_CELLS // (len(saved.modelled) + 1)):
        raise ValueError(f"-n must be from 1 to {most:,} for this model, not {n}.")
    rows = saved.read(given.given, given, {}, needed) if given.given else None
    drawn, hidden = draw(X=rows.whole()) if rows else draw(n)
    names = [name for name in model._names if name in saved.modelled]
    cells = pd.DataFrame(drawn, columns=names).infer_objects().rename(columns=str)
    table = beside(joined(rows.file.cells(out.is_text)), cells) if rows else as_arrow(cells)
    notes = [*(rows.notes if rows else ()), f"Simulated {count(len(cells), 'row')}."]
    out.write(iter([beside(table, _hidden(saved, hidden))]), notes, rows.file if rows else None)


def _read(saved: Saved, given: Predict) -> tuple[Rows, dict[str, Any]]:
    """Return the rows, and those arguments of the fit that bear on a row's component."""
    model, arguments = saved.model, dict[str, Any]()
    fitted = model._arguments
    for role, kind in ("group", "Mixture"), ("sequence", "HiddenMarkov"):
        if getattr(given, role) and saved.kind != kind:
            raise ValueError(f"--{role} does not go with a {saved.kind} model.")
        if (name := getattr(given, role) or fitted.get(role)) is not None:
            arguments[role] = name
        elif role in fitted or ("lengths" in fitted and saved.kind == kind):
            raise ValueError(f"The model was fitted to several {role}s. Name a column: --{role}.")
    used, roles = [*saved.modelled, *saved.inputs], dict(arguments)
    if saved.kind == "DawidSkene":
        roles = {"item": model.item, "rater": model.rater, "label": model.label}
    if (labels := fitted.get("labels")) is not None:
        roles["labels"] = labels
    rows = saved.read(given.data, given, roles, used)
    if labels is not None and labels in rows.names:
        arguments["labels"] = labels
    return rows, arguments


def _units(saved: Saved, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return what says which rows must be taken together."""
    if saved.kind == "HiddenMarkov":
        return {"sequence": arguments.get("sequence")}
    return {role: name for role, name in arguments.items() if role == "group"}


def _names(model: Any) -> list[Any]:
    """Name the components by the labels of the fit, where it had any in text."""
    labels = getattr(model, "labels_", None) or []
    return [*labels, *range(len(labels), model.n_components_)]


def _hidden(saved: Saved, values: Any) -> dict[str, Any]:
    if saved.kind == "FactorAnalysis":
        return {f"factor_{at}": scores for at, scores in enumerate(values.T)}
    if getattr(saved.model, "labels_", None):
        values = np.array([*_names(saved.model), -1], object)[values]
    return {"state" if saved.kind == "HiddenMarkov" else "component": values}


def _chances(probabilities: Any, names: Any) -> dict[str, Any]:
    columns = zip(names, np.asarray(probabilities).T, strict=True)
    return {f"probability_{name}": values for name, values in columns}
