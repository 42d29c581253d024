# The public names. Each is imported on first use, so that `emstep --help` is instant.
from .engine.run import Status as Status
from .errors import AscentError as AscentError
from .errors import DataError as DataError
from .errors import FitWarning as FitWarning
from .estimators.checking import check_model as check_model
from .estimators.dawid_skene import DawidSkene as DawidSkene
from .estimators.factor_analysis import FactorAnalysis as FactorAnalysis
from .estimators.gaussian_mixture import GaussianMixture as GaussianMixture
from .estimators.hidden_markov import HiddenMarkov as HiddenMarkov
from .estimators.mixture import Mixture as Mixture
from .estimators.own import Fit as Fit
from .estimators.own import em as em
from .estimators.saving import load as load
from .families.base import ExponentialFamily as ExponentialFamily
from .families.base import Family as Family
from .families.bernoulli import Bernoulli as Bernoulli
from .families.binomial import Binomial as Binomial
from .families.categorical import Categorical as Categorical
from .families.exponential import Exponential as Exponential
from .families.gamma import Gamma as Gamma
from .families.gaussian import Gaussian as Gaussian
from .families.lognormal import LogNormal as LogNormal
from .families.multinomial import Multinomial as Multinomial
from .families.negative_binomial import NegativeBinomial as NegativeBinomial
from .families.point_mass import PointMass as PointMass
from .families.poisson import Poisson as Poisson
from .families.regression import Regression as Regression
from .families.spaces import Domain as Domain
from .families.spaces import Space as Space
from .families.student_t import StudentT as StudentT
from .families.uniform import Uniform as Uniform
from .families.weibull import Weibull as Weibull

__version__: str
