"""The multilevel sampler and its evidence, against quadrature and a change of variables."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bayesaudit as ba
from bayesaudit.inference.diagnostics.screening import screened
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.multilevel.target import LatentTarget
from bayesaudit.inference.sampling.standardised import StandardisedChains
from bayesaudit.inference.sampling.whitening import cheapest_whitening
from bayesaudit.models.layout import Layout, Variable
from bayesaudit.workflows.fitting import problem_of


def by_quadrature(successes, trials):
    """The log evidence, and the means and sds of the intercept and of the groups' sd."""
    nodes, weights = special.roots_hermitenorm(201)
    intercepts, log_sds = np.linspace(-6, 6, 161), np.linspace(-12, 2.5, 500)
    logs = stats.norm.logpdf(intercepts, 0, 1.5)[:, None] + log_sds - np.exp(log_sds)
    p = special.expit(intercepts[:, None, None] + np.exp(log_sds)[:, None] * nodes)
    for count, groups in zip(*np.unique(successes, return_counts=True), strict=True):
        logs += groups * np.log(p**count * (1 - p) ** (trials - count) @ weights / weights.sum())
    total = special.logsumexp(logs)
    mass, values = np.exp(logs - total), (intercepts[:, None], np.exp(log_sds))
    means = np.array([(mass * each).sum() for each in values])
    sds = np.sqrt([(mass * each**2).sum() for each in values] - means**2)
    return total + np.log(np.diff(intercepts)[0] * np.diff(log_sds)[0]), means, sds


@pytest.mark.parametrize(
    ("groups", "trials", "sd", "method"),
    [(2, 12, 1.0, "bridge"), (60, 3, 0.0, "bridge"), (300, 2, 3.0, "annealed")],
    ids=["two groups", "an sd of zero", "binary pairs"],
)
def test_posterior_and_evidence_are_those_of_quadrature(groups, trials, sd, method):
    rng, codes = np.random.default_rng(1), np.repeat(np.arange(groups), trials)
    y = rng.normal(0.3, sd, groups)[codes] > rng.logistic(size=len(codes))
    with pm.Model() as model:
        effects = pm.Normal("u", pm.Normal("a", 0, 1.5), pm.Exponential("sd", 1), shape=groups)
        pm.Bernoulli("y", logit_p=effects[codes], observed=y)
    evidence, means, sds = by_quadrature(np.bincount(codes, y), trials)

    fit = ba.fit(model, seed=0)

    found, estimate = fit.summary(var_names=["a", "sd"]), fit.log_evidence()
    assert (fit.verdict, estimate.method.split()[0]) == ("trust", method)
    assert (np.abs(found["mean"] - means) < 4 * found["mcse_mean"]).all()
    assert (np.abs(found["sd"] / sds - 1) < 4 / np.sqrt(found["ess_tail"])).all()
    assert abs(estimate.value - evidence) < min(4 * estimate.se, 0.1)


def test_the_search_for_the_mode_keeps_the_sds_of_well_measured_effects():
    rng = np.random.default_rng(0)
    (a, b), x = rng.integers([1000, 100], size=(10_000, 2)).T, rng.normal(size=10_000)
    eta = 0.5 * x + rng.normal(0, 0.5, 1000)[a] + rng.normal(0, 0.5, 100)[b]
    k = rng.binomial(100, special.expit(eta))
    model = ba.GLM("cbind(k, 100 - k) ~ x + (1 | a) + (1 | b)", family="binomial")

    target = methods_for(problem_of(model, {"k": k, "x": x, "a": a, "b": b})).sampling_target()

    assert target.constrain(target.start[None])["a_sd"] == pytest.approx(0.5, abs=0.05)


