"""The families of a generalised linear model, as the rows of one table.

A row's functions take ``mu``, the inverse link of η; ``n``, which is `RowLikelihood.sizes`; and
then the shapes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from bayesaudit.models.glm.scalar_priors import ScalarPrior
from bayesaudit.numerics.arrays import Array, Mask, Vector

_MAX_RATE = 1e15
"""NumPy draws no larger count. Only a prior's tail reaches it."""


def _special() -> Any:
    """Imported late: a plain linear regression loads this table, and needs no SciPy."""
    from scipy import special

    return special


@dataclass(frozen=True)
class Link:
    """η = link(μ)."""

    inverse: Callable[[Array], Array]
    declared: Callable[[Any, Any], Any]
    """The inverse again, given ``pm.math`` and η."""
    scale: float
    """The default prior's sd for a slope, per sd of its column."""


LINKS = {
    "identity": Link(lambda eta: eta, lambda _, eta: eta, 1.0),
    "log": Link(lambda eta: np.exp(np.minimum(eta, 300)), lambda m, eta: m.exp(eta), 1.0),
    "logit": Link(lambda eta: _special().expit(eta), lambda m, eta: m.sigmoid(eta), 2.5),
    # The logit's 2.5, in proportion to the sd of each link's latent noise.
    "probit": Link(
        lambda eta: _special().ndtr(eta),
        lambda m, eta: m.invprobit(eta),
        2.5 * math.sqrt(3) / math.pi,
    ),
    "cloglog": Link(
        lambda eta: -np.expm1(-np.exp(np.minimum(eta, 300))),
        lambda m, eta: 1 - m.exp(-m.exp(eta)),
        2.5 / math.sqrt(2),
    ),
}


@dataclass(frozen=True)
class Support:
    """The values that a response may take."""

    holds: Callable[[Vector], Mask]
    description: str
    remedy: str
    representable: tuple[float, float]
    """Beyond these limits, a drawn value or its likelihood is mostly rounding error."""


_COUNTS = Support(
    lambda y: (y >= 0) & (y % 1 == 0),
    "a count: a whole number that is not negative",
    "For a rate, give the count and add offset(log(exposure)); for an amount, use family='gamma'.",
    (0, 1e12),
)
_POSITIVE = Support(
    lambda y: y > 0,
    "above zero",
    "Model the zeros separately, or use another family.",
    (1e-290, 1e290),
)
_SHARES = Support(
    lambda y: (y > 0) & (y < 1),
    "a share strictly between 0 and 1",
    "For counts of trials use family='binomial'; otherwise move the shares in from 0 and 1, as "
    "(y * (n - 1) + 0.5) / n does.",
    (1e-290, 1 - 1e-15),
)


@dataclass(frozen=True, eq=False)
class Distribution:
    """A family, whatever its link."""

    links: tuple[str, ...]
    """The default comes first."""
    response: Literal["number", "count", "trials", "class"]
    declare: Callable[..., tuple[str, dict[str, Any]]]
    """The name of PyMC's distribution, and its parameters."""
    variance: Callable[..., Array]
    cdf: Callable[..., Array]
    """It takes the response first."""
    draw: Callable[..., Array]
    """It takes the generator first."""
    mean: Callable[..., Array] = lambda mu, n, *shapes: mu
    shapes: Mapping[str, ScalarPrior] = field(default_factory=dict)
    """Their names and default priors. That of ``noise_sd`` is in sds of the response."""
    support: Support | None = None


def _normal(mu: Any, n: Any, sd: Any) -> dict[str, Any]:
    return {"mu": mu, "sigma": sd if n is None else sd / n}


def _poisson_cdf(y: Array, mu: Array, n: Array) -> Array:
    return np.where(y < 0, 0.0, _special().pdtr(np.floor(np.maximum(y, 0)), mu))


def _poisson(rng: np.random.Generator, mu: Array, n: Array) -> Array:
    return rng.poisson(np.minimum(mu, _MAX_RATE))


def _binomial_cdf(y: Array, mu: Array, n: Array) -> Array:
    k = np.floor(y)
    inside = _special().betainc(np.maximum(n - k, 1), np.maximum(k, 0) + 1, 1 - mu)
    return np.where(k < 0, 0.0, np.where(k >= n, 1.0, inside))


