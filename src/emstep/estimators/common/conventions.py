"""scikit-learn's conventions, kept without importing it, which takes longer than a small fit.

Its tools ask for these methods and need no base class. Those that return its objects import it.
"""

import inspect
import sys
from functools import cache
from typing import Any, Self

import numpy as np
import pandas as pd

from emstep.arrays import Array
from emstep.errors import FitWarning


class Conventions:
    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments. None is an estimator, so `deep` changes nothing."""
        return {name: getattr(self, name) for name in sorted(_defaults(type(self).__init__))}

    def set_params(self, **params: Any) -> Self:
        """Change some of the constructor's arguments, for the next fit."""
        known = self.get_params()
        if unknown := [name for name in params if name not in known]:
            raise ValueError(
                f"Invalid parameter {unknown[0]!r} for estimator {self}. "
                f"Valid parameters are: {list(known)}."
            )
        for name, value in params.items():
            setattr(self, name, value)
        return self

    def get_metadata_routing(self) -> Any:
        """Return the arguments that scikit-learn is to route here, as `set_fit_request` says."""
        from sklearn.base import clone
        from sklearn.utils.metadata_routing import MetadataRequest

        if hasattr(self, "_metadata_request"):
            return clone(self._metadata_request)
        request = MetadataRequest(owner=type(self).__name__)
        for name in self._fit_arguments():
            request.fit.add_request(param=name, alias=None)
        return request

    def set_fit_request(self, **aliases: bool | str | None) -> Self:
        """Say which arguments of `fit` scikit-learn's metadata routing is to pass on."""
        from sklearn import get_config

        if not get_config()["enable_metadata_routing"]:
            raise RuntimeError("This needs sklearn.set_config(enable_metadata_routing=True).")
        request = self.get_metadata_routing()
        for name, alias in aliases.items():
            if name not in self._fit_arguments():
                raise TypeError(f"fit has no argument {name!r} to route.")
            request.fit.add_request(param=name, alias=alias)
        self._metadata_request: Any = request  # `clone` copies the attribute of this name.
        return self

    @classmethod
    def _fit_arguments(cls: Any) -> list[str]:
        return [name for name in _defaults(cls.fit) if name not in ("X", "y")]

    def __repr__(self) -> str:
        defaults = _defaults(type(self).__init__)
        texts = {name: repr(value) for name, value in self.get_params().items()}
        changed = (
            f"{name}={text[:300]}{'...' * (len(text) > 300)}"
            for name, text in texts.items()
            if name not in defaults or text != repr(defaults[name])
        )
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags, TransformerTags

        return Tags(
            estimator_type="density_estimator",
            target_tags=TargetTags(required=False),
            transformer_tags=TransformerTags() if isinstance(self, Transformer) else None,
            input_tags=InputTags(allow_nan=True),
        )


class Transformer(Conventions):
    """A subclass's `transform` passes its result through `_as_output`."""

    _n_features_out: Any

    def fit_transform(self: Any, X: Any, y: Any = None, **arguments: Any) -> Any:
        """Fit `X`, and then transform it."""
        return self.fit(X, y, **arguments).transform(X)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return names for the columns that `transform` makes."""
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{at}" for at in range(self._n_features_out)], object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose what `transform` returns: "default" for an array, "pandas" or "polars"."""
        if transform is not None:
            self._sklearn_output_config = {"transform": transform}  # `clone` copies this too.
        return self

    def _as_output(self, values: Array, X: Any) -> Any:
        sklearn = sys.modules.get("sklearn")
        kind = sklearn.get_config()["transform_output"] if sklearn else "default"
        kind = getattr(self, "_sklearn_output_config", {}).get("transform", kind)
        if kind == "default":
            return values
        names = self.get_feature_names_out().tolist()
        if kind == "pandas":
            return pd.DataFrame(values, X.index if isinstance(X, pd.DataFrame) else None, names)
        import narwhals

        return narwhals.from_numpy(values, names, backend=kind).to_native()


def not_fitted(message: str) -> Exception:
    from sklearn.exceptions import NotFittedError

    error: Exception = NotFittedError(message)
    return error


def convergence_warning() -> type[Warning]:
    """Return a `FitWarning` that filters for scikit-learn's `ConvergenceWarning` catch as well."""
    return _max_iter_warning() if "sklearn" in sys.modules else FitWarning  # Else there are none.


@cache
def _max_iter_warning() -> type[Warning]:
    from sklearn.exceptions import ConvergenceWarning

    return type("MaxIterWarning", (FitWarning, ConvergenceWarning), {})


@cache
def _defaults(method: Any) -> dict[str, Any]:
    """Return a method's named arguments, less `self`, with their default values."""
    _, *rest = inspect.signature(method).parameters.values()
    return {own.name: own.default for own in rest if own.kind is not own.VAR_KEYWORD}
