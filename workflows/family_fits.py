"""The members that only some families' fits have, typed and documented.

Their values come from `Methods.members` and `Solution.details`. A fit whose prior or method does
not give one lacks it, so `hasattr` tells.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

import pandas as pd
from numpy.typing import ArrayLike

from bayesaudit.io.inputs import Data
from bayesaudit.models.glm.problem import GLMProblem
from bayesaudit.models.problem import Model
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.workflows.base_fit import Fit
from bayesaudit.workflows.results import Result


@dataclass(frozen=True)
class _Optional:
    """A method that a fit has only if its family gives a member of that name."""

    method: Callable[..., Any]

    def __get__(self, fit: Fit | None, owner: type[Fit]) -> Callable[..., Any]:
        if fit is not None:
            fit._member(self.method.__name__)
        return self.method.__get__(fit, owner)


def _if_available[F: Callable[..., Any]](method: F) -> F:
    return cast(F, _Optional(method))


class RegressionFit(Fit):
    """The fit of a `LinearRegression` or `GaussianMean`.

    With several outputs that are fitted separately, each number below is a dict by output.
    """

    @property
    def residual_sd(self) -> float:
        """Of least squares: √(RSS / (n − rank))."""
        return self._member("residual_sd")

    @property
    def rank(self) -> int:
        """Of least squares: how many of the design's columns are linearly independent."""
        return self._member("rank")

    @property
    def log_likelihood(self) -> float:
        """Of least squares with one output: that of the training rows, with every constant."""
        return self._member("log_likelihood")

    @property
    def effective_parameters(self) -> float:
        """Under a ridge or a learned prior: γ, how many slopes the data determine well."""
        return self._member("effective_parameters")

    @property
    def precision(self) -> float | Vector:
        """Under a learned prior: α, the slopes' prior precision; one for each under `ARD`."""
        return self._member("precision")

    @property
    def noise_precision(self) -> float:
        """Under a prior that maximises the evidence: β = 1/σ²."""
        return self._member("noise_precision")

    @property
    def pruned(self) -> tuple[str, ...]:
        """Under a prior that maximises the evidence: the slopes that it fixes at zero."""
        return self._member("pruned")

    @property
    def pseudo_observations(self) -> float:
        """Under a conjugate prior: how many rows it is worth."""
        return self._member("pseudo_observations")

    @property
    def constraint(self) -> float:
        """Under a penalty: Σ|w|^q. Least squares under this bound gives the same fit."""
        return self._member("constraint")

    @_if_available
    def path(self, lams: ArrayLike | None = None) -> pd.DataFrame:
        """Under a penalty: the fit at each of its strengths.

        Parameters
        ----------
        lams : array-like, optional
            By default they run from one that leaves almost nothing to one that hardly acts.

        Returns
        -------
        DataFrame
            A row for each ``lam``: the coefficients, and the ``constraint`` Σ|w|^q.

        Examples
        --------
        >>> model = ba.LinearRegression("body_mass_g ~ bill_depth_mm", prior=ba.priors.Ridge(1.0))
        >>> ba.fit(model, ba.example("penguins")).path([1, 10, 100]).shape
        (3, 3)
        """
        return self._member("path")(lams)


class MixtureFit(Fit):
    """The fit of a `GaussianMixture` of K components in d columns.

    Its weights, means and covariances are posterior means, or the point estimate.
    """

    @property
    def weights(self) -> Vector:
        """Each component's share of the rows, shape (K,)."""
        return self._member("weights")

    @property
    def means(self) -> Matrix:
        """Shape (K, d)."""
        return self._member("means")

    @property
    def covariances(self) -> Array:
        """Shape (K, d, d), whatever their kind."""
        return self._member("covariances")

    @property
    def thin(self) -> int:
        """Of Gibbs sampling: how many sweeps were made for each draw that was kept."""
        return self._member("thin")

    @property
    def n_iterations(self) -> int:
        """Of EM or VB: how many iterations the best start took."""
        return self._member("n_iterations")

    @property
    def log_likelihood(self) -> float:
        """Of EM: that of the training rows, at the estimate."""
        return self._member("log_likelihood")

    @property
    def elbo(self) -> float:
        """Of VB: the lower bound on the log evidence."""
        return self._member("elbo")


