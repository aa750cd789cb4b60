"""The models as scikit-learn estimators, for pipelines and searches."""

from __future__ import annotations

from typing import Any, Self, cast

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from bayesaudit.errors import InputError, warn
from bayesaudit.io.inputs import InMemory, is_table
from bayesaudit.models.distributions.predictive import NumericPredictive
from bayesaudit.models.linear.model import LinearRegression
from bayesaudit.models.mixture.model import GaussianMixture
from bayesaudit.models.priors import Normal, NormalInverseWishart, Prior
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.seeds import generator
from bayesaudit.workflows.family_fits import MixtureFit, as_fit
from bayesaudit.workflows.fit import fit
from bayesaudit.workflows.fitting import fit_problem

type RandomState = int | np.random.RandomState | None


def _seed(random_state: RandomState) -> int | None:
    if random_state is None or isinstance(random_state, int):
        return random_state
    return int(check_random_state(random_state).randint(2**31))


def _has_metadata(data: Any) -> bool:
    """Whether it has labels, types or a mask, all of which scikit-learn's checks would drop."""
    return is_table(data) or np.ma.is_masked(data)


def _checked(estimator: BaseEstimator, X: Any, *, fits: bool = False) -> Any:
    if not fits:
        check_is_fitted(estimator)
    as_given = _has_metadata(X) and len(X.shape) == 2
    options = {"dtype": np.float64, "ensure_min_samples": 2 if fits else 1}
    return validate_data(estimator, X, reset=fits, skip_check_array=as_given, **options)


def _checked_response(estimator: BaseEstimator, y: Any) -> Any:
    if _has_metadata(y) and y.shape[1:] in ((), (1,)):
        return y
    return validate_data(estimator, y=y, y_numeric=True).astype(np.float64)


class BayesianRegressor(RegressorMixin, BaseEstimator):
    """`LinearRegression` with an intercept, as a scikit-learn regressor.

    A table or a masked array is read as `fit` reads it. An array's columns are named x0, x1, …

    Parameters
    ----------
    prior : a prior from `priors`, optional
        On the coefficients. By default, one that is scaled to the data.
    noise_sd : float, optional
        The sd of the noise, if it is known.
    method : str, default "auto"
        As for `fit`.
    random_state : int or RandomState, optional
        The seed of a method that draws.

    Attributes
    ----------
    coef_ : ndarray, shape (p,)
        The posterior means, one for each column of the design: a category has several.
    intercept_ : float
        The posterior mean of the intercept.
    fit_ : Fit
        The whole result, with its intervals, evidence and verdict.

    Examples
    --------
    >>> data = ba.example("penguins").dropna()
    >>> regressor = ba.BayesianRegressor().fit(data[["flipper_length_mm"]], data.body_mass_g)
    >>> regressor.coef_.round().tolist()
    [50.0]
    """

    def __init__(
        self,
        prior: Prior | None = None,
        *,
        noise_sd: float | None = None,
        method: str = "auto",
        random_state: RandomState = None,
    ) -> None:
        self.prior = prior
        self.noise_sd = noise_sd
        self.method = method
        self.random_state = random_state

    def fit(self, X: InMemory, y: InMemory) -> Self:
        """Fit to ``X``, shape (n, p), and ``y``, shape (n,)."""
        y = _checked_response(self, y)
        X = _checked(self, X, fits=True)
        data, model = (X, y), LinearRegression(prior=self.prior, noise_sd=self.noise_sd)
        try:
            self.fit_ = fit(model, data, method=self.method, seed=_seed(self.random_state))
        except InputError as error:
            if (self.prior, self.noise_sd, self.method) != (None, None, "auto"):
                raise
            # On data that can be read the default fails only for a response with no noise, and
            # as the noise vanishes the posterior closes in on least squares.
            self.fit_ = as_fit(fit_problem(model.on(data), "ml", generator(0)))
            warn(f"{error} Meanwhile this is the least-squares fit, with no uncertainty.")
        means = self.fit_.posterior.marginals(0.5).mean
        width = len(self.fit_.problem.design.columns)
        self.intercept_, self.coef_ = float(means[0]), means[1 : 1 + width]
        return self

    def predict(self, X: InMemory, return_std: bool = False) -> Vector | tuple[Vector, Vector]:
        """The predictive mean, and on request its sd, noise included."""
        X = _checked(self, X)
        encoded = self.fit_.problem.encode(X, response=False)
        mean = encoded.spread(encoded.rows.predictors @ self.coef_ + self.intercept_)
        if not return_std:
            return mean
        predictive = self.fit_.posterior.predictive(encoded.rows)
        assert isinstance(predictive, NumericPredictive)
        return mean, encoded.spread(predictive.moments()[1][:, 0])

    def log_density(self, X: InMemory, y: InMemory) -> Vector:
        """The log predictive density of each row's response."""
        X = _checked(self, X)
        return self.fit_.log_density((X, y)).to_numpy(copy=True)


