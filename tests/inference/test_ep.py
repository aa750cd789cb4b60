"""Expectation propagation, against published evidences and sums over a grid."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import bayesaudit as ba

pytestmark = pytest.mark.filterwarnings("ignore::bayesaudit.errors.InferenceWarning")


def on_a_grid(fit, nodes=61):
    """The evidence, means, sds and LOO scores of a logistic regression with two coefficients."""
    problem, values = fit.problem, fit.posterior.draws["coefficients"]
    axis, step = np.linspace(-12, 12, nodes, retstep=True)
    factor = np.linalg.cholesky(np.cov(values.T))
    points = values.mean(axis=0) + np.dstack(np.meshgrid(axis, axis)).reshape(-1, 2) @ factor.T
    by_row = problem.log_likelihood({"coefficients": points}, problem.rows)
    joint = by_row.sum(axis=1) + problem.log_prior({"coefficients": points})
    weights = np.exp(joint - (total := logsumexp(joint)))
    mean = weights @ points
    sd = np.sqrt(weights @ (points - mean) ** 2)
    scores = total - logsumexp(joint[:, None] - by_row, axis=0)
    return total + np.log(step**2 * np.linalg.det(factor)), mean, sd, scores


def two_classes(slope, n):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    return pd.DataFrame({"x": x, "y": slope * x + 0.5 > rng.logistic(size=n)})


@pytest.mark.parametrize("number", [1, 2])
def test_pima_gives_the_published_evidence_and_moments(reference, number):
    data, expected = reference("pima")
    terms = " + ".join(f"scale({name})" for name in expected["predictors"][f"model_{number}"])
    model = ba.LogisticRegression(f"diabetes ~ {terms}", prior=ba.priors.Normal(0, 100))

    fit = ba.fit(model, data, method="ep", seed=1)

    published, own = expected["published"], expected["recomputed"][f"model_{number}"]
    assert fit.verdict == "trust"
    assert fit.log_evidence().value == pytest.approx(published[f"log_evidence_{number}"], abs=0.02)
    np.testing.assert_allclose(fit.summary()["mean"], own["coef_mean"], atol=0.002)
    np.testing.assert_allclose(fit.summary()["sd"], own["coef_sd"], rtol=0.01)


@pytest.mark.parametrize(("slope", "n"), [(1, 40), (9, 400), (14, 1500)])
def test_the_default_priors_widths_are_weighed_and_cavities_give_loo(slope, n):
    fit = ba.fit(ba.LogisticRegression("y ~ x"), two_classes(slope, n), method="ep", seed=0)

    evidence, mean, sd, scores = on_a_grid(fit)

    assert fit.verdict == "trust"
    assert fit.log_evidence().value == pytest.approx(evidence, abs=0.05)
    assert (np.abs(fit.summary()["mean"] - mean) < 0.02 * sd).all()
    np.testing.assert_allclose(fit.summary()["sd"], sd, rtol=0.1)  # what trust promises
    assert fit.loo().elpd == pytest.approx(scores.sum(), abs=0.1 * fit.loo().p)
    assert "cavities" in str(fit.loo())


def test_separable_classes_under_a_vague_prior_converge_but_are_too_skewed_to_trust():
    model = ba.LogisticRegression("y ~ x", prior=ba.priors.Normal(0, 1e6))

    fit = ba.fit(model, two_classes(1e9, 40), method="ep", seed=0)

    _, mean, sd, _ = on_a_grid(fit, nodes=301)
    assert (np.abs(fit.summary()["mean"] - mean) < 0.15 * sd).all()
    assert (fit.summary()["sd"] < 0.9 * sd).any()
    assert any("importance weighting, the sd" in reason for reason in fit.reasons)


def test_too_few_sweeps_are_rejected_and_leave_no_evidence():
    fit = ba.fit(ba.LogisticRegression("y ~ x"), two_classes(9, 40), method="ep", max_iter=1)

    assert fit.verdict == "reject"
    assert "did not converge. Raise max_iter" in fit.reasons[0]
    assert fit.evidence.failure


def test_three_classes_are_refused():
    model = ba.LogisticRegression("species ~ body_mass_g")

    with pytest.raises(ba.InputError, match="only two classes"):
        ba.fit(model, ba.example("penguins").dropna(), method="ep")


def test_a_loaded_fit_finds_its_cavities_again(tmp_path):
    data = two_classes(1, 40)
    fit = ba.fit(ba.LogisticRegression("y ~ x"), data, method="ep", seed=0)

    assert ba.load(fit.save(tmp_path / "fit.nc")).loo(data).elpd == pytest.approx(fit.loo().elpd)
