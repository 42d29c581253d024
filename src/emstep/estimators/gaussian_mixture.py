"""`GaussianMixture`: scikit-learn's interface on emstep's fit."""

import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import KW_ONLY, dataclass
from itertools import count
from typing import Any, Self

import numpy as np

from emstep.arrays import Array
from emstep.data.table import Table
from emstep.engine.run import Status
from emstep.errors import DataError
from emstep.estimators.columns.design import MixtureDesign
from emstep.estimators.common.options import sizes_from
from emstep.estimators.inputs.units import Units
from emstep.estimators.mixtures.classes import ClassStatistics
from emstep.estimators.mixtures.online import OnlineMixture
from emstep.families.gaussian import Gaussian
from emstep.families.normal.moments import as_matrices
from emstep.models.mixture.proposals import START_KINDS

_INIT_PARAMS = ("kmeans", "k-means++", "random", "random_from_data")


@dataclass(eq=False, repr=False)
class GaussianMixture(ClassStatistics, OnlineMixture):
    """A mixture of normal distributions, with the interface of scikit-learn's `GaussianMixture`.

    It also has the further options, attributes and methods of [`Mixture`][emstep.Mixture].

    Args:
        n_components: A number, or a range to choose from by `criterion`.
        covariance_type: As `covariance` in [`Gaussian`][emstep.Gaussian].
        tol: Stop within this estimated distance of the limit, in total log-likelihood.
        reg_covar: A floor under the variances, and not a ridge. By default the data sets it.
        init_params: The first kind of start; with a number as `n_init`, the only kind.
        weights_init: Starting weights, (k,).
        means_init: Starting means, (k, d).
        precisions_init: Starting inverse covariances, in the shape of `precisions_`.
        warm_start: Whether a second `fit` starts where the first ended.
        verbose_interval: The passes between the lines that `verbose` prints.
    """

    n_components: int | Iterable[int] = 1
    _: KW_ONLY
    covariance_type: str | Sequence[str] = "full"
    reg_covar: float | None = None
    init_params: str = "kmeans"
    weights_init: Any = None
    means_init: Any = None
    precisions_init: Any = None
    warm_start: bool = False
    verbose_interval: int = 10

    _samples_arrays = True

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **arguments: Any) -> Self:
        """Fit the mixture. It takes the arguments of [`Mixture.fit`][emstep.Mixture.fit]."""
        return self._fit(X, {"sample_weight": sample_weight, **arguments})

    @property
    def weights_(self) -> Array:
        """The components' weights, (k,)."""
        self._fitted()
        return self._weights.copy()

    @property
    def means_(self) -> Array:
        """The means, (k, d)."""
        self._fitted()
        return np.array(self._outcome.params[0]["mean"])

    @property
    def covariances_(self) -> Array:
        """The covariances: (d, d) if tied, (k, d) if diag, (k,) if spherical, else (k, d, d)."""
        self._fitted()
        return self._shaped(self._outcome.params[0]["covariance"])

    @property
    def precisions_(self) -> Array:
        """The inverses of `covariances_`, in the same shape."""
        return self._shaped(self._normals().precision)

    @property
    def precisions_cholesky_(self) -> Array:
        """Upper triangles U with U Uᵀ equal to `precisions_`, in the same shape."""
        whitener = self._normals().whitener
        return self._shaped(whitener if whitener.ndim == 2 else whitener.mT)

    @property
    def covariance_type_(self) -> str:
        """The structure that was fitted: with "auto", the code that was chosen."""
        return str(self._fitted().slots[0].part.covariance)

    @property
    def converged_(self) -> bool:
        """Whether the winning run came within `tol` of its limit."""
        self._fitted()
        return self._outcome.distance < self.tol and self.status_ is not Status.INTERRUPTED

    @property
    def n_iter_(self) -> int:
        """The steps of the winning run."""
        self._fitted()
        return len(self._outcome.steps)

    @property
    def lower_bound_(self) -> float:
        """The log-likelihood for each row."""
        self._fitted()
        return self.log_likelihood_ / self._n

    @property
    def lower_bounds_(self) -> list[float]:
        """The log-likelihood for each row after each step."""
        strays = self.lower_bound_ - self._outcome.log_likelihood / self._n
        return [step.log_likelihood / self._n + strays for step in self._outcome.steps]

    def _normals(self) -> Any:
        return self._fitted().ready(self._outcome.params)[0]

    def _shaped(self, stack: Array) -> Array:
        stack = stack.copy()  # A write to the result must not change the model.
        match self.covariance_type_:
            case "tied":
                return np.asarray(stack[0])
            case "diag":
                return stack
            case "spherical":
                return stack[:, 0]
        return as_matrices(stack)

    def _table(self, X: Any) -> Table:
        is_plain = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf"
        if is_plain or hasattr(X, "columns") or isinstance(X, str) or hasattr(X, "__fspath__"):
            return super()._table(X)
        from sklearn.utils import check_array

        try:
            checked = check_array(X, dtype=None, ensure_all_finite=False, estimator=self)
        except ValueError as error:
            raise DataError(str(error)) from None
        if checked.dtype == object:  # scikit-learn wants a TypeError for what is not even text.
            with suppress(ValueError):
                checked = checked.astype(np.float64)
        return super()._table(
            X if np.ma.isMaskedArray(X) or checked.dtype.kind in "US" else checked
        )

    def _start(self) -> dict[str, Any]:
        if self.warm_start and self.__sklearn_is_fitted__():
            return dict(self._model.export(self._outcome.params))
        covariances = None
        if self.precisions_init is not None:
            precisions = np.asarray(self.precisions_init, np.float64)
            try:
                with np.errstate(divide="ignore"):
                    is_diagonal = self.covariance_type in ("diag", "spherical")
                    covariances = 1 / precisions if is_diagonal else np.linalg.inv(precisions)
            except np.linalg.LinAlgError:
                raise ValueError(
                    f"precisions_init, of shape {precisions.shape}, must hold square, positive "
                    "definite matrices."
                ) from None
        given = {
            "weights": self.weights_init,
            "gaussian.mean": self.means_init,
            "gaussian.covariance": covariances,
        }
        given = {key: value for key, value in given.items() if value is not None}
        return {**given, **(self.start or {})}

    def _plan(self, units: Units) -> tuple[MixtureDesign, list[int]]:
        family = Gaussian(None, self.covariance_type, min_variance=self.reg_covar or 0.0)
        return MixtureDesign([[family]], False), sizes_from(self.n_components, "n_components")

    def _start_kinds(self) -> Sequence[str]:
        if self.init_params not in _INIT_PARAMS:
            raise ValueError(
                f"init_params must be one of {_INIT_PARAMS}, not {self.init_params!r}."
            )
        return [self.init_params, *START_KINDS[1:]] if self.n_init == "auto" else [self.init_params]

    def _progress(self) -> AbstractContextManager[Callable[[float, float], None] | None]:
        calls = count(1)

        def show(passes: float, log_likelihood: float) -> None:
            if (number := next(calls)) % self.verbose_interval == 0:
                print(
                    f"Pass {number}, of all starts: log-likelihood {log_likelihood:.5f}",
                    file=sys.stderr,
                )

        return nullcontext(show if self.verbose else None)
