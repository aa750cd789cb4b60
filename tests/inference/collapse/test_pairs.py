import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bayesaudit as ba
from bayesaudit.inference.methods import methods_for
from bayesaudit.workflows.fitting import problem_of
from tests.inference.collapse.oracles import brute_force, log_normal

HITS, TRIALS = np.array([0, 3, 7, 12, 5, 9]), np.array([10, 10, 20, 15, 30, 9])


def assert_exact(model, marginals, log_evidence):
    fit = ba.fit(model, seed=0)
    assert fit.method == "exact", fit.plan
    expected = np.column_stack([marginals.mean(), marginals.std(), *marginals.interval(0.95)])
    np.testing.assert_allclose(fit.summary()[: len(expected)], expected, rtol=1e-6)
    assert fit.log_evidence().value == pytest.approx(log_evidence, abs=1e-9)
    draws = fit.sample(4000, seed=1).to_numpy()[:, : len(expected)]
    assert stats.kstest(marginals.cdf(draws), "uniform").pvalue.min() > 1e-3
    return fit


def test_beta_binomial():
    with pm.Model() as model:
        pm.Binomial("hits", TRIALS, pm.Beta("p", 0.5, 2, shape=6), observed=HITS)

    evidence = stats.betabinom.logpmf(HITS, TRIALS, 0.5, 2).sum()
    assert_exact(model, stats.beta(0.5 + HITS, 2 + TRIALS - HITS), evidence)


def test_two_arms_with_a_uniform_prior_and_their_difference():
    arm, outcome = np.array([0, 0, 0, 1, 1, 1, 1]), np.array([1, 0, 0, 1, 1, 1, 0])
    with pm.Model() as model:
        p = pm.Uniform("p", 0, 1, shape=2)
        pm.Deterministic("lift", p[1] - p[0])
        pm.Bernoulli("outcome", p[arm], observed=outcome)

    marginals = stats.beta([2, 4], [3, 2])
    fit = assert_exact(model, marginals, special.betaln([2, 4], [3, 2]).sum())
    lift = fit.summary().loc["lift", ["mean", "sd"]]
    np.testing.assert_allclose(lift, [4 / 6 - 2 / 5, marginals.var().sum() ** 0.5], atol=0.004)


@pytest.mark.parametrize("shape", [1, 2.5])
def test_gamma_poisson_with_exposure(shape):
    with pm.Model() as model:
        rate = (
            pm.Exponential("rate", 3, shape=6)
            if shape == 1
            else pm.Gamma("rate", shape, 3, shape=6)
        )
        pm.Poisson("count", rate * TRIALS, observed=HITS)

    evidence = stats.nbinom.logpmf(HITS, shape, 3 / (3 + TRIALS)).sum()
    assert_exact(model, stats.gamma(shape + HITS, scale=1 / (3 + TRIALS)), evidence)


@pytest.mark.parametrize("as_labels", [False, True])
def test_dirichlet_multinomial(as_labels):
    prior = np.array([0.5, 1, 2, 1, 1, 3])
    evidence = stats.dirichlet_multinomial.logpmf(HITS, prior, HITS.sum())
    with pm.Model() as model:
        p = pm.Dirichlet("p", prior)
        if as_labels:
            pm.Categorical("label", p, observed=np.repeat(np.arange(6), HITS))
            evidence -= special.gammaln(HITS.sum() + 1) - special.gammaln(HITS + 1).sum()
        else:
            pm.Multinomial("counts", HITS.sum(), p, observed=HITS)

    assert_exact(model, stats.beta(prior + HITS, (prior + HITS).sum() - prior - HITS), evidence)


def test_a_hierarchical_beta_binomial_is_exact_by_quadrature():
    with pm.Model() as model:
        mean, size = pm.Beta("mean", 1, 1), pm.math.exp(pm.Normal("log_size", 1, 1))
        pm.Binomial(
            "hits", TRIALS, pm.Beta("p", mean * size, (1 - mean) * size, shape=6), observed=HITS
        )
    fit = ba.fit(model, seed=0)

    def log_density(mean, log_size):
        a, b = mean * np.exp(log_size), (1 - mean) * np.exp(log_size)
        return stats.betabinom.logpmf(HITS, TRIALS, a, b).sum(1) + log_normal(log_size, 1, 1)[:, 0]

    truth = brute_force(log_density, np.arange(0.002, 1, 0.004), np.arange(-6, 8, 0.1))
    assert fit.method == "exact", fit.plan
    assert fit.log_evidence().value == pytest.approx(truth.log_evidence, abs=1e-6)
    np.testing.assert_allclose(
        fit.summary()[["mean", "sd"]][:2].T, [truth.mean, truth.sd], rtol=1e-5
    )
    below = (fit.sample(20_000, seed=0) < fit.summary()["upper"]).mean()
    np.testing.assert_allclose(below, 0.975, atol=0.004)


def test_a_probability_that_a_potential_also_uses_is_not_taken_for_conjugate():
    with pm.Model() as model:
        p = pm.Beta("p", 1, 1)
        pm.Potential("more_likelihood", 20 * pm.math.log(p))
        pm.Binomial("hits", 10, p, observed=3)
    fit = ba.fit(model, seed=0)

    assert fit.method == "nuts"
    assert fit.summary().loc["p", "mean"] == pytest.approx(24 / 32, abs=0.01)


def test_half_a_probability_is_not_taken_for_conjugate():
    with pm.Model() as model:
        pm.Binomial("hits", 10, pm.Beta("p", 1, 1) / 2, observed=3)

    assert not methods_for(problem_of(model, None)).has_closed_form


@pytest.mark.parametrize("family", ["beta", "gamma", "dirichlet"])
def test_leave_one_out_equals_refits(family):
    arm = np.arange(6) % 3
    with pm.Model() as model:
        size = pm.LogNormal("size")
        if family == "beta":
            pm.Binomial("hits", TRIALS, pm.Beta("p", size, 2, shape=3)[arm], observed=HITS)
        elif family == "gamma":
            pm.Poisson("hits", pm.Gamma("rate", size, 2, shape=3)[arm] * TRIALS, observed=HITS)
        else:
            pm.Categorical("arm", pm.Dirichlet("p", size * np.ones(3)), observed=arm)
    fit = ba.fit(model, seed=0)

    without = [fit.problem.without(row).route.grid.log_integral for row in np.eye(6, dtype=bool)]
    scores, truth = fit.leave_one_out, fit.log_evidence().value - np.array(without)
    np.testing.assert_allclose(
        scores.log_density, truth, atol=0.05 if family == "dirichlet" else 1e-6
    )
    if family == "beta":
        from_draws = fit.posterior.log_density(fit.problem.rows)
        np.testing.assert_allclose(scores.fitted_log_density, from_draws, atol=0.15)