class BayesianMixture(DensityMixin, BaseEstimator):
    """`GaussianMixture` as a scikit-learn density estimator.

    Parameters
    ----------
    n_components : int, default 1
        The number of components, K.
    covariance : {"full", "tied", "diagonal", "spherical"}, default "full"
        The form of the components' covariances.
    prior : priors.NormalInverseWishart or priors.Normal, optional
        On each component, as for `GaussianMixture`. By default, one that is scaled to the data.
    concentration : float, default 1.0
        Of the Dirichlet prior on the weights.
    method : str, default "auto"
        As for `fit`.
    random_state : int or RandomState, optional
        The seed of the starting points and the draws.

    Attributes
    ----------
    weights_ : ndarray, shape (K,)
    means_ : ndarray, shape (K, d)
    covariances_ : ndarray, shape (K, d, d)
    fit_ : Fit
        The whole result, with its intervals, evidence and verdict.

    Examples
    --------
    >>> X = ba.example("penguins").dropna()[["flipper_length_mm", "bill_depth_mm"]]
    >>> mixture = ba.BayesianMixture(2, random_state=0).fit(X)
    >>> sorted(mixture.weights_.round(2).tolist())
    [0.36, 0.64]
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance: str = "full",
        prior: NormalInverseWishart | Normal | None = None,
        concentration: float = 1.0,
        method: str = "auto",
        random_state: RandomState = None,
    ) -> None:
        self.n_components = n_components
        self.covariance = covariance
        self.prior = prior
        self.concentration = concentration
        self.method = method
        self.random_state = random_state

    def fit(self, X: InMemory, y: object = None) -> Self:
        """Fit to ``X``, shape (n, d). ``y`` is ignored."""
        X = _checked(self, X, fits=True)
        model = GaussianMixture(
            self.n_components,
            covariance=self.covariance,
            prior=self.prior,
            concentration=self.concentration,
        )
        result = fit(model, X, method=self.method, seed=_seed(self.random_state))
        self.fit_ = cast(MixtureFit, result)
        self.weights_, self.means_ = self.fit_.weights, self.fit_.means
        self.covariances_ = self.fit_.covariances
        return self

    def predict_proba(self, X: InMemory) -> Matrix:
        """Each row's probability of each component."""
        X = _checked(self, X)
        return self.fit_.predict_proba(X).to_numpy(copy=True)

    def predict(self, X: InMemory) -> Array:
        """Each row's most probable component, or -1 where a value is missing."""
        shares = self.predict_proba(X)
        return np.where(np.isnan(shares[:, 0]), -1, shares.argmax(axis=1))

    def fit_predict(self, X: InMemory, y: object = None) -> Array:
        """Fit, and return each training row's most probable component."""
        return self.fit(X).predict(X)

    def score_samples(self, X: InMemory) -> Vector:
        """The log predictive density of each row."""
        X = _checked(self, X)
        return self.fit_.log_density(X).to_numpy(copy=True)

    def score(self, X: InMemory, y: object = None) -> float:
        """The mean of `score_samples`, over the rows that miss no value."""
        return float(np.nanmean(self.score_samples(X)))
