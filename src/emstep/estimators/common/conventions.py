"""scikit-learn's base classes. A command does without them: their import would double its time."""

import inspect
from typing import TYPE_CHECKING, Any

from emstep import process
from emstep.errors import FitWarning

if TYPE_CHECKING or not process.is_command:
    from sklearn import base
    from sklearn.exceptions import ConvergenceWarning

    class Conventions(base.BaseEstimator):  # type: ignore[misc]
        def __init_subclass__(cls, **options: Any) -> None:
            """Let the arguments of `fit` be routed to the methods that take them as keywords."""
            fit = getattr(cls, "fit", lambda: None)
            names = inspect.signature(fit).parameters.keys() - {"self", "X", "y", "arguments"}
            for method in "score", "predict", "predict_proba":
                if hasattr(cls, method):
                    setattr(cls, f"__metadata_request__{method}", dict.fromkeys(names))
            super().__init_subclass__(**options)

        def __sklearn_tags__(self) -> Any:
            tags = super().__sklearn_tags__()
            tags.estimator_type, tags.input_tags.allow_nan = "density_estimator", True
            return tags

    class Transformer(base.ClassNamePrefixFeaturesOutMixin, base.TransformerMixin):  # type: ignore[misc]
        pass

    class MaxIterWarning(FitWarning, ConvergenceWarning):  # type: ignore[misc]
        """A `FitWarning` that filters for scikit-learn's `ConvergenceWarning` catch as well."""

else:
    MaxIterWarning = FitWarning

    class Conventions:
        def get_params(self, deep: bool = True) -> dict[str, Any]:
            names = sorted(inspect.signature(type(self)).parameters)
            return {name: getattr(self, name) for name in names}

    class Transformer:
        pass
