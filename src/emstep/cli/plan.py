"""From the options of `emstep fit` to an estimator and the arguments of its fit."""

import inspect
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

import emstep
from emstep.cli import parsing
from emstep.cli.options import Fit
from emstep.data.table import Table
from emstep.estimators.columns.inferred import infer_families
from emstep.estimators.common.options import sizes_from
from emstep.estimators.inputs.units import read_weights
from emstep.families.base import Family
from emstep.families.gaussian import Gaussian

_MODELS = {
    "mixture": "Mixture",
    "markov": "HiddenMarkov",
    "raters": "DawidSkene",
    "factors": "FactorAnalysis",
}
# For each model: the option that -k sets, and its default.
_SIZES: dict[str, tuple[str, int | range]] = {
    "mixture": ("n_components", range(1, 10)),
    "markov": ("n_states", range(1, 6)),
    "factors": ("n_factors", 1),
}
_ARGUMENTS = ("weights", "survey_weights", "cluster", "strata", "labels", "group", "sequence")
_SETTINGS = (
    *("membership", "criterion", "item", "rater", "rating", "rotation", "noise", "prior"),
    *("n_init", "tol", "max_iter", "verify", "seed", "jobs", "plain", "keep_strays", "checkpoint"),
)
_STRUCTURE = ("family", "regression", "covariance", "unlike")
_IN_PYTHON = {
    "weights": "sample_weight",
    "survey_weights": "survey_weight",
    "rating": "label",
    "seed": "random_state",
    "jobs": "n_jobs",
    "plain": "accelerate",
    "keep_strays": "set_aside",
    "unlike": "components",
    **dict.fromkeys(("family", "regression", "covariance"), "families"),
}


