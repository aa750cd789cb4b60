"""More columns than rows, against calculations on the rows' own n × n matrices."""

import tracemalloc

import numpy as np
import pytest
from scipy import stats

import bayesaudit as ba
from bayesaudit.models import priors

pytestmark = pytest.mark.filterwarnings("ignore::bayesaudit.errors.InferenceWarning")


def wide(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns))
    return x, 1 + 2 * x[:, 0] - x[:, 1] + rng.normal(size=rows)


def test_a_gaussian_prior_gives_the_gaussian_process():
    x, y = wide(12, 90)
    variances = np.geomspace(0.01, 10, 91)
    model = ba.LinearRegression(prior=priors.Normal(0, variances), noise_sd=0.5)
    fit = ba.fit(model, (x[:9], y[:9]))

    design = np.column_stack([np.ones(12), x])
    joint = design[:9] * variances @ design[:9].T + 0.25 * np.eye(9)
    gain = np.linalg.solve(joint, design[:9] * variances).T
    covariance = np.diag(variances) - gain @ design[:9] * variances
    np.testing.assert_allclose(fit.summary()["mean"], gain @ y[:9], atol=1e-11)
    np.testing.assert_allclose(fit.summary()["sd"] ** 2, covariance.diagonal(), rtol=1e-10)
    spreads = 0.25 + np.diagonal(design[9:] @ covariance @ design[9:].T)
    np.testing.assert_allclose(fit.predict(x[9:])["sd"] ** 2, spreads, rtol=1e-10)
    assert fit.log_evidence().value == pytest.approx(
        stats.multivariate_normal(cov=joint).logpdf(y[:9])
    )


def test_a_ridge_with_a_flat_intercept_has_the_penalised_fit_as_its_mean():
    x, y = wide(9, 40)
    x[:, 3] *= 1e9
    model = ba.LinearRegression(prior=priors.Ridge(3))
    point, exact = (
        ba.fit(model, (x, y), method=each).summary()["mean"][:-1] for each in ("map", "exact")
    )
    np.testing.assert_allclose(point, exact, rtol=1e-8)


@pytest.mark.parametrize("formula", ["y ~ ", "y ~ 0 + "])
@pytest.mark.parametrize("copies", [1, 2])
def test_least_squares_is_the_pseudo_inverse(formula, copies):
    x, y = wide(6, 20)
    x, y = np.tile(x + 3, (copies, 1)), np.tile(y, copies) + np.arange(6 * copies)
    table = {f"x{at}": column for at, column in enumerate(x.T)}
    model = ba.LinearRegression(formula + " + ".join(table), prior=priors.Flat())

    found = ba.fit(model, table | {"y": y}, method="ml").summary()["mean"][:-1]

    design = x if "0" in formula else np.column_stack([np.ones(len(x)), x])
    np.testing.assert_allclose(found, np.linalg.pinv(design, 1e-12) @ y, atol=1e-10)


@pytest.mark.parametrize("q", [1.2, 1.5, 3, 4])
def test_a_smooth_penalty_reaches_a_stationary_point(q):
    x, y = wide(15, 60)
    fit = ba.fit(ba.LinearRegression(prior=priors.Lq(2, q)), (x, y))
    intercept, *slopes, _ = fit.summary()["mean"]
    pull = q * np.sign(slopes) * np.abs(slopes) ** (q - 1)
    np.testing.assert_allclose((y - intercept - x @ slopes) @ x, pull, atol=1e-7)


@pytest.mark.parametrize(("rows", "columns"), [(10, 30), (50, 200)])
def test_empirical_bayes_holds_the_noise_up_and_covers_new_rows(rows, columns):
    x, y = wide(rows + 500, columns, seed=1)
    fit = ba.fit(ba.LinearRegression(prior=priors.EmpiricalBayes()), (x[:rows], y[:rows]))
    band = fit.predict(x[rows:])
    assert any("noise is held" in reason for reason in fit.reasons)
    assert 0.5 < fit.noise_precision**-0.5 < y.std()
    assert ((band.lower < y[rows:]) & (y[rows:] < band.upper)).mean() > 0.85


@pytest.mark.parametrize("prior", [None, priors.Hierarchical(1, 1)])
def test_memory_holds_a_few_square_matrices_at_most(prior):
    data = wide(20, 1500)
    ba.fit(ba.LinearRegression(prior=prior), wide(5, 8))  # so that imports are not counted
    tracemalloc.start()
    ba.fit(ba.LinearRegression(prior=prior), data).log_evidence()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 8 * 1500**2


def test_too_many_coefficients_for_an_exact_posterior_leave_a_penalty(monkeypatch):
    monkeypatch.setattr("bayesaudit.models.linear.spectrum.MAX_EXACT_COEFFICIENTS", 50)
    with pytest.raises(ba.InputError, match="exact posterior is 61, above the limit of 50"):
        ba.fit(ba.LinearRegression(), wide(20, 60))
    assert len(ba.fit(ba.LinearRegression(prior=priors.Ridge(1.0)), wide(20, 60)).summary()) > 60
