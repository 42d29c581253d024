"""What is particular to each kind of model, to and from a file.

A writer takes a fitted estimator. A reader fills in a new one, and returns its parameters.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from emstep.estimators.columns.design import MixtureDesign
from emstep.estimators.saving import parts, schema
from emstep.families.proportions import Proportions
from emstep.families.spaces import Domain, checked
from emstep.models.composite import AllParams


def _write_mixture(estimator: Any) -> schema.Mixture:
    model, params, design = estimator._model, estimator._outcome.params, estimator._design
    membership = design.membership
    kind = schema.Mixture if type(estimator).__name__ == "Mixture" else schema.GaussianMixture
    return kind(
        k=model.k,
        families=parts.write_families(model.slots[:-1], params, design.is_unlike),
        membership=membership
        and schema.Membership(formula=membership.formula, learnt=membership.learnt()),
        mixing=parts.write_part(model.slots[-1], params[-1]),
        weights=estimator._weights.tolist(),
        labels=estimator.labels_,
        set_aside=parts.write_aside(estimator._aside, estimator.set_aside_),
    )


def _read_mixture(estimator: Any, saved: schema.Mixture) -> AllParams:
    from emstep.models.mixture.model import MixtureModel

    k, built = saved.k, parts.Assembly()
    design = built.add_families(saved.families, k)
    if saved.membership:
        from emstep.families.membership import Membership

        design = replace(design, membership=Membership(saved.membership.formula))
        design.membership.recall(saved.membership.learnt)
    built.add(design.membership or Proportions("weights"), saved.mixing, k)
    _keep_design(estimator, design, saved.set_aside)
    estimator._model, estimator.n_components_ = MixtureModel(built.slots, k), k
    estimator._weights = checked(saved.weights, "weights", Domain.PROBABILITY, k)
    strays = estimator._aside.strays.shares if estimator._aside else []
    checked([*saved.weights, *strays], "weights", Domain.SIMPLEX, k + len(strays))
    if not saved.membership:
        used = built.params[-1]["weights"] * (1 - np.sum(strays))
        if not np.allclose(used, estimator._weights, rtol=0, atol=1e-6):
            raise ValueError("its weights differ from those in mixing")
    parts.require_distinct(saved.labels or [], "labels")
    if len(saved.labels or []) > k:
        raise ValueError("there are more labels than components")
    estimator.labels_ = saved.labels
    return built.params


def _read_gaussian_mixture(estimator: Any, saved: schema.Mixture) -> AllParams:
    if [type(own.family).__name__ for own in saved.families] != ["Gaussian"] or saved.membership:
        raise ValueError("a GaussianMixture has one Gaussian family and plain weights")
    return _read_mixture(estimator, saved)


def _write_markov(estimator: Any) -> schema.HiddenMarkov:
    slots, params = estimator._model.slots, estimator._outcome.params
    return schema.HiddenMarkov(
        k=estimator.n_states_,
        families=parts.write_families(slots[:-2], params, is_unlike=False),
        initial=parts.write_part(slots[-2], params[-2]),
        transition=parts.write_part(slots[-1], params[-1]),
        occupancy=estimator.occupancy_.tolist(),
        n_sequences=estimator.n_sequences_,
        set_aside=parts.write_aside(estimator._aside, estimator.set_aside_),
    )


def _read_markov(estimator: Any, saved: schema.HiddenMarkov) -> AllParams:
    from emstep.models.markov.model import MarkovModel

    k, built = saved.k, parts.Assembly()
    if (design := built.add_families(saved.families, k)).is_unlike:
        raise ValueError("every state must have the same families")
    initial, transition = MarkovModel.of([], k).slots
    built.add(initial.part, saved.initial, k)
    built.add(transition.part, saved.transition, k)
    _keep_design(estimator, design, saved.set_aside)
    estimator._model, estimator.n_sequences_ = MarkovModel(built.slots, k), saved.n_sequences
    estimator.n_states_ = estimator.n_components_ = k
    estimator.occupancy_ = checked(saved.occupancy, "occupancy", Domain.SIMPLEX, k)
    return built.params


def _write_raters(estimator: Any) -> schema.DawidSkene:
    confusion, mixing = map(parts.write_part, estimator._model.slots, estimator._outcome.params)
    return schema.DawidSkene(
        k=estimator.n_components_,
        raters=estimator._part.raters,
        labels=estimator._part.labels,
        n_ratings=estimator._n_ratings.tolist(),
        n_items=estimator.n_items_,
        prior=estimator.prior_,
        confusion=confusion,
        mixing=mixing,
    )


def _read_raters(estimator: Any, saved: schema.DawidSkene) -> AllParams:
    from emstep.models.raters.model import Confusions, RaterModel

    for name in "raters", "labels":
        parts.require_distinct(getattr(saved, name), name)
    if len(saved.labels) != saved.k or len(saved.n_ratings) != len(saved.raters):
        raise ValueError("it needs a label for each class, and a count for each rater")
    _require_columns(estimator, estimator._columns)
    built = parts.Assembly()
    built.add(Confusions(saved.raters, saved.labels), saved.confusion, saved.k)
    built.add(Proportions("weights"), saved.mixing, saved.k)
    estimator._model, estimator._n_ratings = RaterModel(built.slots), np.array(saved.n_ratings)
    estimator.n_components_, estimator.n_items_ = saved.k, saved.n_items
    estimator.prior_ = saved.prior
    return built.params


def _write_factors(estimator: Any) -> schema.FactorAnalysis:
    part = estimator._part
    return schema.FactorAnalysis(
        k=part.n_factors,
        columns=part.columns,
        means=part.moments[0].tolist(),
        variances=part.moments[1].tolist(),
        isotropic=part.isotropic,
        textbook=part.textbook,
        factors=parts.write_part(estimator._model.slots[0], estimator._outcome.params[0]),
    )


def _read_factors(estimator: Any, saved: schema.FactorAnalysis) -> AllParams:
    from emstep.models.factors.model import FactorModel
    from emstep.models.factors.part import Factors

    parts.require_distinct(saved.columns, "columns")
    _require_columns(estimator, saved.columns)
    if saved.k >= (d := len(saved.columns)):
        raise ValueError("it needs more columns than factors")
    means = checked(saved.means, "means", Domain.REAL, d)
    variances = checked(saved.variances, "variances", Domain.NON_NEGATIVE, d)
    forms, built = {"isotropic": saved.isotropic, "textbook": saved.textbook}, parts.Assembly()
    built.add(Factors(saved.columns, saved.k, means, variances, **forms), saved.factors, 1)
    estimator._model, estimator.n_factors_ = FactorModel(built.slots), saved.k
    return built.params


def _keep_design(estimator: Any, design: MixtureDesign, aside: schema.SetAside | None) -> None:
    _require_columns(estimator, design.columns + design.inputs)
    estimator._design, estimator.families_ = design, design.families
    estimator._aside, estimator.set_aside_ = parts.read_aside(aside, design)


def _require_columns(estimator: Any, names: Sequence[Hashable]) -> None:
    if unknown := set(names) - set(estimator._names):
        raise ValueError(f"the column {unknown.pop()!r:.60} is not among those of the data")


KINDS: dict[str, tuple[Callable[[Any], Any], Callable[[Any, Any], AllParams]]] = {
    "Mixture": (_write_mixture, _read_mixture),
    "GaussianMixture": (_write_mixture, _read_gaussian_mixture),
    "HiddenMarkov": (_write_markov, _read_markov),
    "DawidSkene": (_write_raters, _read_raters),
    "FactorAnalysis": (_write_factors, _read_factors),
}
