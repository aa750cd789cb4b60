"""The ways in which people write generalised linear mixed models by hand."""

from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor.tensor as pt

N, J, K = 120, 12, 4
_rng = np.random.default_rng(0)
X, W, EXPOSURE = _rng.normal(size=N), _rng.normal(size=J), _rng.uniform(1, 5, N)
GROUP, ITEM, PARENT = _rng.integers(J - 1, size=N), _rng.integers(40, size=N), np.arange(J) % K
COUNTS, BINARY, REAL = _rng.poisson(2.0, N), _rng.integers(2, size=N), _rng.normal(size=N)
SHARES, RATINGS = _rng.beta(2, 3, N), _rng.integers(4, size=N)
BASIS = np.exp(-((X[:, None] - np.linspace(-2, 2, 7)) ** 2))


def non_centred():
    effects = pm.Deterministic("u", pm.Normal("z", shape=J) * pm.HalfNormal("sd"))
    return pm.Normal("a") + pm.Normal("b", 0, 2) * X + effects[GROUP]


def centred():
    mean = pm.Normal("a") + pm.Normal("slope") * W
    effects = pm.Normal("u", mean, tau=pm.Gamma("tau", 2, 1), shape=J)
    return effects[pm.Data("group", GROUP)] + pm.Normal("b") * pm.Data("x", X)


def nested():
    upper = pm.Normal("upper", pm.Normal("a"), pm.Exponential("upper_sd", 1), shape=K)
    return pm.Normal("lower", upper[PARENT], pm.Uniform("sd", 0, 3), shape=J)[GROUP]


def crossed():
    items = pm.Normal("items", 0.2, 1.5, shape=40)
    return pm.Normal("u", 0, pm.HalfCauchy("sd", 1), shape=J)[GROUP] - items[ITEM]


def independent_slopes():
    a, b = (pm.Normal(n, pm.Normal(f"{n}0"), pm.HalfNormal(f"{n}_sd"), shape=J) for n in "ab")
    return a[GROUP] + b[GROUP] * (X > 0)


def _chol():
    return pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1))[0]


def multivariate():
    effects = pm.MvNormal("u", pm.Normal("means", shape=2), chol=_chol(), shape=(J, 2))
    return effects[GROUP, 0] + effects[GROUP, 1] * X


def by_covariance():
    sds, rho = pm.HalfNormal("sds", shape=2), pm.Uniform("rho", -1, 1)
    covariance = pt.stacklists([[1.0, rho], [rho, 1.0]]) * sds * sds[:, None]
    effects = pm.MvNormal("u", np.zeros(2), covariance, shape=(J, 2))
    return (effects[GROUP] * np.column_stack([np.ones(N), X])).sum(axis=1)


def factor_times_normals():
    effects = pm.Deterministic("u", (_chol() @ pm.Normal("z", shape=(2, J))).T)
    return pm.Normal("a") + effects[GROUP, 0] + effects[GROUP, 1] * X


def zero_sum():
    return pm.Normal("a") + pm.ZeroSumNormal("u", pm.HalfNormal("sd"), shape=J)[GROUP]


def spline():
    return pm.Normal("a") + BASIS @ pm.Normal("w", 0, pm.HalfNormal("sd"), shape=7)


def indicators():
    return np.eye(J)[GROUP] @ pm.Normal("u", pm.Normal("a"), pm.HalfNormal("sd"), shape=J)


def no_groups():
    return pm.StudentT("a", 3) + BASIS @ pm.MvNormal("w", np.ones(7) / 9, np.eye(7) + 0.5)


def heavy_tailed_effects():
    return pm.StudentT("u", 4, pm.Normal("a"), sigma=pm.HalfNormal("sd"), shape=J)[GROUP]


def penalised_effects():
    effects = pm.Normal("u", 0, pm.HalfNormal("sd"), shape=J)
    pm.Potential("prior", -(effects.sum() ** 2))
    return effects[GROUP] + pm.Normal("v", 0, pm.HalfNormal("v_sd"), shape=40)[ITEM]


PREDICTORS: dict[Callable, list[tuple[int, int]]] = {
    non_centred: [(1, J)],
    centred: [(1, J)],
    nested: [(1, K), (1, J)],
    crossed: [(1, 40), (1, J)],
    independent_slopes: [(2, J)],
    multivariate: [(2, J)],
    by_covariance: [(2, J)],
    factor_times_normals: [(2, J)],
    zero_sum: [(1, J - 1)],
    spline: [(1, 7)],
    indicators: [(1, J)],
    no_groups: [],
    heavy_tailed_effects: [],
    penalised_effects: [(1, 40)],
}
"""With the width and the number of levels of each term."""


def _cuts():
    ordered = pm.distributions.transforms.ordered
    return pm.Normal("cuts", [-1, 0, 1], 2, transform=ordered)


def _shape():
    return pm.Gamma("shape", 4, 1)


def _gamma_by_sd(eta):
    mean = pt.exp(eta)
    return pm.Gamma("y", mu=mean, sigma=mean / _shape() ** 0.5, observed=SHARES)


def _gamma_by_rate(eta):
    shape = pm.Uniform("shape", 0, 10)
    return pm.Gamma("y", shape, shape / pt.exp(eta), observed=SHARES)


LIKELIHOODS: dict[str, Callable] = {
    "poisson log": lambda eta: pm.Poisson("y", EXPOSURE * pt.exp(eta), observed=COUNTS),
    "binomial logit": lambda eta: pm.Bernoulli("y", logit_p=eta, observed=BINARY),
    "binomial logit by hand": lambda eta: pm.Binomial(
        "y", COUNTS + 2, pm.Deterministic("p", 1 / (1 + pt.exp(-eta))), observed=COUNTS
    ),
    "binomial probit": lambda eta: pm.Bernoulli("y", pm.math.invprobit(eta), observed=BINARY),
    "binomial cloglog": lambda eta: pm.Bernoulli("y", 1 - pt.exp(-pt.exp(eta)), observed=BINARY),
    "negative_binomial log": lambda eta: pm.NegativeBinomial(
        "y", pt.exp(eta), _shape(), observed=COUNTS
    ),
    "zero_inflated_poisson log": lambda eta: pm.ZeroInflatedPoisson(
        "y", pm.Beta("psi", 2, 2), pt.exp(eta), observed=COUNTS
    ),
    "gamma log by sd": _gamma_by_sd,
    "gamma log by rate": _gamma_by_rate,
    "gamma log exponential": lambda eta: pm.Exponential("y", pt.exp(eta), observed=SHARES),
    "beta logit": lambda eta: pm.Beta("y", mu=pt.sigmoid(eta), nu=_shape(), observed=SHARES),
    "ordinal logit": lambda eta: pm.OrderedLogistic("y", eta, _cuts(), observed=RATINGS),
    "ordinal probit": lambda eta: pm.OrderedProbit("y", eta, _cuts(), observed=RATINGS),
    "student_t identity": lambda eta: pm.StudentT(
        "y", _shape(), eta, sigma=pm.HalfNormal("sigma"), observed=REAL
    ),
    "gaussian identity": lambda eta: pm.Normal("y", eta, _shape() / EXPOSURE, observed=REAL),
    "gaussian identity logged": lambda eta: pm.LogNormal("y", eta, _shape(), observed=SHARES),
}
"""Each name begins with the family and the link."""


def declared(predictor: Callable, likelihood: Callable | str = "poisson log") -> pm.Model:
    with pm.Model() as model:
        LIKELIHOODS.get(likelihood, likelihood)(predictor())
    return model
