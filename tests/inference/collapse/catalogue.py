"""Models as users write them, each with its true posterior. The long validation runs them too."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pymc.dims
import pytensor.sparse
import pytensor.tensor as pt
from scipy import sparse, special, stats

from tests.inference.collapse.oracles import (
    Truth,
    brute_force,
    log_half_normal,
    log_normal,
    over_scales,
)

_rng = np.random.default_rng(8)
N, G = 24, 4
x, z = _rng.normal(size=(2, N))
X = np.column_stack([np.ones(N), x, z])
group, half = np.arange(N) % G, (np.arange(N) >= N // 2).astype(int)
Z = np.eye(G)[group]
y = 1 + 2 * x - z + np.array([-1.0, 0.2, 0.5, 0.6])[group] + 0.7 * _rng.normal(size=N)
weights = _rng.uniform(0.5, 2, N)
COV = np.array([[4.0, 1, 0], [1, 3, -1], [0, -1, 2]])
LOG_NOISE, LOG_SPREAD = np.arange(-2.4, 2.5, 0.1), np.arange(-14, 3, 0.25)


@dataclass(frozen=True)
class Case:
    declare: Callable[[], None]
    labels: list[str]
    truth: Callable[[], Truth]

    def model(self):
        with pm.Model(coords={"term": ["one", "x", "z"], "group": list("abcd")}) as model:
            self.declare()
        return model


RECOGNISED, NEAR_MISSES = {}, {}


def case(cases, labels, truth):
    def register(declare):
        cases[declare.__name__] = Case(declare, labels.split(), truth)

    return register


def regression(response=y, design=X, cov=None, noise=1.0, scales_prior=False, shift=0.0):
    cov = 9 * np.eye(design.shape[1]) if cov is None else cov

    def given(sigma):
        prior = np.zeros(len(cov)), cov * (sigma**2 if scales_prior else 1)
        return log_half_normal(sigma, 2) + shift, (response, design, *prior, sigma * noise)

    return functools.cache(lambda: over_scales(given, LOG_NOISE))


def observe(mean, observed=y, **options):
    pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=observed, **options)


W, ABC = "w[0] w[1] w[2] sigma", "a b c sigma"
plain = regression()


def scalars():
    return [pm.Normal(name, 0, 3) for name in "abc"]


def vector():
    return pm.Normal("w", 0, 3, shape=3)


@case(RECOGNISED, ABC, plain)
def term_by_term():
    a, b, c = scalars()
    observe(a + b * x + z * c)


@case(RECOGNISED, W, plain)
def matrix_product():
    observe(X @ vector())


@case(RECOGNISED, "w[one] w[x] w[z] sigma", plain)
def data_dims_and_deterministic():
    w = pm.Normal("w", 0, 3, dims="term")
    mean = pm.Deterministic("mean", pm.math.dot(pm.Data("X", X), w))
    observe(mean, pm.Data("response", y), shape=mean.shape)


@case(RECOGNISED, W, plain)
def sparse_design():
    design = pytensor.sparse.as_sparse_variable(sparse.csr_matrix(X))
    observe(pytensor.sparse.structured_dot(design, vector()[:, None])[:, 0])


@case(RECOGNISED, "w[one] w[x] w[z] sigma", plain)
def named_axes():
    pm.modelcontext(None).add_coord("row", range(N))
    design = pymc.dims.Data("X", X.T, dims=("term", "row"))
    mean = (pymc.dims.Normal("w", 0, 3, dims="term") * design).sum("term")
    response = pymc.dims.Data("response", y, dims="row")
    pymc.dims.Normal("y", mean, pymc.dims.HalfNormal("sigma", 2), observed=response)


@case(RECOGNISED, W, plain)
def broadcast_and_sum():
    observe((vector() * X).sum(axis=1))


@case(RECOGNISED, W, plain)
def einsum():
    observe(pt.einsum("ij,j->i", X, vector()))


@case(RECOGNISED, ABC, plain)
def stacked_on_the_left():
    observe(pt.stack(scalars()) @ X.T)


@case(RECOGNISED, W, plain)
def sliced_negated_and_divided():
    w = vector()
    observe(w[0] - (-2 * X[:, 1:]) @ w[1:] / 2)


@case(RECOGNISED, ABC, plain)
def built_up_in_place():
    a, b, c = scalars()
    w = pt.zeros(3)[0].set(a)[np.array([1, 2, 2])].inc(pt.stack([b, c / 4, 3 * c / 4]))
    observe(pt.dot(X, w))


@case(RECOGNISED, W, plain)
def response_as_a_matrix():
    observe(pt.matmul(X.reshape(4, 6, 3), vector()[:, None])[..., 0].T, y.reshape(4, 6).T)


@case(RECOGNISED, W, plain)
def two_observed_variables():
    w, sigma = vector(), pm.HalfNormal("sigma", 2)
    pm.Normal("first", X[:10] @ w, sigma, observed=y[:10])
    pm.Normal("second", X[10:] @ w, sigma, observed=y[10:])


@case(RECOGNISED, W, plain)
def non_centred_with_an_offset():
    w = pm.Deterministic("w", 3 * pm.Normal("raw", shape=3))
    observe(X @ w + weights, y + weights)


@case(RECOGNISED, W, regression(shift=-y.sum()))
def log_normal_response():
    pm.LogNormal("y", X @ vector(), pm.HalfNormal("sigma", 2), observed=np.exp(y))


@case(RECOGNISED, W, regression(noise=weights**-0.5))
def weights_through_a_precision():
    pm.Normal("y", X @ vector(), tau=weights / pm.HalfNormal("sigma", 2) ** 2, observed=y)


@case(RECOGNISED, W, regression(cov=COV))
def correlated_prior():
    observe(X @ pm.MvNormal("w", np.zeros(3), cov=COV))


@case(RECOGNISED, W, regression(cov=COV, scales_prior=True))
def prior_that_scales_with_the_noise():
    sigma = pm.HalfNormal("sigma", 2)
    pm.Normal("y", X @ pm.MvNormal("w", np.zeros(3), cov=sigma**2 * COV), sigma, observed=y)


@case(RECOGNISED, ABC, regression(design=np.column_stack([X[:, 0], x * (x > 0), x * (x <= 0)])))
def switch_on_the_data():
    a, b, c = scalars()
    observe(pm.math.switch(x > 0, a + b * x, a + c * x))


EFFECTS = "w[0] w[1] w[2] w[3] sigma"
walk = regression(design=Z, cov=np.minimum.outer(np.arange(G), np.arange(G)) + 1.0)


@case(RECOGNISED, EFFECTS, walk)
def random_walk():
    observe(pm.GaussianRandomWalk("w", sigma=1, init_dist=pm.Normal.dist(), steps=G - 1)[group])


@case(RECOGNISED, EFFECTS, walk)
def cumulative_sum():
    observe(pm.Deterministic("w", pm.Normal("steps", shape=G).cumsum())[group])


@case(RECOGNISED, EFFECTS, regression(design=Z, cov=4 * (np.eye(G) - 1 / G)))
def zero_sum():
    observe(pm.ZeroSumNormal("w", 2, shape=G)[group])


@functools.cache
def varying_intercepts():
    def given(sigma, tau):
        cov = np.diag([9.0, 9, *[tau**2] * G])
        cov[np.ix_([0, *range(2, G + 2)], [0, *range(2, G + 2)])] += 9
        cov[0, 0] = 9
        design = np.column_stack([np.zeros(N), x, Z])
        log_prior = log_half_normal(sigma, 2) + log_half_normal(tau, 1)
        return log_prior, (y, design, np.zeros(G + 2), cov, sigma)

    return over_scales(given, LOG_NOISE, LOG_SPREAD)


VARYING = "mu b a[a] a[b] a[c] a[d] sigma tau"


@case(RECOGNISED, VARYING, varying_intercepts)
def centred_groups():
    a = pm.Normal("a", pm.Normal("mu", 0, 3), pm.HalfNormal("tau", 1), dims="group")
    observe(a[group] + pm.Normal("b", 0, 3) * x)


@case(RECOGNISED, VARYING, varying_intercepts)
def non_centred_groups():
    offsets = pm.Normal("offsets", dims="group") * pm.HalfNormal("tau", 1)
    a = pm.Deterministic("a", pm.Normal("mu", 0, 3) + offsets, dims="group")
    observe(a[pm.Data("index", group)] + pm.Normal("b", 0, 3) * x)


@case(RECOGNISED, VARYING, varying_intercepts)
def scale_applied_row_by_row():
    mu, tau, offsets = pm.Normal("mu", 0, 3), pm.HalfNormal("tau", 1), pm.Normal("offsets", shape=G)
    pm.Deterministic("a", mu + tau * offsets, dims="group")
    observe(mu + tau * (Z @ offsets) + pm.Normal("b", 0, 3) * x)


@functools.cache
def two_noises():
    def given(*sigmas):
        log_prior = (log_normal(np.log(sigmas), 0, 0.5) - np.log(sigmas)).sum()
        return log_prior, (y, X, np.zeros(3), 9 * np.eye(3), np.array(sigmas)[half])

    return over_scales(given, LOG_NOISE, LOG_NOISE)


@case(RECOGNISED, "w[0] w[1] w[2] sigma[0] sigma[1]", two_noises)
def noise_by_group():
    pm.Normal("y", X @ vector(), pm.LogNormal("sigma", 0, 0.5, shape=2)[half], observed=y)


@case(RECOGNISED, "w[0] w[1] w[2] sigma[0] sigma[1]", two_noises)
def log_noise_by_group():
    logs = pm.Normal("logs", 0, 0.5, shape=2)
    pm.Deterministic("sigma", pt.exp(logs))
    pm.Normal("y", X @ vector(), pt.exp(logs[half]), observed=y)


@case(
    RECOGNISED,
    "w[0] w[1] w[2]",
    lambda: over_scales(lambda: (0.0, (y, X, np.zeros(3), 9 * np.eye(3), weights))),
)
def known_noise():
    pm.Normal("y", X @ vector(), weights, observed=y)


def meta_analysis(tau):
    arguments = y, X, np.zeros(3), 9 * np.eye(3), np.hypot(tau, weights)
    return log_half_normal(tau, 1), arguments


@case(RECOGNISED, "w[0] w[1] w[2] tau", lambda: over_scales(meta_analysis, LOG_SPREAD))
def known_noise_and_more():
    pm.Normal("y", X @ vector(), pt.sqrt(pm.HalfNormal("tau", 1) ** 2 + weights**2), observed=y)


# Near misses. Each has two parameters, so that brute force gives the truth.

A, B = np.arange(-4, 6, 0.02) + 0.01, np.arange(-5, 7, 0.02) + 0.01


def two(log_likelihood, a_axis=A, b_axis=B, extra=lambda a, b: 0.0):
    def log_density(a, b):
        prior = log_normal(a, 0, 3) + log_normal(b, 0, 3) + extra(a, b)
        return log_likelihood(a, b).sum(axis=1) + prior[:, 0]

    return lambda: brute_force(log_density, a_axis, b_axis)


def pair():
    return pm.Normal("a", 0, 3), pm.Normal("b", 0, 3)


def line(a, b):
    return log_normal(y, a + b * x, 1.5)


@case(NEAR_MISSES, "a b", two(lambda a, b: log_normal(y, a + np.exp(b * x), 1.5)))
def exponential_mean():
    a, b = pair()
    pm.Normal("y", a + pt.exp(b * x), 1.5, observed=y)


@case(NEAR_MISSES, "a b", two(lambda a, b: log_normal(y, a + a * b * x, 1.5), b_axis=2 * B))
def product_of_coefficients():
    a, b = pair()
    pm.Normal("y", a + a * b * x, 1.5, observed=y)


@case(NEAR_MISSES, "a b", two(lambda a, b: log_normal(y, a + np.exp(b) * x, 1.5)))
def positive_slope():
    a, b = pair()
    pm.Normal("y", a + pt.exp(b) * x, 1.5, observed=y)


def kinked(b, library):
    return b + 4 * library.maximum(b - 20, 0)


@case(
    NEAR_MISSES,
    "a b",
    two(lambda a, b: log_normal(y + 30 * x, a + kinked(b, np) * x, 1.5), b_axis=B / 4 + 22),
)
def kink_far_from_the_start():
    a, b = pair()
    pm.Normal("y", a + kinked(b, pt) * x, 1.5, observed=y + 30 * x)


@case(NEAR_MISSES, "a b", two(lambda a, b: log_normal(y, a + b * x, np.exp(0.3 * b))))
def noise_that_depends_on_a_slope():
    a, b = pair()
    pm.Normal("y", a + b * x, pt.exp(0.3 * b), observed=y)


@case(NEAR_MISSES, "a b", two(lambda a, b: log_normal(y, a + b * x, np.hypot(1, (a + b * x) / 3))))
def noise_that_grows_with_the_mean():
    a, b = pair()
    pm.Normal("y", a + b * x, pt.sqrt(1 + (a + b * x) ** 2 / 9), observed=y)


def censored(a, b):
    return np.where(y < 2, line(a, b), special.log_ndtr((a + b * x - 2) / 1.5))


@case(NEAR_MISSES, "a b", two(censored))
def censored_response():
    a, b = pair()
    pm.Censored("y", pm.Normal.dist(a + b * x, 1.5), None, 2, observed=np.minimum(y, 2))


@case(NEAR_MISSES, "a b", two(lambda a, b: line(a, b)[:, y < 3]))
def partly_missing_response():
    a, b = pair()
    pm.Normal("y", a + b * x, 1.5, observed=np.where(y < 3, y, np.nan))


@case(NEAR_MISSES, "a b", two(line, extra=lambda a, b: -((b - 1) ** 4)))
def potential_on_a_coefficient():
    a, b = pair()
    pm.Potential("pull", -((b - 1) ** 4))
    pm.Normal("y", a + b * x, 1.5, observed=y)


@case(NEAR_MISSES, "a b", two(lambda a, b: stats.t.logpdf(y, 3, a + b * x, 1.5)))
def student_response():
    a, b = pair()
    pm.StudentT("y", nu=3, mu=a + b * x, sigma=1.5, observed=y)


@case(NEAR_MISSES, "a b", two(line, extra=lambda a, b: np.where(b > 2.5, 0, -np.inf)))
def coefficient_bounded_by_a_transform():
    bounded = pm.distributions.transforms.Interval(2.5, None)
    a, b = pm.Normal("a", 0, 3), pm.Normal("b", 0, 3, transform=bounded, initval=3)
    pm.Normal("y", a + b * x, 1.5, observed=y)


@case(NEAR_MISSES, "a b", two(line, extra=lambda a, b: 3 * b - np.exp(b)))
def count_that_shares_a_coefficient():
    a, b = pair()
    pm.Poisson("count", pt.exp(b), observed=3)
    pm.Normal("y", a + b * x, 1.5, observed=y)


@case(
    NEAR_MISSES,
    "a b",
    two(line, extra=lambda a, b: log_normal(b, a**2, 0.5) - log_normal(b, 0, 3)),
)
def prior_mean_that_is_not_linear():
    a = pm.Normal("a", 0, 3)
    pm.Normal("y", a + pm.Normal("b", a**2, 0.5) * x, 1.5, observed=y)