def _negative_binomial_cdf(y: Array, mu: Array, n: Array, shape: Array) -> Array:
    return (y >= 0) * _special().betainc(
        shape, np.floor(np.maximum(y, 0)) + 1, shape / (shape + mu)
    )


def _beta(rng: np.random.Generator, mu: Array, n: Array, precision: Array) -> Array:
    a, b = (np.maximum(share * precision, 1e-300) for share in (mu, 1 - mu))
    return rng.beta(a, b).clip(1e-300, 1 - 2**-53)


def _binomial(response: Any, declare: Callable[..., tuple[str, dict[str, Any]]]) -> Distribution:
    return Distribution(
        ("logit", "probit", "cloglog"),
        response,
        declare,
        mean=lambda mu, n: n * mu,
        variance=lambda mu, n: n * mu * (1 - mu),
        cdf=_binomial_cdf,
        draw=lambda rng, mu, n: rng.binomial(np.asarray(n, np.int64), mu),
    )


def _ordinal_variance(below: Array, n: Array) -> Array:
    above = 1 - below
    return above @ (2 * np.arange(below.shape[-1]) + 1) - above.sum(axis=-1) ** 2


def _ordinal_cdf(y: Array, below: Array, n: Array) -> Array:
    is_last = np.floor(y)[..., None] == np.arange(below.shape[-1])
    return (below * is_last).sum(axis=-1) + (y >= below.shape[-1])


_NOISE = ScalarPrior("Exponential", (1.0,))

FAMILIES = {
    "gaussian": Distribution(
        ("identity",),
        "number",
        lambda mu, n, sd: ("Normal", _normal(mu, n, sd)),
        variance=lambda mu, n, sd: (sd / n) ** 2 + 0 * mu,
        cdf=lambda y, mu, n, sd: _special().ndtr((y - mu) * n / sd),
        draw=lambda rng, mu, n, sd: rng.normal(mu, sd / n),
        shapes={"noise_sd": _NOISE},
    ),
    "student_t": Distribution(
        ("identity",),
        "number",
        lambda mu, n, sd, df: ("StudentT", {"nu": df, **_normal(mu, n, sd)}),
        variance=lambda mu, n, sd, df: np.where(df > 2, sd**2 * df / (df - 2), np.inf) + 0 * mu,
        cdf=lambda y, mu, n, sd, df: _special().stdtr(df, (y - mu) / sd),
        draw=lambda rng, mu, n, sd, df: mu + sd * rng.standard_t(df, mu.shape),
        # With df near 0, a few tied responses would make the posterior infinite at no noise.
        shapes={"noise_sd": _NOISE, "df": ScalarPrior("Gamma", (2.0, 0.1), shift=1.0)},
    ),
    "bernoulli": _binomial("class", lambda mu, n: ("Bernoulli", {"p": mu})),
    "binomial": _binomial("trials", lambda mu, n: ("Binomial", {"n": n, "p": mu})),
    "poisson": Distribution(
        ("log",),
        "count",
        lambda mu, n: ("Poisson", {"mu": mu}),
        variance=lambda mu, n: mu,
        cdf=_poisson_cdf,
        draw=_poisson,
        support=_COUNTS,
    ),
    "negative_binomial": Distribution(
        ("log",),
        "count",
        lambda mu, n, shape: ("NegativeBinomial", {"mu": mu, "alpha": shape}),
        variance=lambda mu, n, shape: mu + mu**2 / shape,
        cdf=_negative_binomial_cdf,
        draw=lambda rng, mu, n, shape: _poisson(rng, rng.gamma(shape, mu / shape), n),
        shapes={"shape": ScalarPrior("LogNormal", (1.0, 1.5))},
        support=_COUNTS,
    ),
    "zero_inflated_poisson": Distribution(
        ("log",),
        "count",
        lambda mu, n, zero: ("ZeroInflatedPoisson", {"psi": 1 - zero, "mu": mu}),
        mean=lambda mu, n, zero: (1 - zero) * mu,
        variance=lambda mu, n, zero: (1 - zero) * mu * (1 + zero * mu),
        cdf=lambda y, mu, n, zero: zero * (y >= 0) + (1 - zero) * _poisson_cdf(y, mu, n),
        draw=lambda rng, mu, n, zero: _poisson(rng, mu, n) * (rng.random(mu.shape) >= zero),
        shapes={"zero_probability": ScalarPrior("Beta", (1.0, 1.0))},
        support=_COUNTS,
    ),
    "gamma": Distribution(
        ("log",),
        "number",
        lambda mu, n, shape: ("Gamma", {"alpha": shape, "beta": shape / mu}),
        variance=lambda mu, n, shape: mu**2 / shape,
        cdf=lambda y, mu, n, shape: _special().gammainc(shape, np.maximum(y, 0) * shape / mu),
        draw=lambda rng, mu, n, shape: np.maximum(rng.gamma(shape, mu / shape), 1e-300),
        shapes={"shape": ScalarPrior("LogNormal", (2.0, 2.0))},
        support=_POSITIVE,
    ),
    "beta": Distribution(
        ("logit",),
        "number",
        lambda mu, n, size: ("Beta", {"alpha": mu * size, "beta": (1 - mu) * size}),
        variance=lambda mu, n, size: mu * (1 - mu) / (1 + size),
        cdf=lambda y, mu, n, size: _special().betainc(mu * size, (1 - mu) * size, np.clip(y, 0, 1)),
        draw=_beta,
        shapes={"precision": ScalarPrior("LogNormal", (3.0, 2.0))},
        support=_SHARES,
    ),
    # Its ``mu`` has one more axis, of p(y ≤ k). It is declared from its link, η and the cuts.
    "ordinal": Distribution(
        ("logit", "probit"),
        "class",
        lambda link, eta, cuts: (
            "OrderedLogistic" if link == "logit" else "OrderedProbit",
            {"eta": eta, "cutpoints": cuts, "compute_p": False},
        ),
        mean=lambda below, n: (1 - below).sum(axis=-1),
        variance=_ordinal_variance,
        cdf=_ordinal_cdf,
        draw=lambda rng, below, n: (rng.random((*below.shape[:-1], 1)) >= below).sum(axis=-1),
    ),
}