class Plan:
    """It checks all that it can before the file is read."""

    def __init__(self, given: Fit) -> None:
        self.given, self.kind = given, _kind(given)
        self.estimator_type = getattr(emstep, _MODELS[self.kind])
        self._taken(_STRUCTURE, self.estimator_type)
        self.arguments = self._taken(_ARGUMENTS, self.estimator_type.fit)
        self.settings = self._taken(_SETTINGS, self.estimator_type)
        self.settings |= {key: False for key in ("accelerate", "set_aside") if key in self.settings}
        for key in "start", "fixed":
            if text := getattr(given, key):
                self.settings[key] = parsing.parameters(text, f"--{key}")
        self.chosen: list[Hashable] = list(dict.fromkeys(parsing.listed(given.columns)))
        self.lists = self._family_lists()
        self.settings |= self._size()
        self.roles = dict(self.arguments)
        if self.kind == "raters":
            self.roles = {key: self.settings.get(key, key) for key in ("item", "rater", "label")}
        self.left_out: list[str] = []

    @property
    def families(self) -> list[Family]:
        return [family for families in self.lists for family in families]

    @property
    def reserved(self) -> list[Hashable]:
        """The columns that are used but not modelled."""
        parts: list[Any] = self.families
        if self.given.membership:
            from emstep.families.membership import Membership

            parts.append(Membership(self.given.membership))
        return [*self.roles.values(), *(name for part in parts for name in part.inputs)]

    @property
    def named(self) -> list[Hashable]:
        modelled = [name for family in self.families for name in family.columns]
        return [*self.chosen, *modelled, *self.reserved]

    @property
    def takes_all(self) -> bool:
        """Whether the model may use columns that no option names."""
        is_open = not self.families or not all(family.columns for family in self.families)
        return is_open and not self.chosen and self.kind != "raters"

    def estimator(self, frame: pd.DataFrame, shares: Any, n_rows: int, missing: Any) -> Any:
        """Settle the columns, and return the estimator. Afterwards `named` has all it uses.

        `frame` stands for the data's `n_rows` rows.
        """
        settings, self._n_rows = self.settings | {"missing": missing}, n_rows
        self._shares = shares
        if self.kind == "factors":
            settings["columns"] = self.chosen = self._numeric(frame)
        elif self.kind != "raters":
            self.lists = [self._completed(families, frame) for families in self.lists]
            if self.given.covariance and not any(type(f) is Gaussian for f in self.families):
                raise ValueError("--covariance is for Gaussian columns, and this model has none.")
            settings |= (
                {"components": self.lists} if self.given.unlike else {"families": self.lists[0]}
            )
        return self.estimator_type(**settings)

    def _taken(self, options: tuple[str, ...], function: Any) -> dict[str, Any]:
        """Return the options that were given, by their names in Python, if `function` has them."""
        taken = {}
        for option in options:
            if (value := getattr(self.given, option)) not in (None, ()) and value is not False:
                taken[name := _IN_PYTHON.get(option, option)] = value
                if name not in inspect.signature(function).parameters:
                    flag = "--" + option.replace("_", "-")
                    raise ValueError(f"{flag} does not go with --model {self.kind}.")
        return taken

    def _family_lists(self) -> list[list[Family]]:
        given = self.given
        texts = [*given.family, *(f"regression:{text}" for text in given.regression)]
        if given.unlike and (texts or given.k):
            raise ValueError("--unlike stands in place of -k, --family and --regression.")
        lists = [text.split("&") for text in given.unlike] if given.unlike else [texts]
        return [[parsing.family(text, given.covariance) for text in own] for own in lists]

    def _size(self) -> dict[str, Any]:
        if self.kind == "raters" and (self.given.k or self.chosen):
            raise ValueError("-k and --columns do not go with --model raters.")
        if self.kind == "raters" or self.given.unlike:
            return {}
        option, size = _SIZES[self.kind]
        if self.given.k:
            sizes_from(size := parsing.sizes(self.given.k), "-k")
        elif values := self.settings.get("start", {}) | self.settings.get("fixed", {}):
            size = self._size_of(values)
        return {option: size}

    def _size_of(self, values: dict[str, Any]) -> int:
        """Read the size from an array that leaves no doubt about it."""
        for key, axis in ("weights", 0), ("initial", 0), ("transition", 0), ("loadings", -1):
            if shape := np.shape(np.array(values.get(key), object)):
                return int(shape[axis])
        raise ValueError("With these values for --start or --fixed, give one number to -k.")

    def _rest(self, families: list[Family], frame: pd.DataFrame) -> list[Family]:
        """Return families, by type, for the columns that nothing else claims."""
        claimed = {*self.reserved, *(name for family in families for name in family.columns)}
        is_open = not families or not all(family.columns for family in families)
        names = [n for n in self.chosen or (frame if is_open else ()) if n not in claimed]
        if not names and not is_open:
            return []
        table, weights = Table(frame), self._shares
        if name := self.given.weights or self.given.survey_weights:
            weights = read_weights(table, name) * (1 if weights is None else weights)
            table, weights = table.select(weights > 0), weights[weights > 0]
            weights = weights if self.given.weights else weights / weights.mean()
        inferred, left_out = infer_families(
            table, names, weights, self._n_rows, are_chosen=bool(self.chosen)
        )
        self.left_out += [sentence for sentence in left_out if sentence not in self.left_out]
        return inferred

    def _completed(self, families: list[Family], frame: pd.DataFrame) -> list[Family]:
        rest = self._rest(families, frame)
        if bare := [family for family in families if not family.columns]:
            if len(bare) > 1:
                raise ValueError("Only one family may leave its columns out.")
            bare[0].columns = self._in_order(rest, frame)
            return families
        form = self.given.covariance or "full"
        return families + [Gaussian(f.columns, form) if type(f) is Gaussian else f for f in rest]

    def _numeric(self, frame: pd.DataFrame) -> list[Hashable]:
        names = self._in_order(self._rest([], frame), frame)
        text = [] if self.chosen else [n for n in names if frame[n].dtype.kind not in "biuf"]
        self.left_out += [f"Column {name!r} is left out, because it holds text." for name in text]
        if not (numeric := [name for name in names if name not in text]):
            raise ValueError("Factors need columns of numbers, and this file has none.")
        return numeric

    def _in_order(self, families: list[Family], frame: pd.DataFrame) -> list[Hashable]:
        kept = {name for family in families for name in family.columns}
        return [name for name in self.chosen or frame if name in kept]


def _kind(given: Fit) -> str:
    if given.model not in (None, *_MODELS):
        raise ValueError(f"--model must be one of {', '.join(_MODELS)}, not {given.model!r}.")
    is_rated = given.item or given.rater or given.rating
    return given.model or ("markov" if given.sequence else "raters" if is_rated else "mixture")
