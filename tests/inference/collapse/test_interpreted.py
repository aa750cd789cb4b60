"""Any model's density on the tape: its values, its gradient, and its far tails."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bayesaudit as ba
from bayesaudit.inference.collapse.check import declared_log_density
from bayesaudit.inference.collapse.target import InterpretedTarget
from bayesaudit.workflows.fitting import problem_of

N = 40
rng = np.random.default_rng(0)
X, GROUP, TIMES = rng.normal(size=N), rng.integers(9, size=N), rng.exponential(size=N)
COUNTS, BINARY = rng.poisson(1.0, N), rng.integers(2, size=N)


def eta():
    return pm.Normal("a", shape=9)[GROUP] * pm.LogNormal("b", 0, 0.3) + pm.Normal("c") * X


def weibull():
    limit = np.where(BINARY, np.inf, TIMES)
    times = pm.Weibull.dist(pm.Gamma("shape", 2, 2), pt.exp(eta()))
    pm.Censored("y", times, lower=None, upper=limit, observed=TIMES)


def mixture():
    means = pt.stack([eta(), np.zeros(N), pm.Normal("d") * TIMES], axis=1)
    pm.NormalMixture("y", pm.Dirichlet("w", np.ones(3)), means, pm.HalfNormal("sd"), observed=X)


def zero_inflation():
    linear = eta()
    pm.ZeroInflatedPoisson("y", pt.sigmoid(linear), pt.exp(linear / 2), observed=COUNTS)


def softmax():
    chances = pm.math.softmax(pt.outer(eta(), pm.Normal("d", shape=3)), axis=1)
    pm.Categorical("y", chances, observed=COUNTS.clip(max=2))


def truncation():
    pm.TruncatedNormal("y", eta(), pm.HalfNormal("sd"), lower=0, upper=9, observed=TIMES)


def shapes_by_row():
    pm.Gamma("y", pt.softplus(eta()), pm.Exponential("rate", 1), observed=TIMES)


def other_functions():
    linear = eta()
    mean = pt.arctan(linear) + pt.sinh(linear / 4) + pt.log10(pt.cosh(linear)) + abs(linear) ** 1.5
    pm.StudentT("y", nu=4, mu=mean, sigma=pt.sqrt(1 + linear**2), observed=X)


def two_variables():
    linear = eta()
    pm.Bernoulli("y", logit_p=linear, observed=BINARY)
    pm.Laplace("x", linear, 1, observed=X)
    pm.Potential("likelihood", -pt.log1p(linear**2))


def target_of(declare):
    with pm.Model() as model:
        declare()
    problem = problem_of(model, None)
    assert not isinstance(problem.interpreted, str), problem.interpreted
    return problem, InterpretedTarget(problem.interpreted)


@pytest.mark.parametrize(
    "declare",
    [
        *(weibull, mixture, zero_inflation, softmax),
        *(truncation, shapes_by_row, other_functions, two_variables),
    ],
)
def test_the_density_its_gradient_and_the_scores_are_the_declared_ones(declare):
    problem, target = target_of(declare)
    size = len(problem.start)
    point = problem.start + np.random.default_rng(1).normal(0, 0.5, size)
    (value,), (gradient,) = target.evaluate(point[None])
    assert value == pytest.approx(declared_log_density(problem, point), abs=1e-5)
    ahead, behind = (target.log_density(point + step * np.eye(size)) for step in (1e-6, -1e-6))
    assert gradient == pytest.approx((ahead - behind) / 2e-6, rel=1e-5, abs=1e-5)
    draws = target.constrain(point[None])
    values = [draws[name][0] for name in problem.names]
    expected = problem.graphs.batch(problem.graphs.log_likelihoods).once(values, problem.fixed)
    scores = problem.interpreted.scorer(draws)(np.arange(problem.n_rows))[0]
    assert scores == pytest.approx(np.concatenate(expected), abs=1e-6)


def log_logistic(b):
    return special.log_expit(np.where(BINARY, 1, -1) * b * X)


TAILS = {
    "sigmoid": (lambda z: pm.Bernoulli("y", pt.sigmoid(z), observed=BINARY), log_logistic),
    "by hand": (lambda z: pm.Bernoulli("y", 1 / (1 + pt.exp(-z)), observed=BINARY), log_logistic),
    "odds": (
        lambda z: pm.Bernoulli("y", pt.exp(z) / (1 + pt.exp(z)), observed=BINARY),
        log_logistic,
    ),
    "softmax": (
        lambda z: pm.Categorical("y", logit_p=pt.stack([0 * X, z], axis=1), observed=BINARY),
        log_logistic,
    ),
    "softplus": (
        lambda z: pm.Potential("likelihood", BINARY * z - pt.log(1 + pt.exp(z))),
        log_logistic,
    ),
    "mixture": (
        lambda z: pm.NormalMixture("y", [0.5, 0.5], pt.stack([z, -z], axis=1), 1, observed=X),
        lambda b: np.logaddexp(*stats.norm.logpdf(X, [b * X, -b * X])) - np.log(2),
    ),
    "probit": (
        lambda z: pm.Bernoulli("y", pm.math.invprobit(z / 50), observed=BINARY),
        lambda b: special.log_ndtr(np.where(BINARY, 1, -1) * b * X / 50),
    ),
    "cloglog": (
        lambda z: pm.Bernoulli("y", 1 - pt.exp(-pt.exp(z / 50)), observed=BINARY),
        lambda b: np.where(BINARY, np.log(-np.expm1(-np.exp(b * X / 50))), -np.exp(b * X / 50)),
    ),
}


@pytest.mark.parametrize("name", TAILS)
def test_probabilities_that_round_to_0_or_1_keep_their_logarithms(name):
    declare, expected = TAILS[name]
    _, target = target_of(lambda: declare(pm.Flat("b") * X))
    (value,), (gradient,) = target.evaluate(np.array([[600.0]]))
    assert value == pytest.approx(expected(600.0).sum(), rel=1e-9)
    assert gradient == pytest.approx(
        (expected(600.001) - expected(599.999)).sum() / 0.002, rel=1e-5
    )


def test_an_invalid_parameter_has_no_density():
    _, target = target_of(lambda: pm.Poisson("y", pm.Normal("a", 5) + X, observed=0 * COUNTS))
    assert list(np.isfinite(target.log_density(np.array([[5.0], [0.0]])))) == [True, False]


def test_a_model_with_no_structure_is_sampled_without_compiling():
    with pm.Model() as model:
        pm.Weibull("y", 1.5, pm.LogNormal("scale"), observed=TIMES)
    fit = ba.fit(model, seed=1)
    grid = np.linspace(0.3, 3, 2000)
    density = np.exp(stats.weibull_min.logpdf(TIMES[:, None], 1.5, scale=grid).sum(axis=0))
    density *= stats.lognorm.pdf(grid, 1)
    assert fit.summary()["mean"].iloc[0] == pytest.approx(grid @ density / density.sum(), abs=0.015)
    assert fit.log_evidence().value == pytest.approx(np.log(np.trapezoid(density, grid)), abs=0.02)
    assert np.isfinite(fit.loo().elpd)
    assert "nothing was compiled" in fit.plan
    assert not {"density", "pointwise"} & vars(fit.problem.graphs).keys()
