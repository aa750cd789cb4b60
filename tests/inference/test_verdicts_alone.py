"""Verdicts on users' models, where no closed form is at hand."""

import numpy as np
import pymc as pm
import pytest

import bayesaudit as ba
from bayesaudit.inference.approximation.gaussian import Gaussian
from bayesaudit.inference.diagnostics.importance import _tail_findings
from bayesaudit.inference.loo.psis import smoothed_weights
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.optimise import local
from bayesaudit.inference.sampling.preconditioner import learned_shape
from benchmarks import verdicts
from benchmarks.known_evidence import hierarchy, regression

pytestmark = pytest.mark.filterwarnings("ignore::bayesaudit.errors.InferenceWarning")


def fit(model, method, **options):
    return ba.fit(model, method=method, seed=0, accelerate=False, **options)


@pytest.mark.parametrize("case", ["kilpisjarvi", "mesquite", "eight-schools"])
def test_samplers_match_published_posteriors_and_nothing_wrong_is_trusted(reference, case):
    data, expected = reference(f"pdb-{case}")
    model, labels = verdicts.declare(data, expected)

    for method in verdicts.METHODS:
        found = fit(model, method)
        error, ratio = verdicts.true_errors(found, labels, expected)

        assert not (verdicts.is_wrong(error, ratio) and found.verdict == "trust")
        if method in ("nuts", "smc"):
            assert error < 0.1
            assert ratio == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("accelerate", "trusted"), [(False, set()), (True, {"nuts", "smc"})])
@pytest.mark.slow
def test_the_audit_of_centred_schools_names_the_funnel_beside_every_doubt(accelerate, trusted):
    audit = ba.audit(hierarchy(centred=True)[0], seed=0, accelerate=accelerate)

    assert "funnel in 'tau'" in " ".join(repr(audit).split())
    for method, found in audit.fits.items():
        if method not in trusted:
            assert found.verdict != "trust"
            assert " ".join(found.reasons).count("funnel in 'tau'") == 1


def test_laplace_goes_on_forming_hessians_where_the_other_methods_stop(monkeypatch):
    monkeypatch.setattr(local, "MAX_DIMENSIONS", 10)
    rng = np.random.default_rng(0)
    predictors = rng.normal(size=(200, 50))
    data = predictors, predictors.sum(axis=1) + rng.normal(size=200)
    model = ba.LinearRegression(noise_sd=1.0)

    found = ba.fit(model, data, method="laplace", seed=0).log_evidence().value

    assert found == pytest.approx(ba.fit(model, data).log_evidence().value, abs=1e-6)


@pytest.mark.parametrize(("power", "verdict"), [(0.8, "caution"), (3.0, "reject")])
def test_a_heavy_tail_rejects_only_when_a_handful_of_draws_hold_the_weight(power, verdict):
    weights, k = smoothed_weights(-power * np.log((np.arange(4000) + 0.5) / 4000))

    assert [finding.verdict for finding in _tail_findings(weights, k)] == [verdict]


def test_a_factorised_fit_is_rejected_and_a_full_one_trusted():
    model = regression()[0]

    assert fit(model, "advi").verdict != "trust"
    assert fit(model, "fullrank_advi").verdict == "trust"


def test_resampling_mends_laplace():
    model, truth = regression()
    exact = fit(model, "nuts").summary().loc["variance"]

    plain, mended = (fit(model, "laplace", resample=resample) for resample in (False, True))

    errors = [
        abs(each.summary().loc["variance", "mean"] - exact["mean"]) for each in (plain, mended)
    ]
    assert errors[1] < 0.15 * exact["sd"] < errors[0]
    assert mended.evidence.value == pytest.approx(truth, abs=0.05)


def test_many_badly_scaled_parameters_need_no_hessian(monkeypatch):
    monkeypatch.setattr(local, "MAX_DIMENSIONS", 50)
    monkeypatch.setattr(local, "_differenced", None)
    scales = np.logspace(-4, 4, 60)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, scales), scales, observed=2 * scales)

    summary = fit(model, "advi").summary()

    assert summary["mean"].to_numpy() == pytest.approx(scales, rel=1e-3)
    assert summary["sd"].to_numpy() == pytest.approx(scales / np.sqrt(2), rel=1e-3)


def test_a_learned_shape_undoes_a_narrow_ridge_among_many_directions():
    rng = np.random.default_rng(0)
    root = np.eye(100)
    root[1, :2] = 1, 0.01
    precision = np.linalg.inv(root @ root.T)
    points = rng.standard_normal((400, 100)) @ root.T

    _, scales, stretch = learned_shape(points, -points @ precision)

    learned = stretch(np.eye(100)) * scales
    assert np.linalg.cond(learned @ precision @ learned.T) < 5


def test_a_log_concave_posterior_is_scored_at_fewer_draws_only_where_it_is_gaussian():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_000, 2))
    y = rng.random(20_000) < 1 / (1 + np.exp(-x[:, 0]))

    def weighed(rows):
        target = methods_for(ba.LogisticRegression().on((x[:rows], y[:rows]))).target()
        mode = local.find_mode(target)
        gaussian = Gaussian(target, mode.point, mode.cov_factor, seed=0)
        return gaussian.elbo(), gaussian.importance[1], gaussian.importance_sample()[1]

    elbo, few, every = weighed(20_000)
    assert len(few) < len(every)
    assert elbo.value == pytest.approx(every.mean(), abs=3 * elbo.se)
    _, scored, every = weighed(40)
    assert scored == pytest.approx(every)


def test_a_full_rank_fit_of_many_groups_climbs_past_the_mean_field_one():
    rng = np.random.default_rng(0)
    observed = rng.normal(size=300) + rng.normal(size=(20, 300))
    with pm.Model() as model:
        effects = pm.Normal("effects", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 2), shape=300)
        pm.Normal("y", effects, pm.HalfNormal("sigma", 2), observed=observed)

    full, factorised = (fit(model, method, max_iter=100) for method in ("fullrank_advi", "advi"))

    assert any("ELBO converged" in reason for reason in full.reasons)
    assert full.solution.objective_path[-1] > factorised.solution.objective_path[-1]
