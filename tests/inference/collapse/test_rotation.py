"""Dense blocks of coefficients, against algebra in the space of the observations."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesaudit as ba
from bayesaudit.inference.methods import methods_for
from bayesaudit.workflows.fitting import problem_of
from tests.inference.collapse.oracles import gaussian, log_half_normal, over_scales
from tests.inference.collapse.test_densities import assert_gradient

P = 16
SDS = np.linspace(0.5, 2, P)


def data(rows, seed=0):
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(rows, P)) + rng.normal(size=(rows, 1))
    return design, 1 + design @ rng.normal(0.3, 0.7, P) + rng.normal(size=rows)


def hierarchy(design, response, is_centred):
    with pm.Model() as model:
        centre, tau = pm.Normal("centre"), pm.HalfNormal("tau")
        if is_centred:
            w = pm.Normal("w", centre, tau * SDS)
        else:
            w = pm.Deterministic("w", centre + tau * SDS * pm.Normal("z", shape=P))
        pm.Deterministic("contrast", w[0] - 2 * w[3])
        pm.Deterministic("standardised", w[1] / tau)
        pm.Normal("y", pm.Normal("level", 0, 3) + design @ w, 0.9, observed=response)
    return model


def hierarchy_truth(design, response):
    def given(tau):
        cov = np.diag(np.append(tau * SDS, 3) ** 2)
        cov[:P, :P] += 1
        columns = np.column_stack([design, np.ones(len(design))])
        return log_half_normal(tau, 1), (response, columns, np.zeros(P + 1), cov, 0.9)

    return over_scales(given, np.arange(-25, 3, 0.08))


@pytest.mark.parametrize("rows", [7, 60])
@pytest.mark.parametrize("is_centred", [True, False])
def test_a_rotated_block_has_the_posterior_evidence_and_scores_of_its_design(rows, is_centred):
    design, response = data(rows)
    fit = ba.fit(hierarchy(design, response, is_centred))
    truth = hierarchy_truth(design, response)
    summary, draws = fit.summary(), fit.sample(20_000, seed=0)

    assert fit.problem.route.collapsed._rotated[1] is not None
    assert fit.log_evidence().value == pytest.approx(truth.log_evidence, abs=1e-6)
    own = summary.loc[[*(f"w[{j}]" for j in range(P)), "level", "tau"]]
    np.testing.assert_allclose(own[["mean", "sd"]].T, [truth.mean, truth.sd], rtol=1e-5)
    np.testing.assert_allclose((draws.mean() - summary["mean"]) / summary["sd"], 0, atol=0.03)
    np.testing.assert_allclose((draws < summary["upper"]).mean(), 0.975, atol=0.006)
    rest = hierarchy_truth(design[1:], response[1:]).log_evidence
    assert fit.leave_one_out.log_density[0] == pytest.approx(truth.log_evidence - rest, abs=1e-5)
    assert_gradient(methods_for(fit.problem).sampling_target(), np.array([-0.3]))


@settings(max_examples=15)
@given(st.integers(2, 40), st.lists(st.integers(-9, 9), max_size=3), st.booleans())
def test_columns_in_far_other_units_or_duplicated_lose_no_digits(rows, powers, is_duplicated):
    design, response = data(rows, seed=rows)
    design[:, -1] = design[:, -2] if is_duplicated else design[:, -1]
    units = 10.0 ** np.pad(powers, (0, P - len(powers)))
    sds = np.minimum(1 / units, 1) * 30 ** (units > 1)
    with pm.Model() as model:
        pm.Normal("y", design * units @ pm.Normal("w", 0, sds), SDS[0], observed=response)
    truth = gaussian(response, design, np.zeros(P), np.diag(units * sds) ** 2, SDS[0])

    route = problem_of(model, None).route

    assert route.grid.log_integral == pytest.approx(truth[0], rel=1e-9)


def test_more_columns_than_rows_cost_in_proportion_to_the_columns():
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        mean = rng.normal(size=(30, 400)) @ pm.Normal("w", 0, pm.HalfNormal("tau"), shape=400)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=rng.normal(size=30))
    route = problem_of(model, None).route

    assert route.grid is not None
    assert route.collapsed.cost < 30 * 400