@dataclass(frozen=True)
class Family:
    """A row of the table with one of its links.

    ``eta`` is (draws, n); ``shapes`` is (draws, s), or (draws, n, s); and ``sizes`` is (n,), as
    in `RowLikelihood`. A class is its position, from 0.
    """

    name: str
    link: str

    @property
    def distribution(self) -> Distribution:
        return FAMILIES[self.name]

    @property
    def kernel_name(self) -> str:
        """Its family in `RowLikelihood`."""
        return "binomial" if self.name == "bernoulli" else self.name

    @property
    def is_discrete(self) -> bool:
        return self.distribution.response != "number"

    def inverse_link(self, eta: Array) -> Array:
        return LINKS[self.link].inverse(eta)

    def mean(self, eta: Array, shapes: Array, sizes: Any = 1.0) -> Array:
        return self.distribution.mean(*self._arguments(eta, shapes, sizes))

    @np.errstate(divide="ignore")
    def variance(self, eta: Array, shapes: Array, sizes: Any = 1.0) -> Array:
        return self.distribution.variance(*self._arguments(eta, shapes, sizes))

    def cdf(self, y: Array, eta: Array, shapes: Array, sizes: Any = 1.0) -> Array:
        return self.distribution.cdf(y, *self._arguments(eta, shapes, sizes))

    def draw(self, rng: np.random.Generator, eta: Array, shapes: Array, sizes: Any = 1.0) -> Array:
        return self.distribution.draw(rng, *self._arguments(eta, shapes, sizes)).astype(np.float64)

    def _arguments(self, eta: Array, shapes: Array, sizes: Any) -> tuple[Any, ...]:
        shapes = shapes[..., None, :] if shapes.ndim == eta.ndim else shapes
        if self.name == "ordinal":
            return self.inverse_link(shapes - eta[..., None]), sizes
        return self.inverse_link(eta), sizes, *np.moveaxis(shapes, -1, 0)
