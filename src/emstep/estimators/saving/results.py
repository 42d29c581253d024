"""What every fitted estimator holds, to and from a file."""

import re
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from msgspec.structs import asdict, astuple

from emstep.engine.ascent import Step
from emstep.engine.outcome import Outcome, Seen
from emstep.engine.run import Status
from emstep.estimators.common.base import Estimator
from emstep.estimators.saving import parts, schema
from emstep.estimators.saving.models import KINDS
from emstep.estimators.saving.values import built_in, require_built_in
from emstep.inference.identifiability import Identifiability

# The rest of such a note quotes the rows' names and cells.
_STRAY_ROWS = re.compile(r"(?<=set aside in an extra component):.*", re.DOTALL)


def write(estimator: Any) -> schema.File:
    require_built_in(type(estimator), Estimator)
    outcome, selection = estimator._outcome, estimator.selection_
    verdict = vars(estimator).get("_identifiability_")
    options = estimator.get_params(deep=False)
    if type(options["random_state"]).__module__.startswith("numpy.random"):
        options["random_state"] = None  # A generator has moved on since the fit.
    if "checkpoint" in options:
        options["checkpoint"] = None
    return schema.File(
        options=options,
        data=schema.Data(
            columns=estimator._names,
            named=estimator._is_named,
            n_rows=estimator.n_rows_,
            n=float(estimator._n),
            arguments=estimator._arguments,
        ),
        result=_write_result(estimator, outcome),
        fit=KINDS[type(estimator).__name__][0](estimator),
        trace=schema.Trace(
            **{key: [getattr(step, key) for step in outcome.steps] for key in Step._fields}
        ),
        selection=None if selection is None else selection.to_dict("list"),
        estimates={
            key: schema.Estimates(**table)
            for key, table in vars(estimator).get("_estimates_", {}).items()
        },
        identifiability=verdict and schema.Identifiability(**vars(verdict)),
    )


def read(file: schema.File) -> Any:
    name = type(file.fit).__name__
    estimator = built_in(name, Estimator)(**file.options)
    if file.options.get("checkpoint") is not None:
        raise ValueError("it names a checkpoint file")
    msgspec.convert(estimator.get_params(deep=False), schema.OptionsInUse)
    _check_codes(estimator.missing)
    _read_data(estimator, file.data)
    _read_result(estimator, file, KINDS[name][1](estimator, file.fit))
    if name == "FactorAnalysis":
        estimator.n_iter_ = len(file.trace.kind)
    estimator.selection_ = None
    if file.selection is not None:
        estimator.selection_ = _read_selection(file.selection, estimator.criterion)
    if file.estimates:
        estimator._estimates_ = {
            key: pd.DataFrame(asdict(table)).to_dict("list")
            for key, table in file.estimates.items()
        }
    if file.identifiability:
        estimator._identifiability_ = Identifiability(**asdict(file.identifiability))
    return estimator


def _check_codes(missing: Any) -> None:
    for codes in missing.values() if isinstance(missing, dict) else [missing]:
        for code in codes if pd.api.types.is_list_like(codes) else [codes]:
            if not pd.api.types.is_scalar(code) or (type(code) is int and abs(code) >= 2**63):
                raise ValueError(f"{code!r:.60} cannot be a missing code")


def _write_result(estimator: Any, outcome: Outcome) -> schema.Result:
    return schema.Result(
        status=estimator.status_.value,
        log_likelihood=estimator.log_likelihood_,
        log_likelihood_without_strays=outcome.log_likelihood,
        n_parameters=estimator.n_parameters_,
        bic=estimator.bic_,
        flaw=outcome.flaw,
        distance=outcome.distance,
        n_passes=float(estimator.n_passes_),
        n_runs=outcome.n_runs,
        optima=[schema.Optimum(**seen._asdict()) for seen in outcome.optima],
        searched_share=outcome.searched_share,
        notes=[_STRAY_ROWS.sub(".", note) for note in estimator.notes_],
    )


def _read_result(estimator: Any, file: schema.File, params: Any) -> None:
    result = file.result
    estimator._outcome = Outcome(
        params=params,
        stats=None,
        log_likelihood=result.log_likelihood_without_strays,
        status=Status(result.status),
        flaw=result.flaw,
        distance=result.distance,
        steps=[Step(*step) for step in zip(*astuple(file.trace), strict=True)],
        n_runs=result.n_runs,
        optima=[Seen(**asdict(optimum)) for optimum in result.optima],
        searched_share=result.searched_share,
    )
    estimator.status_, estimator.notes_ = Status(result.status), result.notes
    estimator.log_likelihood_, estimator.bic_ = result.log_likelihood, result.bic
    estimator.n_parameters_, estimator.n_passes_ = result.n_parameters, result.n_passes


def _read_data(estimator: Any, data: schema.Data) -> None:
    parts.require_distinct(data.columns, "columns")
    estimator._training, estimator._arguments, estimator._n = None, data.arguments, data.n
    estimator._names, estimator._is_named = data.columns, data.named
    estimator.n_features_in_, estimator.n_rows_ = len(data.columns), data.n_rows
    if data.named and all(isinstance(name, str) for name in data.columns):
        estimator.feature_names_in_ = np.array(data.columns, object)


def _read_selection(columns: schema.Columns, criterion: str) -> pd.DataFrame:
    kinds = {"covariance": str, "status": str, "chosen": bool}
    for name, cells in columns.items():
        msgspec.convert(cells, list[kinds.get(name, schema.Number)])  # type: ignore[misc]
    table = pd.DataFrame(columns)
    if table["chosen"].sum() != 1 or not {criterion, "status"} <= set(columns):
        raise ValueError(
            "the selection needs its criterion, the statuses, and one chosen candidate"
        )
    return table
