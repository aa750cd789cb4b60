import functools
import warnings

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from scipy import stats

import bayesaudit as ba
from bayesaudit.models.pymc.problem import PyMCProblem
from benchmarks import known_evidence


def fit(model, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ba.InferenceWarning)
        return ba.fit(model, **{"seed": 0, "accelerate": False} | options)


@functools.cache
def built(make):
    return make()


@pytest.mark.parametrize("make", known_evidence.MODELS)
@pytest.mark.slow
def test_the_evidence_is_the_closed_form_under_every_transform(make):
    model, truth = built(make)

    bridged, second = (fit(model, method=method).log_evidence() for method in ("nuts", "smc"))

    assert abs(bridged.value - truth) < min(0.05, 4 * bridged.se)
    assert abs(second.value - truth) < 4 * second.se < 0.4


@pytest.mark.parametrize("number", [1, 2])
@pytest.mark.slow
def test_the_published_evidence_of_the_pima_models(reference, number):
    data, expected = reference("pima")
    columns = data[expected["predictors"][f"model_{number}"]]
    design = np.column_stack([np.ones(len(data)), (columns - columns.mean()) / columns.std()])
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 10, shape=design.shape[1])
        pm.Bernoulli("y", logit_p=design @ beta, observed=data["diabetes"])

    found = fit(model).log_evidence().value

    assert found == pytest.approx(expected["published"][f"log_evidence_{number}"], abs=0.02)


def test_a_potential_that_is_named_a_prior_is_normalised_and_drawn_from():
    with pm.Model() as model:
        mean = pm.Normal("mean")
        pm.Potential("tighter_prior", -1.5 * mean**2)
        pm.Normal("y", mean, observed=1.0)
    problem = PyMCProblem.of(model)

    draws = problem.draw_prior(np.random.default_rng(0), 4000)["mean"]

    assert problem.prior.mass.log_value == pytest.approx(-np.log(2), abs=4 * problem.prior.mass.se)
    assert draws.std() == pytest.approx(0.5, rel=0.05)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: pm.HalfFlat("odd"), "'odd' is improper"),
        (lambda: pm.CustomDist("odd", logp=lambda value: -pt.abs(value)), "'odd' is improper"),
        (lambda: pm.Potential("odd", -(pm.Normal("x") ** 2)), "potential 'odd'"),
        (
            lambda: pm.Potential("odd", -((np.diff(np.eye(4)).T @ pm.Normal("x", shape=4)) ** 2)),
            "potential 'odd'",
        ),
        (
            lambda: pm.Normal(
                "odd", shape=3, transform=transforms.simplex, initval=[0.2, 0.3, 0.5]
            ),
            "'odd' confines",
        ),
        (lambda: pm.Normal("odd", [9, 0], transform=transforms.ordered), "'odd' leaves so little"),
    ],
)
def test_a_prior_that_cannot_be_normalised_has_no_evidence(declare, message):
    with pm.Model() as model:
        declare()
        pm.Normal("y", pm.Normal("mean"), observed=0.0)

    with pytest.raises(ba.InputError, match=message):
        PyMCProblem.of(model).check_evidence()


def test_mirror_modes_are_refused_by_one_mode_methods_and_weighed_by_smc():
    with pm.Model() as model:
        pm.Normal("y", pt.abs(pm.Normal("x", 0, 3)), 0.2, observed=4.0)
    truth = np.log(2) + pm.logp(pm.Normal.dist(0, np.hypot(3, 0.2)), 4.0).eval(mode="FAST_COMPILE")

    particles = fit(model, method="smc")

    assert particles.log_evidence().value == pytest.approx(truth, abs=0.1)
    assert particles.summary().loc["x", "sd"] == pytest.approx(4, rel=0.02)
    for method in ("nuts", "laplace", "advi", "map"):
        assert "2 separate modes" in " ".join(fit(model, method=method).reasons)
    with pytest.raises(ba.InputError, match="separate modes"):
        fit(model, method="nuts").log_evidence()


def test_a_zero_sum_prior_is_widened_within_its_own_plane():
    model, truth = built(known_evidence.zero_sum)
    wider = stats.multivariate_normal(cov=np.eye(8) + 9 * (np.eye(8) - 1 / 8))

    change = ba.sensitivity(fit(model)).evidence.loc[2.0, "change"]

    assert change == pytest.approx(wider.logpdf(known_evidence.VALUES) - truth, abs=0.1)
