"""A potential is prior or likelihood only where that is stated or forced."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import bayesaudit as ba
from bayesaudit.models.pymc.problem import PyMCProblem

Y, GRID = np.array([0.3, 1.1, -0.4, 2.0, 0.9]), np.linspace(-1, 1, 11)


def model_with(potentials, is_observed=True):
    with pm.Model() as model:
        mean = pm.Normal("mean")
        if is_observed:
            pm.Normal("y", mean, observed=Y)
        for name, potential in potentials.items():
            pm.Potential(name, potential(mean))
    return model


def penalty(mean):
    return -0.5 * (mean * GRID) ** 2


def log_likelihood(mean):
    return pm.logp(pm.Normal.dist(mean), Y)


def evidence(values, variance=1.0):
    return stats.multivariate_normal(cov=np.eye(len(values)) + variance).logpdf(values)


@pytest.mark.parametrize(
    ("potentials", "is_observed"),
    [
        ({"odd": penalty}, True),
        ({"odd": lambda mean: pt.as_tensor(-np.log(np.abs(Y)).sum())}, True),
        ({"odd": lambda mean: pt.switch(mean < Y, 0, -np.inf)}, True),
        ({"odd": penalty, "fit": log_likelihood}, False),
        ({"odd": penalty, "likelihood": log_likelihood}, False),
        ({"odd_unlikely_priority": penalty}, True),
        ({"odd_prior_likelihood": penalty}, True),
    ],
)
def test_a_potential_that_could_be_either_is_refused(potentials, is_observed):
    problem = PyMCProblem.of(model_with(potentials, is_observed))

    for ask in (
        problem.check_evidence,
        lambda: problem.log_prior({"mean": np.zeros(2)}),
        lambda: problem.draw_prior(np.random.default_rng(0), 2),
    ):
        with pytest.raises(ba.InputError, match="whether the potential 'odd"):
            ask()


@pytest.mark.parametrize(
    ("potentials", "is_observed", "truth"),
    [
        ({"smoothPrior": penalty}, True, evidence(Y, 1 / (1 + GRID @ GRID))),
        ({"prior_2": penalty, "fit": log_likelihood}, False, evidence(Y, 1 / (1 + GRID @ GRID))),
        ({"more_loglik": log_likelihood}, True, evidence(np.tile(Y, 2))),
    ],
)
def test_a_stated_or_forced_role_gives_the_right_evidence(potentials, is_observed, truth):
    found = ba.fit(model_with(potentials, is_observed), seed=0).log_evidence()

    assert found.value == pytest.approx(truth, abs=max(4 * found.se, 0.01))


def test_rows_that_a_potential_reweighs_cannot_be_left_out():
    weighted = model_with({"weights": lambda mean: 2 * log_likelihood(mean)})

    with pytest.raises(ba.InputError, match="'weights' may weigh the observed rows"):
        ba.fit(weighted, seed=0).loo()


@pytest.mark.parametrize("name", ["censored", "censored_likelihood"])
@pytest.mark.parametrize("limits", [np.full(3, 2.5), 2.5], ids=["each row", "only a count"])
def test_loo_is_refused_where_censored_rows_are_in_a_potential(name, limits):
    def survival(mean):
        return 3 / np.size(limits) * pm.logcdf(pm.Normal.dist(-mean), -limits)

    with pytest.raises(ba.InputError, match=f"'{name}' may weigh"):
        PyMCProblem.of(model_with({name: survival})).check_leave_one_out()


def test_a_penalty_stays_in_every_fit_that_leaves_a_row_out():
    variance = 1 / (1 + GRID @ GRID)

    scores = ba.fit(model_with({"smooth_prior": penalty}), seed=0).loo().elpd_i

    truth = [evidence(Y, variance) - evidence(np.delete(Y, row), variance) for row in range(5)]
    np.testing.assert_allclose(scores, truth, atol=0.05)
