"""Maximum-likelihood fitting with hidden variables by the EM algorithm."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from emstep.errors import AscentError as AscentError
from emstep.errors import DataError as DataError
from emstep.errors import FitWarning as FitWarning

if TYPE_CHECKING:
    from emstep.engine.run import Status as Status
    from emstep.estimators.dawid_skene import DawidSkene as DawidSkene
    from emstep.estimators.factor_analysis import FactorAnalysis as FactorAnalysis
    from emstep.estimators.gaussian_mixture import GaussianMixture as GaussianMixture
    from emstep.estimators.hidden_markov import HiddenMarkov as HiddenMarkov
    from emstep.estimators.mixture import Mixture as Mixture
    from emstep.estimators.own import Fit as Fit
    from emstep.estimators.own import em as em
    from emstep.estimators.saving import load as load
    from emstep.families.base import ExponentialFamily as ExponentialFamily
    from emstep.families.base import Family as Family
    from emstep.families.bernoulli import Bernoulli as Bernoulli
    from emstep.families.binomial import Binomial as Binomial
    from emstep.families.categorical import Categorical as Categorical
    from emstep.families.exponential import Exponential as Exponential
    from emstep.families.gamma import Gamma as Gamma
    from emstep.families.gaussian import Gaussian as Gaussian
    from emstep.families.lognormal import LogNormal as LogNormal
    from emstep.families.multinomial import Multinomial as Multinomial
    from emstep.families.negative_binomial import NegativeBinomial as NegativeBinomial
    from emstep.families.point_mass import PointMass as PointMass
    from emstep.families.poisson import Poisson as Poisson
    from emstep.families.regression import Regression as Regression
    from emstep.families.spaces import Domain as Domain
    from emstep.families.spaces import Space as Space
    from emstep.families.student_t import StudentT as StudentT
    from emstep.families.uniform import Uniform as Uniform
    from emstep.families.weibull import Weibull as Weibull
    from emstep.inference.check import check_model as check_model

__version__ = "0.1.0"

# Each name is imported on first use, so that `import emstep` and `emstep --help` are instant.
_HOMES = {
    "Bernoulli": "families.bernoulli",
    "Binomial": "families.binomial",
    "Categorical": "families.categorical",
    "DawidSkene": "estimators.dawid_skene",
    "Domain": "families.spaces",
    "Exponential": "families.exponential",
    "ExponentialFamily": "families.base",
    "FactorAnalysis": "estimators.factor_analysis",
    "Family": "families.base",
    "Fit": "estimators.own",
    "Gamma": "families.gamma",
    "Gaussian": "families.gaussian",
    "GaussianMixture": "estimators.gaussian_mixture",
    "HiddenMarkov": "estimators.hidden_markov",
    "LogNormal": "families.lognormal",
    "Mixture": "estimators.mixture",
    "Multinomial": "families.multinomial",
    "NegativeBinomial": "families.negative_binomial",
    "PointMass": "families.point_mass",
    "Poisson": "families.poisson",
    "Regression": "families.regression",
    "Space": "families.spaces",
    "Status": "engine.run",
    "StudentT": "families.student_t",
    "Uniform": "families.uniform",
    "Weibull": "families.weibull",
    "check_model": "inference.check",
    "load": "estimators.saving",
    "em": "estimators.own",
}

if not TYPE_CHECKING:
    __all__ = ["AscentError", "DataError", "FitWarning", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'emstep' has no attribute {name!r}")
    return getattr(import_module(f"emstep.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
