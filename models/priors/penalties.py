"""Penalties on the slopes: the MAP minimises ½‖y − Φw‖² + (lam/2) Σ|w|^q.

The intercept is not penalised and columns are not rescaled. Each is also the improper prior
p(w|σ) ∝ σ^(−2k/q) exp(−lam Σ|w|^q / 2σ²) on the k slopes, with p(σ) ∝ 1/σ: it has a posterior
and no evidence.
"""

import math
import numbers
from dataclasses import dataclass
from typing import ClassVar

from bayesaudit.errors import InputError, check_positive


@dataclass(frozen=True)
class Ridge:
    """The penalty (lam/2) Σ w² on the slopes, added to half the sum of squared residuals.

    The intercept is not penalised, and the columns are not rescaled.

    Parameters
    ----------
    lam : float
        Zero or above. It is scikit-learn's ``Ridge(alpha)``.

    Examples
    --------
    >>> import warnings
    >>> penguins = ba.example("penguins").dropna()
    >>> prior = ba.priors.Ridge(10_000)
    >>> model = ba.LinearRegression("body_mass_g ~ flipper_length_mm", prior=prior)
    >>> with warnings.catch_warnings(action="ignore"):  # a point estimate comes with a caution
    ...     fit = ba.fit(model, penguins)
    >>> print(fit.summary().loc["flipper_length_mm", "mean"].round(1))
    43.5
    """

    lam: float
    q: ClassVar[float] = 2.0

    def __post_init__(self) -> None:
        _check_strength(self)


@dataclass(frozen=True)
class Lasso:
    """The penalty (lam/2) Σ|w| on the slopes, added to half the sum of squared residuals.

    The intercept is not penalised, and the columns are not rescaled.

    Parameters
    ----------
    lam : float
        Zero or above. It is 2n times scikit-learn's ``Lasso(alpha)``, for n rows.

    Examples
    --------
    >>> import warnings
    >>> penguins = ba.example("penguins").dropna()
    >>> prior = ba.priors.Lasso(1e6)
    >>> model = ba.LinearRegression("body_mass_g ~ flipper_length_mm", prior=prior)
    >>> with warnings.catch_warnings(action="ignore"):  # a point estimate comes with a caution
    ...     fit = ba.fit(model, penguins)
    >>> print(fit.summary().loc["flipper_length_mm", "mean"].round(1))
    42.5
    """

    lam: float
    q: ClassVar[float] = 1.0

    def __post_init__(self) -> None:
        _check_strength(self)


@dataclass(frozen=True)
class Lq:
    """The penalty (lam/2) Σ|w|^q on the slopes, added to half the sum of squared residuals.

    The intercept is not penalised, and the columns are not rescaled.

    Parameters
    ----------
    lam : float
        Zero or above.
    q : float
        Above zero: 1 is `Lasso` and 2 is `Ridge`. Below 1 the MAP is a local optimum.

    Examples
    --------
    >>> import warnings
    >>> penguins = ba.example("penguins").dropna()
    >>> prior = ba.priors.Lq(1e5, q=1.5)
    >>> model = ba.LinearRegression("body_mass_g ~ flipper_length_mm", prior=prior)
    >>> with warnings.catch_warnings(action="ignore"):  # a point estimate comes with a caution
    ...     fit = ba.fit(model, penguins)
    >>> print(fit.summary().loc["flipper_length_mm", "mean"].round(1))
    42.6
    """

    lam: float
    q: float

    def __post_init__(self) -> None:
        _check_strength(self)
        check_positive("q", self.q)
        object.__setattr__(self, "q", float(self.q))


Penalty = Ridge | Lasso | Lq


def _check_strength(penalty: Penalty) -> None:
    lam: object = penalty.lam
    if isinstance(lam, bool) or not isinstance(lam, numbers.Real) or not 0 <= float(lam) < math.inf:
        raise InputError(f"lam must be a finite number, zero or above, not {lam!r}.")
    object.__setattr__(penalty, "lam", float(lam))
