"""The rewritten densities and their gradients, on many priors and on generated graphs."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from bayesaudit.inference.collapse import gaussians, sparse_qr
from bayesaudit.inference.collapse.check import declared_log_density
from bayesaudit.inference.collapse.instructions import ERFCX, LOG_RISING, apply
from bayesaudit.inference.methods import methods_for
from bayesaudit.workflows.fitting import problem_of
from tests.inference.collapse.catalogue import RECOGNISED, G, N, X, group, x, y, z
from tests.inference.collapse.oracles import gaussian, log_normal


def correlated_effects():
    root, _, _ = pm.LKJCholeskyCov("root", n=3, eta=2, sd_dist=pm.Exponential.dist(1))
    return (root @ pm.Normal("raw", shape=(3, G))).T[group]


def centred_correlated_effects():
    root, _, _ = pm.LKJCholeskyCov("root", n=3, eta=2, sd_dist=pm.Exponential.dist(1))
    return pm.MvNormal("w", pm.Normal("mean", shape=3), chol=root, shape=(G, 3))[group]


def horseshoe():
    local, overall = pm.HalfCauchy("local", 1, shape=3), pm.HalfStudentT("overall", 2, 0.3)
    slab = pm.InverseGamma("slab", 2, 8)
    return (
        pm.Normal("raw", shape=3)
        * overall
        * local
        * pt.sqrt(slab / (slab + (overall * local) ** 2))
    )


PRIORS = {
    "horseshoe": horseshoe,
    "correlated effects": correlated_effects,
    "centred correlated effects": centred_correlated_effects,
    "student": lambda: pm.StudentT("w", nu=pm.Gamma("nu", 2, 0.1), mu=0, sigma=2, shape=3),
    "laplace": lambda: pm.Laplace("w", 0, pm.Weibull("b", 2, 1), shape=3),
    "uniform": lambda: pm.Uniform("w", -5, 5 + pm.Exponential("more", 1), shape=3),
    "truncated": lambda: pm.TruncatedNormal("w", pm.Logistic("m"), 2, lower=-1, upper=9, shape=3),
    "skew": lambda: pm.SkewNormal("w", alpha=pm.Cauchy("alpha", 0, 1), shape=3),
    "mixture": lambda: pm.NormalMixture("w", pm.Dirichlet("p", np.ones(2)), 0, [0.1, 3], shape=3),
    "ordered": lambda: pm.Normal("w", 0, 3, shape=3, transform=pm.distributions.transforms.ordered),
    "simplex": lambda: pm.Dirichlet("shares", np.ones(3)) * pm.Normal("total", 0, 3),
    "waves": lambda: pt.stack(
        [f(pm.Normal(f"u{i}")) for i, f in enumerate([pt.sin, pt.cos, pt.tanh])]
    ),
}


def assert_gradient(target, point):
    steps = 1e-5 * np.eye(len(point))
    slopes = (target.log_density(point + steps) - target.log_density(point - steps)) / 2e-5
    value, gradient = target.evaluate(point[None])
    assert value == pytest.approx(target.log_density(point[None]), rel=1e-12)
    np.testing.assert_allclose(gradient[0], slopes, rtol=1e-5, atol=1e-5 + 1e-9 * abs(value[0]))


@pytest.mark.parametrize("name", PRIORS)
def test_any_prior_gets_a_compressed_likelihood_and_the_right_gradient(name):
    with pm.Model() as model:
        pm.Normal("y", (X * PRIORS[name]()).sum(axis=1), pm.HalfNormal("sigma", 2), observed=y)
    problem, rng = problem_of(model, None), np.random.default_rng(0)

    assert problem.route.joint is not None, problem.route.obstacle
    point = problem.start + rng.normal(0, 0.5, len(problem.start))
    density = methods_for(problem).target().log_density(point[None])[0]
    assert density == pytest.approx(declared_log_density(problem, point), rel=1e-10)
    for target in (methods_for(problem).target(), methods_for(problem).sampling_target()):
        assert_gradient(target, target.start + rng.normal(0, 0.5, len(target.start)))


def test_a_prior_that_must_be_compiled_is_added_to_the_compressed_likelihood():
    with pm.Model() as model:
        w = pm.MvStudentT("w", nu=4, mu=np.zeros(3), scale=np.eye(3) + 0.5)
        pm.Normal("y", np.tile(X, (20, 1)) @ w, pm.HalfNormal("sigma", 2), observed=np.tile(y, 20))
    problem, point = problem_of(model, None), np.array([0.5, 1, -2, 0.3])

    assert "480 rows were compressed" in methods_for(problem).members(None)["plan"]
    assert methods_for(problem).target().log_density(point[None])[0] == pytest.approx(
        declared_log_density(problem, point)
    )
    assert_gradient(methods_for(problem).target(), point)


def test_the_declared_density_is_the_one_that_pymc_compiles():
    with pm.Model() as model:
        pm.Normal("y", X @ horseshoe(), pm.Exponential("sigma", 3), observed=y)
    problem = problem_of(model, None)
    point = {name: value + 0.3 for name, value in model.initial_point().items()}

    flat = np.concatenate([np.ravel(value) for value in point.values()])
    assert declared_log_density(problem, flat) == pytest.approx(
        model.compile_logp(mode="FAST_COMPILE")(point)
    )


def test_a_wrong_rewrite_is_caught_and_the_model_runs_as_written(monkeypatch):
    monkeypatch.setattr(gaussians, "LOG_2PI", gaussians.LOG_2PI + 1e-4)
    with pm.Model() as model:
        pm.Normal("y", X @ pm.Normal("w", shape=3), pm.HalfNormal("sigma"), observed=y)
    problem = problem_of(model, None)

    assert not methods_for(problem).has_closed_form
    assert (problem.route.joint, problem.route.collapsed) == (None, None)
    assert "differed" in methods_for(problem).members(None)["plan"]


# Each builds a vector of N rows, from NumPy or from PyTensor. The parameters are a and v (G,).
LEAVES = [
    lambda m, a, v: a + 0 * x,
    lambda m, a, v: a * x,
    lambda m, a, v: v[group],
    lambda m, a, v: m.dot(X, v[:3]),
    lambda m, a, v: m.repeat(v[::-1], N // G),
    lambda m, a, v: m.concatenate([m.tile(v, N // G - 1), a * z[:G]]),
    lambda m, a, v: m.dot(x[: N // G, None], v[None]).ravel(),
]
LINEAR = [
    lambda m, u, w: u + w,
    lambda m, u, w: u - z * w + x,
    lambda m, u, w: m.where(x > 0, u, w),
    lambda m, u, w: m.cumsum(u) / 9 - w[::-1],
    lambda m, u, w: u - w.mean(),
    lambda m, u, w: m.stack([u, w]).T.reshape((2, N)).sum(axis=0),
]
BENT = [
    lambda m, u, w: u * w,
    lambda m, u, w: m.where(u > 50, 3 * u, u) + w,
    lambda m, u, w: m.clip(u, -80, 80) + w,
    lambda m, u, w: m.abs(u - 60) + w,
    lambda m, u, w: u + 1e-6 * w**2,
    lambda m, u, w: u + w.max(),
]


def expressions(operations):
    def joined(parts):
        operation, u, w = parts
        return lambda m, a, v: operation(m, u(m, a, v), w(m, a, v))

    def branch(children):
        return st.tuples(st.sampled_from(operations), children, children).map(joined)

    return branch(st.recursive(st.sampled_from(LEAVES), branch, max_leaves=3))


def generated(expression):
    with pm.Model() as model:
        mean = expression(pt, pm.Normal("a", 0, 2), pm.Normal("v", 0, 2, shape=G))
        pm.Normal("y", mean, 0.8, observed=y)
    return problem_of(model, None)


@given(expressions(LINEAR))
def test_a_generated_linear_graph_has_the_evidence_of_its_design(expression):
    offset, *columns = (expression(np, row[0], row[1:]) for row in np.eye(G + 2)[:, 1:])
    design, prior = np.transpose(columns - offset), (np.zeros(G + 1), 4 * np.eye(G + 1))

    route = generated(expression).route

    assert route.grid is not None, route.obstacle
    assert route.grid.log_integral == pytest.approx(
        gaussian(y - offset, design, *prior, 0.8)[0], rel=1e-9
    )


@given(expressions(BENT + LINEAR[:2]))
def test_a_generated_bent_graph_is_left_alone_or_rewritten_exactly_everywhere(expression):
    problem, rng = generated(expression), np.random.default_rng(0)
    route = problem.route

    assert "differed" not in route.obstacle
    assert "could not be read" not in route.obstacle
    for system in filter(None, [route.joint, route.collapsed]):
        points = rng.normal(size=(30, len(system.free))) * np.logspace(-1, 2.5, 30)[:, None]
        whole, log_conditional = system.completed(points, rng, np.logspace(0, 3, 30)[:, None])
        draws = problem.constrain(whole)  # A variable that the expression lacks is not in a point.
        means = np.array(
            [expression(np, *pair) for pair in zip(draws["a"], draws["v"], strict=True)]
        )
        truth = log_normal(y, means, 0.8).sum(axis=1) + log_normal(whole, 0, 2).sum(axis=1)
        np.testing.assert_allclose(system.log_density(points) + log_conditional, truth, rtol=1e-7)


@pytest.mark.parametrize("size", [0.01, 3.0, 9999.0, 10_001.0, 1e15])
def test_a_rising_factorial_keeps_its_digits(size):
    terms = size + np.arange(7)
    assert apply(LOG_RISING, size, 7.0, 0.0)[:2] == pytest.approx(
        (np.log(terms).sum(), (1 / terms).sum()), rel=1e-8
    )


@pytest.mark.parametrize("value", [-3.0, 0.5, 24.9, 25.1, 1e4])
def test_the_scaled_complementary_error_function(value):
    assert apply(ERFCX, value, 0.0, 0.0)[0] == pytest.approx(special.erfcx(value), rel=1e-12)


@pytest.mark.parametrize("name", ["centred_groups", "non_centred_groups", "random_walk"])
def test_points_side_by_side_get_what_each_gets_alone(name):
    target = methods_for(problem_of(RECOGNISED[name].model(), None)).sampling_target()
    points = np.random.default_rng(0).normal(0, 3, (19, len(target.start)))
    points[:4] = np.array([[-800], [800], [-200], [200]])

    np.testing.assert_allclose(target.log_density(points), target.evaluate(points)[0], rtol=1e-11)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 40)), min_size=1, max_size=6))
def test_a_sparse_row_is_the_same_however_its_columns_run(stretches):
    columns = np.flatnonzero(np.concatenate([np.arange(-gap, run) >= 0 for gap, run in stretches]))
    rng, dense = np.random.default_rng(0), np.zeros(columns[-1] + 1)
    weights, vector = rng.normal(size=len(columns)), rng.normal(size=len(dense))
    dense[columns[1:]], added = weights[1:], vector.copy()

    sparse_qr.add_to(weights, columns, 1, len(columns), added, 2.0)

    assert sparse_qr.dot(weights, columns, 1, len(columns), vector) == pytest.approx(dense @ vector)
    np.testing.assert_allclose(added, vector + 2 * dense)


def test_each_rows_log_likelihood_is_found_without_compiling():
    with pm.Model() as model:
        mean = (pm.Normal("b") * x).reshape((-1, 2))
        sd = pm.HalfNormal("s") * np.array([1.0, 3.0])
        pm.LogNormal("y", mean, sd, observed=np.exp(y).reshape(-1, 2))
        pm.Normal("z", model["b"], 2.0, observed=z)
    problem = problem_of(model, None)
    b, s = np.array([[0.5], [-2.0]]), np.array([[0.7], [4.0]])
    truth = np.hstack([log_normal(y, b * x, s * np.tile([1, 3], N // 2)) - y, log_normal(z, b, 2)])
    some = np.array([30, 3, 4])

    for wanted in (np.arange(2 * N), some):
        found = problem.log_likelihood({"b": b[:, 0], "s": s[:, 0]}, problem.rows.take(wanted))
        np.testing.assert_allclose(found, truth[:, wanted], rtol=1e-12)
    assert "pointwise" not in vars(problem.graphs)