def canonical_log_density(latent, point):
    """At a point of the model itself: φ, and then each term's z."""
    phi, normals = np.split(point, [len(latent.inputs)])

    def at(slots):
        return latent.tape.values(phi[None], np.asarray(slots), latent.inputs)[0]

    eta, rest = latent.predictor.offset + latent.predictor.fixed @ at(latent.coefficients), normals
    for term, slots in zip(latent.predictor.terms, latent.loadings, strict=True):
        z, rest = np.split(rest, [slots.shape[1] * term.n_levels])
        eta += term.matrix() @ (at(slots) @ z.reshape(-1, term.n_levels)).ravel()
    rows = latent.likelihood.evaluate(eta, at(latent.shapes))[0]
    return at(latent.log_prior) + rows.sum() + stats.norm.logpdf(normals).sum()


@pytest.mark.parametrize("levels", [(6, 4), (45, 5), (45, 43)], ids=["few", "both", "many"])
def test_the_coordinates_keep_the_density_and_its_gradient(levels):
    rng, n = np.random.default_rng(2), 300
    a, b, x = rng.integers(levels[0], size=n), rng.integers(levels[1], size=n), rng.normal(size=n)
    with pm.Model() as model:
        root = pm.LKJCholeskyCov("c", n=3, eta=2, sd_dist=pm.Exponential.dist(2, shape=3))[0]
        own = root @ pm.Normal("z", shape=(3, levels[0]))
        eta = own[0, a] + own[1, a] * x + own[2, a] * np.sin(3 * x) + pm.Normal("slope") * (x > 1.6)
        eta += pm.Normal("u", pm.Normal("mean"), pm.HalfNormal("sd"), shape=levels[1])[b]
        eta += np.cos(np.outer(x, range(1, 6))) @ pm.Normal("w", 0, pm.HalfNormal("s"), shape=5)
        shape = pm.Gamma("shape", 4, 1)
        pm.NegativeBinomial("y", mu=np.exp(eta), alpha=shape, observed=rng.poisson(4, n))
    latent = methods_for(problem_of(model, None)).sampling_target().ordering.latent
    chains = StandardisedChains(LatentTarget(latent, lambda points: {"x": points}), 2, 1, rng)
    points = chains.run(4, 60, 0.8)[0]
    target, point, size = chains.target, points[0, -1:], points.shape[2]

    value, gradient = target.evaluate(point)

    around = point + 1e-5 * np.vstack([np.eye(size), -np.eye(size)])
    slopes, jacobian = (
        np.subtract(*np.split(each, 2)) / 2e-5
        for each in (target.log_density(around), target.constrain(around)["x"])
    )
    declared = canonical_log_density(latent, target.constrain(point)["x"][0])
    assert len(latent.predictor.terms) == 3
    assert value == pytest.approx(declared + np.linalg.slogdet(jacobian)[1], abs=1e-6)
    assert gradient[0] == pytest.approx(slopes, abs=1e-6)


@pytest.mark.parametrize("fault", ["slow", "one chain apart", "one chain wide"])
def test_screening_finds_the_one_entry_that_mixed_badly(fault):
    values = np.random.default_rng(3).normal(size=(4, 1000, 500))
    if fault == "slow":
        values[:, :, 321] = values[:, ::10, 321].repeat(10, axis=1)
    else:
        values[0, :, 321] += 0.35 if fault == "one chain apart" else values[0, :, 321] / 2

    suspects = screened(Layout((Variable("z", ()),)), {"z": values.reshape(4000, -1)}, 4)

    assert "z[321]" in suspects.labels
    assert len(suspects.labels) <= 8


@pytest.mark.parametrize(("gradient_cost", "is_dense"), [(1e3, False), (1e8, True)])
def test_whitening_is_dense_only_where_the_gradient_costs_more(gradient_cost, is_dense):
    noise = np.random.default_rng(4).normal(size=(200, 20_000))
    root = np.linalg.cholesky(np.cov(noise) + 5) * np.geomspace(1, 1e4, 200)[:, None]

    chosen, stretch = cheapest_whitening(root, gradient_cost)

    used = chosen if is_dense else chosen[:, None] * stretch(np.eye(200))
    assert (chosen.ndim == 2, len(stretch.factors)) == (is_dense, 0 if is_dense else 1)
    assert np.linalg.cond(np.linalg.solve(root, used)) < 1.3
