"""Peaks that nothing around them points to must still be weighed."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy.special import logsumexp

import bayesaudit as ba
from bayesaudit.inference.methods import methods_for
from bayesaudit.workflows.fitting import problem_of
from tests.inference.collapse.catalogue import N, y
from tests.inference.collapse.oracles import log_normal


def log_evidence_of_one_slope(xx, xy, yy, n, sd):
    """Under a N(0, 3²) prior, from the sums of squares and products."""
    precision = xx / sd**2 + 1 / 9
    misfit = yy / sd**2 - (xy / sd**2) ** 2 / precision
    return -0.5 * (misfit + np.log(9 * precision) + n * np.log(2 * np.pi * sd**2))


@pytest.mark.parametrize("width", [1e-2, 2e-4])
def test_a_spike_in_a_prior_beside_the_likelihoods_own_peak(width):
    centre = np.log(y.std()) + 0.13
    with pm.Model() as model:
        log_sd = pm.NormalMixture("log_sd", [0.9, 0.1], mu=[0, centre], sigma=[1, width])
        pm.Normal("y", pm.Normal("a", 0, 3), pt.exp(log_sd), observed=y)
    u = np.arange(-2, 4, 5e-5)
    prior = np.logaddexp(
        np.log(0.9) + log_normal(u, 0, 1), np.log(0.1) + log_normal(u, centre, width)
    )
    truth = logsumexp(prior + log_evidence_of_one_slope(N, y.sum(), y @ y, N, np.exp(u)), b=5e-5)

    fit = ba.fit(model, seed=0)

    assert fit.method == "exact"
    assert fit.log_evidence().value == pytest.approx(truth, abs=1e-4)


def test_a_spike_that_holds_almost_none_of_the_prior_but_much_of_the_posterior():
    rows = np.random.default_rng(0).normal(size=20_000)
    weights, centres, sds = [1 - 1e-5, 1e-5], [0, np.log(rows.std()) + 0.002], [50, 1e-6]
    with pm.Model() as model:
        log_sd = pm.NormalMixture("log_sd", weights, mu=centres, sigma=sds)
        pm.Normal("y", pm.Normal("a", 0, 3), pt.exp(log_sd), observed=rows)
    u = np.arange(-0.05, 0.05, 5e-7)
    prior = logsumexp(np.log(weights) + log_normal(u[:, None], centres, np.array(sds)), axis=1)
    sums = len(rows), rows.sum(), rows @ rows, len(rows)
    truth = logsumexp(prior + log_evidence_of_one_slope(*sums, np.exp(u)), b=5e-7)

    assert ba.fit(model, seed=0).log_evidence().value == pytest.approx(truth, abs=0.01)


def wave(times, highest):
    response = np.sin(7.3 * times) + np.random.default_rng(0).normal(0, 0.3, len(times))
    with pm.Model() as model:
        mean = pm.Normal("size", 0, 3) * pt.sin(pm.Uniform("frequency", 0, highest) * times)
        pm.Normal("y", mean, 0.3, observed=response)
    return model, response


def test_a_frequency_is_found_among_its_aliases():
    times = np.array([0.1, 0.3, 1.7, 4.1, 9.3, 22, 37, 61])
    model, response = wave(np.repeat(times, 50), 9)
    waves = np.sin(np.arange(0, 9, 5e-5)[:, None] * times)
    sums = 50 * (waves**2).sum(axis=1), waves @ response.reshape(8, 50).sum(axis=1)
    truth = logsumexp(log_evidence_of_one_slope(*sums, response @ response, 400, 0.3), b=5e-5 / 9)

    fit = ba.fit(model, seed=0)

    assert fit.method == "exact"
    assert fit.log_evidence().value == pytest.approx(truth, abs=1e-4)


def test_dozens_of_equal_aliases_are_not_called_exact():
    problem = problem_of(wave(np.repeat(np.arange(1.0, 7), 50), 100)[0], None)

    assert not methods_for(problem).has_closed_form
    assert "too many peaks" in problem.route.obstacle
