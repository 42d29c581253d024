"""`Mixture`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from emstep.estimators.columns import layout
from emstep.estimators.columns.design import MixtureDesign
from emstep.estimators.common.options import sizes_from
from emstep.estimators.inputs.units import Units
from emstep.estimators.mixtures.classes import ClassStatistics
from emstep.estimators.mixtures.online import OnlineMixture
from emstep.families.base import Family


@dataclass(eq=False, repr=False)
class Mixture(ClassStatistics, OnlineMixture):
    """A finite mixture over the columns of a table, fitted to the best optimum found.

    Args:
        n_components: A number, or a range to choose from by `criterion`. By default it is
            the length of `components`, or the number of distinct `labels`, or else 1.
        families: Distributions that are independent given the component. By default they are
            chosen from the columns' types.
        membership: A formula of covariates on which the weights depend.
        components: In place of `families`, one list of families for each component.
        criterion: "bic", "aic", "caic", "sabic" or "icl".
        start: Starting values under the keys of `params_`. It means one run, with no search.
        fixed: Values to hold, under the same keys. NaN leaves an entry free.
        prior: Imagined rows added to each component, as a number or a dict by part.
        missing: Codes that mean an empty cell, for all columns or in a dict by column.
        n_init: A number of starts, or "auto" for a search whose effort suits the problem.
        accelerate: Whether to try jumps between the plain steps.
        tol: Stop within this estimated distance of the limit, in total log-likelihood.
        max_iter: The most steps of one run.
        set_aside: Whether gross outliers and repeated sentinels get an extra component.
        verify: Measure ΔH from the posteriors on each plain step, and test ΔL = ΔQ − ΔH.
        random_state: The seed of the search and of `sample`.
        n_jobs: Threads; by default one for each core. The result does not depend on it.
        verbose: Whether a long fit shows its progress on standard error.
        checkpoint: A file that records the fit as it goes. The same call resumes from it.

    Attributes:
        log_likelihood_ (float): The total over all rows, with all constants and no prior.
        bic_ (float): −2L + p log n on the training data. Lower is better.
        status_ (Status): How the fit ended.
        n_components_ (int): The number of components that was used.
        n_parameters_ (int): The nominal count of free parameters.
        n_passes_ (float): E-steps over the data, for all starts. A sample counts as its share.
        families_ (list): The families, as they were bound to the columns.
        selection_ (DataFrame | None): A row for each candidate, if there was a choice.
        labels_ (list | None): The first components' names, if `labels` held text.
        set_aside_ (ndarray): The positions of the stray rows that got an extra component.
        notes_ (list): The fit's warnings and remarks, in words.
    """

    n_components: int | Iterable[int] | None = None
    families: Family | Sequence[Family] | None = None
    membership: str | None = None
    components: Sequence[Family | Sequence[Family]] | None = None

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        survey_weight: Any = None,
        cluster: Any = None,
        strata: Any = None,
        labels: Any = None,
        group: Any = None,
    ) -> Self:
        """Fit the mixture. Each further argument is an array or the name of a column.

        Args:
            X: A NumPy array, a pandas, Polars or Arrow table, or the path of a file.
            y: Ignored.
            sample_weight: How many times each row counts.
            survey_weight: A sampling weight. It is scaled to mean 1.
            cluster: The primary sampling unit, for standard errors.
            strata: The stratum, for standard errors.
            labels: A row's component where it is known, and empty (or -1) elsewhere.
            group: Rows with the same value share one component.
        """
        weights = {"sample_weight": sample_weight, "survey_weight": survey_weight}
        survey = {"cluster": cluster, "strata": strata}
        return self._fit(X, weights | survey | {"labels": labels, "group": group})

    def _plan(self, units: Units) -> tuple[MixtureDesign, list[int]]:
        membership = None
        if self.membership is not None:
            from emstep.families.membership import Membership

            membership = Membership(self.membership)
        if self.components is not None:
            lists = [layout.as_families(families) for families in self.components]
            if self.families is not None or self.n_components not in (None, len(lists)):
                raise ValueError("components stands in place of both families and n_components.")
            return MixtureDesign(lists, True, membership), sizes_from(len(lists), "len(components)")
        labelled = 1 if units.labels is None else max(int(units.labels.max()) + 1, 1)
        size = labelled if self.n_components is None else self.n_components
        families = [] if self.families is None else layout.as_families(self.families)
        return MixtureDesign([families], False, membership), sizes_from(size, "n_components")