class ClassifierFit(Fit):
    """The fit of a `LogisticRegression`, `GaussianClassifier` or `LinearDiscriminant`."""

    @property
    def classes(self) -> tuple[Hashable, ...]:
        """The labels, in the order of `predict_proba`'s columns."""
        return self._member("classes")

    @property
    def log_likelihood(self) -> float:
        """Of a logistic regression's ``ml``: the maximum."""
        return self._member("log_likelihood")

    @property
    def class_priors(self) -> pd.Series:
        """Of an exact `GaussianClassifier`: each class's share of the population."""
        return self._member("class_priors")

    @_if_available
    def outlier_score(self, data: Data) -> pd.Series:
        """Of an exact `GaussianClassifier`: how little each row looks like any class.

        Parameters
        ----------
        data : Data
            Rows with the predictors.

        Returns
        -------
        Series
            −ln p(x), with the index of ``data``.

        Examples
        --------
        >>> penguins = ba.example("penguins")
        >>> fit = ba.fit(ba.GaussianClassifier("species ~ body_mass_g"), penguins)
        >>> fit.outlier_score({"body_mass_g": [4000, 9000]}).argmax().item()
        1
        """
        return self._member("outlier_score")(data)

    @_if_available
    def predict_proba_partial(self, data: Data) -> pd.DataFrame:
        """Of an exact `GaussianClassifier`: probabilities from whichever predictors a row has.

        Parameters
        ----------
        data : Data
            Missing values and missing columns are integrated out.

        Returns
        -------
        DataFrame
            One column a class, with the index of ``data``.

        Examples
        --------
        >>> penguins = ba.example("penguins")
        >>> fit = ba.fit(ba.GaussianClassifier("species ~ body_mass_g + bill_depth_mm"), penguins)
        >>> fit.predict_proba_partial(penguins[["body_mass_g"]]).shape
        (344, 3)
        """
        return self._member("predict_proba_partial")(data)

    @_if_available
    def with_class_priors(self, priors: Mapping[Any, float] | Sequence[float] | pd.Series) -> Self:
        """Of an exact `GaussianClassifier`: the fit for a population with other class shares.

        Parameters
        ----------
        priors : dict, Series or list
            The shares, by class or in the order of `classes`.

        Returns
        -------
        ClassifierFit
            A new fit. This one is unchanged.

        Examples
        --------
        >>> fit = ba.fit(ba.GaussianClassifier("species ~ body_mass_g"), ba.example("penguins"))
        >>> fit.with_class_priors([0.5, 0.25, 0.25]).class_priors.tolist()
        [0.5, 0.25, 0.25]
        """
        problem, solution = self._member("with_class_priors")(priors)
        # Neither the recorded call nor the saved checks are those of the new fit.
        return dataclasses.replace(
            self, problem=problem, solution=solution, origin=None, saved_checks=None
        )


class GLMFit(Fit):
    """The fit of a `GLM`, or of a regression whose formula has its terms."""

    @property
    def classes(self) -> tuple[Hashable, ...]:
        """Of the Bernoulli and ordinal families: the labels, as in `predict_proba`'s columns."""
        return self._member("classes")

    @property
    def log_likelihood(self) -> float:
        """Of ``ml``: the maximum, with any effects integrated out and with every constant."""
        return self._member("log_likelihood")

    def group_effects(self, group: str, interval: float = 0.95) -> pd.DataFrame:
        """Summarise each level's own effects: how far it lies from the coefficients.

        Parameters
        ----------
        group : str
            What stands after the bar, such as ``"g"`` or ``"a:b"``.
        interval : float, default 0.95
            The probability within the central interval.

        Returns
        -------
        DataFrame
            Indexed by level and term, with the columns of `summary`.

        Examples
        --------
        >>> fit = ba.fit(ba.GLM("body_mass_g ~ (1 | species)"), ba.example("penguins").dropna())
        >>> fit.group_effects("species")["mean"].idxmax()
        ('Gentoo', 'Intercept')
        """
        return self._member("group_effects")(group, interval)


class PyMCFit(Fit):
    """The fit of a `pm.Model`."""

    @property
    def plan(self) -> str:
        """In words: what was integrated out or compiled, or that the graph ran as written."""
        return self._member("plan")


# By name, so that a regression does not pay for importing the other families.
_BY_MODEL: dict[str, type[Fit]] = {
    "LinearRegression": RegressionFit,
    "GaussianMean": RegressionFit,
    "GaussianMixture": MixtureFit,
    "LogisticRegression": ClassifierFit,
    "GaussianClassifier": ClassifierFit,
    "LinearDiscriminant": ClassifierFit,
}


def as_fit(result: Result) -> Fit:
    """The result as users hold it, in its family's class."""
    if isinstance(result, Fit):
        return result
    if not isinstance(result.model, Model):
        return PyMCFit._of(result)
    if isinstance(result.problem, GLMProblem):
        return GLMFit._of(result)
    names = [kind.__name__ for kind in type(result.model).__mro__]
    return next((_BY_MODEL[name] for name in names if name in _BY_MODEL), Fit)._of(result)
