"""Well-conditioned designs take quicker routes to the same answers."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesaudit as ba
from bayesaudit.inference.linear.lq import PenalisedSquares
from bayesaudit.inference.methods import methods_for
from bayesaudit.models.linear.spectrum import Spectrum

pytestmark = pytest.mark.filterwarnings("ignore::bayesaudit.errors.InferenceWarning")


@pytest.fixture(params=[0.0, 1e5], ids=["well conditioned", "nearly collinear"])
def squares(request):
    rng = np.random.default_rng(0)
    columns = rng.standard_normal((600, 220)) + request.param * rng.standard_normal((600, 1))
    response = columns @ rng.standard_normal(220) + rng.standard_normal(600)
    axes, factor = np.linalg.qr(columns)
    return PenalisedSquares(factor, response @ axes)


def test_ridge_agrees_with_the_singular_values(squares):
    left, values, right = np.linalg.svd(squares.factor)
    slopes = squares.ridge(30.0)
    expected = (squares.rotated @ left * values / (values**2 + 30)) @ right
    assert slopes == pytest.approx(expected, abs=1e-7)
    assert squares.determined(slopes, 30.0, 2) == pytest.approx(sum(values**2 / (values**2 + 30)))


@pytest.mark.parametrize("squares", [0.0], indirect=True)
@pytest.mark.parametrize("lam", [1.0, 300.0, 1e9])
def test_lasso_meets_its_optimality_conditions(squares, lam):
    slopes = squares.lasso(lam)
    pulls = (squares.rotated - squares.factor @ slopes) @ squares.factor / (lam / 2)
    assert pulls[slopes != 0] == pytest.approx(np.sign(slopes[slopes != 0]), abs=1e-8)
    assert np.abs(pulls).max() <= 1 + 1e-8


@pytest.mark.parametrize(
    ("formula", "rows", "levels"),
    [("y ~ x * z + g", 300, 80), ("y ~ 0 + x * z + g", 70, 70), ("y ~ x + g", 1100, 520)],
)
def test_the_default_prior_on_many_levels_gives_the_gaussian_process(formula, rows, levels):
    x, z, y = np.random.default_rng(0).normal(size=(3, rows))
    frame = pd.DataFrame(
        {"x": x + 3, "z": z, "y": y, "g": [f"g{at % levels}" for at in range(rows)]}
    )
    fit = ba.fit(ba.LinearRegression(formula, noise_sd=1), frame)
    log_weight = fit.problem.prior.widths.log_weights[0]  # So many levels rule out the others.

    prior, predictors = fit.problem.prior.coefficients, fit.problem.rows.predictors
    design = np.hstack([np.ones((rows, int(prior.has_intercept))), predictors])
    loadings, errors = design @ prior.basis, y - design @ prior.centre
    joint = loadings @ loadings.T + np.eye(rows)
    precision = np.linalg.inv(joint)
    means = prior.centre + prior.basis @ (precision @ errors @ loadings)
    np.testing.assert_allclose(fit.summary()["mean"], means, atol=1e-8)
    evidence = stats.multivariate_normal(cov=joint).logpdf(errors)
    assert fit.log_evidence().value == pytest.approx(evidence + log_weight, rel=1e-10)
    sds = precision.diagonal() ** -0.5
    held_out = stats.norm.logpdf(precision @ errors * sds**2, scale=sds)
    scores = fit.posterior.leave_one_out(fit.problem.rows)
    np.testing.assert_allclose(scores.log_density, held_out, rtol=1e-8)


@pytest.mark.parametrize("shape", [(40, 5), (200, 80), (70, 150)])
def test_the_spectrum_that_maximum_evidence_hands_on_is_that_of_its_prior(shape):
    rng = np.random.default_rng(0)
    x = rng.normal(size=shape) + 2
    data = x, x.sum(axis=1) + rng.normal(size=len(x))
    problem = ba.LinearRegression(prior=ba.priors.EmpiricalBayes()).on(data)
    both = methods_for(problem).exact.spectrum, Spectrum.of(problem.prior, problem.statistics)
    variance = methods_for(problem).exact.noise.variances
    for result in (
        lambda spectrum: spectrum.log_likelihood(variance),
        lambda spectrum: spectrum.moments(spectrum.coefficients.basis, variance),
    ):
        np.testing.assert_allclose(*map(result, both), rtol=1e-9)


def test_a_ridge_on_more_columns_than_rows_agrees_with_the_singular_values():
    rng = np.random.default_rng(0)
    factor, rotated = np.triu(rng.normal(size=(20, 90))), rng.normal(size=20)
    squares, (left, values, right) = PenalisedSquares(factor, rotated), np.linalg.svd(factor, False)
    slopes = squares.ridge(3.0)
    assert slopes == pytest.approx((rotated @ left * values / (values**2 + 3)) @ right, abs=1e-14)
    assert squares.determined(slopes, 3.0, 2) == pytest.approx(sum(values**2 / (values**2 + 3)))
