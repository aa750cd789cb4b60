import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import bayesaudit as ba
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.multivariate.correlation import Correlations
from bayesaudit.models import priors
from tests.models.linear.declared import check_target

pytestmark = pytest.mark.filterwarnings("ignore::bayesaudit.errors.InferenceWarning")

FORMULA, COLUMNS = "a + b + c ~ x + z", ["a", "b", "c"]
SCALE = np.array([[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 0.5]])
WISHART = priors.NormalInverseWishart([1, 0, -1], 0.3, 4.5, SCALE)
CONJUGATE = priors.NormalInverseGamma([1, 0, -1], SCALE, 2, 3)


def regression(**options):
    return ba.LinearRegression(FORMULA, **options)


EXACT = {
    "full": regression(),
    "full, weights": regression(weights="w"),
    "full, no intercept": ba.LinearRegression("a + b ~ 0 + x + z"),
    "full, Wishart": regression(prior=WISHART),
    "full, inverse gamma": regression(prior=CONJUGATE),
    "full, flat": regression(prior=priors.Flat()),
    "full, g": regression(prior=priors.ZellnerG()),
    "full, ridge": regression(prior=priors.Ridge(2), noise="full"),
    "diagonal": regression(noise="diagonal", weights="w"),
    "diagonal, ARD": regression(noise="diagonal", prior=priors.ARD()),
    "diagonal, hierarchical": ba.LinearRegression(
        "a + b ~ x + z", noise="diagonal", prior=priors.Hierarchical(3, 2)
    ),
    "isotropic": regression(noise="isotropic", weights="w"),
    "isotropic, no intercept": ba.LinearRegression("a + b ~ 0 + x", noise="isotropic"),
    "isotropic, g": regression(noise="isotropic", prior=priors.ZellnerG()),
    "isotropic, tied": regression(
        noise="isotropic", prior=priors.NormalInverseGamma(0.5, np.kron(SCALE, SCALE), 2, 3)
    ),
    "known": regression(noise_sd=[1, 2, 0.5]),
    "mean": ba.GaussianMean(COLUMNS),
    "mean, Wishart": ba.GaussianMean(COLUMNS, prior=WISHART),
    "mean, flat": ba.GaussianMean(COLUMNS, prior=priors.Flat()),
    "mean, known": ba.GaussianMean(COLUMNS, noise_sd=2, prior=priors.Normal([1, 2, 3], 4)),
    "mean, tied": ba.GaussianMean(COLUMNS, noise_sd=[1, 2, 3], prior=priors.Normal(1, SCALE)),
}


def table(rows=14, seed=0, noise=1.0):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(3, 1, (2, rows))
    means = np.column_stack([1 + 2 * x - z, 4 - x, 0.5 * z])
    responses = means + noise * rng.multivariate_normal(np.zeros(3), SCALE, rows)
    return pd.DataFrame(responses, columns=COLUMNS).assign(x=x, z=z, w=np.linspace(0.5, 3, rows))


def exact(problem):
    return methods_for(problem).solvers()["exact"](problem, None)


@pytest.mark.parametrize("name", EXACT)
def test_the_kernel_equals_the_declaration(name):
    check_target(EXACT[name].on(table()))


@pytest.mark.parametrize("outlier", [0.0, 1e4])
@pytest.mark.parametrize("name", EXACT)
def test_leave_one_out_equals_refits_and_a_ratio_of_evidences(name, outlier):
    frame = table()
    frame.loc[0, "a"] += outlier
    problem = EXACT[name].on(frame)
    whole = exact(problem)
    scores = methods_for(problem).leave_one_out(whole.posterior, problem.rows)
    np.testing.assert_allclose(scores.fitted_log_density, whole.posterior.log_density(problem.rows))
    for row in (0, 5):
        is_row = np.arange(len(frame)) == row
        rest = exact(problem.without(is_row))
        refit = rest.posterior.log_density(problem.rows.take(is_row))[0]
        assert whole.evidence.value - rest.evidence.value == pytest.approx(refit, rel=1e-8)
        if "ARD" in name:  # Its LOO learns the prior again.
            refit = exact(EXACT[name].on(frame[~is_row])).posterior
            refit = refit.log_density(problem.rows.take(is_row))[0]
        assert scores.log_density[row] == pytest.approx(refit, rel=1e-8)


@pytest.mark.parametrize(
    "name", ["full, Wishart", "full, g", "diagonal", "isotropic", "isotropic, tied", "mean, tied"]
)
def test_nuts_finds_the_exact_posterior_predictive_and_evidence(name):
    frame = table(40)
    audit = ba.audit(EXACT[name], frame, methods=["nuts"], seed=0)
    fit, nuts = audit.reference, audit.fits["nuts"]
    assert nuts.verdict == "trust", nuts.reasons
    if fit.evidence:
        assert abs(audit.table.loc["nuts", "evidence_error"]) < 4 * nuts.evidence.se + 1e-9
    new = table(4, seed=1)
    ours, theirs = fit.predict(new), nuts.predict(new)
    np.testing.assert_allclose(ours, theirs, atol=0.1)
    np.testing.assert_allclose(fit.log_density(new), nuts.log_density(new), atol=0.1)


@pytest.mark.parametrize("name", ["full", "diagonal", "isotropic", "mean, Wishart"])
def test_draws_and_densities_match_the_summary(name):
    fit = ba.fit(EXACT[name], table())
    summary, draws = fit.summary(0.8), fit.sample(40_000, seed=0)
    error = 4.5 / np.sqrt(len(draws))
    assert (abs(draws.mean() - summary["mean"]) < error * summary["sd"]).all()
    assert (abs(draws.std() / summary["sd"] - 1) < 2 * error).all()
    assert (abs((draws < summary["upper"]).mean() - 0.9) < 0.3 * error).all()
    for position, (lower, upper) in enumerate(summary[["lower", "upper"]].to_numpy()):
        grid = np.linspace(lower, upper, 201)
        mass = integrate.simpson(fit.posterior.marginal_density(position, grid), x=grid)
        assert mass == pytest.approx(0.8, abs=1e-7)


def test_the_evidence_is_the_matrix_t_density_of_the_responses():
    frame = table()
    design, (rows, outputs) = np.column_stack([np.ones(14), frame.x, frame.z]), (14, 3)
    # Chib's identity at Σ = I, with the coefficients integrated out by hand.
    spread = np.eye(rows) + design @ design.T / WISHART.kappa
    residuals = frame[COLUMNS].to_numpy() - WISHART.mean
    after = SCALE + residuals.T @ np.linalg.solve(spread, residuals)
    expected = (
        stats.matrix_normal(rowcov=spread, colcov=np.eye(outputs)).logpdf(residuals)
        + stats.invwishart(WISHART.df, SCALE).logpdf(np.eye(outputs))
        - stats.invwishart(WISHART.df + rows, after).logpdf(np.eye(outputs))
    )
    assert ba.fit(regression(prior=WISHART), frame).log_evidence().value == pytest.approx(
        expected, abs=1e-9
    )


def test_a_known_noise_and_a_tied_prior_give_the_joint_normal_density():
    values = table()[COLUMNS].to_numpy()
    joint = np.kron(np.ones((14, 14)), SCALE) + np.kron(np.eye(14), np.diag([1.0, 4, 9]))
    expected = stats.multivariate_normal(np.ones(42), joint).logpdf(values.ravel())
    assert ba.fit(EXACT["mean, tied"], table()).log_evidence().value == pytest.approx(
        expected, abs=1e-9
    )


@pytest.mark.parametrize("noise", ["full", "diagonal"])
def test_each_output_alone_has_its_single_posterior(noise):
    both = ba.fit(regression(prior=CONJUGATE, noise=noise), table()).summary()
    alone = ba.fit(ba.LinearRegression("b ~ x + z", prior=CONJUGATE), table()).summary()
    np.testing.assert_allclose(both.loc["b:" + alone.index], alone)


def test_the_wishart_prior_serves_one_column_too():
    wishart, gamma = (
        priors.NormalInverseWishart(1, 0.5, 3, 2),
        priors.NormalInverseGamma(1, 2, 1.5, 1),
    )
    fits = [ba.fit(ba.GaussianMean("a", prior=prior), table()) for prior in (wishart, gamma)]
    pd.testing.assert_frame_equal(fits[0].summary(), fits[1].summary())


@given(
    unit=st.sampled_from([1e-9, 1.0, 1e9]),
    column=st.sampled_from(["a", "x"]),
    shift=st.sampled_from([0.0, 1e9]),
    noise=st.sampled_from(["full", "diagonal"]),
)
def test_the_default_prior_does_not_depend_on_units_or_origins(unit, column, shift, noise):
    frame, model = table(30), ba.LinearRegression("a + b ~ x * z", noise=noise)
    moved = frame.assign(**{column: (frame[column] + shift) * unit})
    before, after = ba.fit(model, frame), ba.fit(model, moved)
    change = -np.log(unit) * (column == "a")
    # An origin of 1e9 rounds the data themselves to seven digits.
    assert after.evidence.value == pytest.approx(before.evidence.value + 30 * change, abs=1e-4)
    np.testing.assert_allclose(
        after.log_density(moved), before.log_density(frame) + change, atol=1e-4
    )


def test_a_nearly_perfect_output_beside_a_noisy_one_keeps_its_small_noise():
    frame = table(60).assign(a=table(60, noise=1e-7)["a"])
    summary = ba.fit(regression(), frame).summary()["mean"]
    classical = ba.fit(regression(), frame, method="ml").residual_sd
    np.testing.assert_allclose(
        summary[["a:noise_sd", "b:noise_sd", "c:noise_sd"]], classical, rtol=0.03
    )


@pytest.mark.parametrize(("rows", "columns"), [(30, 15), (10, 30)])
def test_many_columns_do_not_shrink_the_noise(rows, columns):
    rng = np.random.default_rng(0)
    predictors, responses = rng.normal(size=(rows, columns)), rng.normal(size=(rows, 2))
    full, diagonal = (
        ba.fit(ba.LinearRegression(noise=noise), (predictors, responses)).summary()["mean"]
        for noise in ("full", "diagonal")
    )
    assert 0.9 < full["y0:noise_sd"] / diagonal["y0:noise_sd"] < 1.5


@pytest.mark.parametrize("noise", ["full", "diagonal", "isotropic"])
def test_an_update_equals_one_fit_and_least_squares_ignores_the_noise(noise):
    frame, model = table(30), regression(noise=noise)
    pd.testing.assert_frame_equal(
        ba.fit(model, frame[:11]).update(frame[11:]).summary(), ba.fit(model, frame).summary()
    )
    expected = np.linalg.lstsq(np.column_stack([np.ones(30), frame.x, frame.z]), frame[COLUMNS])[0]
    np.testing.assert_allclose(
        ba.fit(model, frame, method="ml").summary()["mean"][:9], expected.T.ravel()
    )


@pytest.mark.parametrize(
    "prior", [priors.Lasso(1), priors.ARD(), priors.Normal(0, 9, noise=priors.HalfNormal(2))]
)
def test_a_prior_with_no_form_for_full_noise_gets_diagonal_noise(prior):
    usual, diagonal = (
        ba.fit(regression(prior=prior, noise=noise), table()) for noise in (None, "diagonal")
    )
    pd.testing.assert_frame_equal(usual.summary(), diagonal.summary())


@pytest.mark.parametrize("noise", [None, "isotropic"])
def test_least_squares_serves_outputs_that_are_fitted_perfectly(noise):
    frame = table().eval("a = 1 + 2 * x").eval("b = z")
    model = ba.LinearRegression("a + b ~ x + z", noise=noise)
    found = ba.fit(model, frame, method="ml").summary()["mean"][:6]
    np.testing.assert_allclose(found, [1, 2, 0, 0, 0, 1], atol=1e-12)
    with pytest.raises(ba.InputError, match="'a' is constant or fitted perfectly"):
        ba.fit(model, frame)


def test_a_close_correlation_is_kept_and_a_perfect_one_is_named():
    frame = table(100).eval("b = a + 1e-3 * c")
    found = ba.fit(ba.GaussianMean(["a", "b"]), frame).summary()["mean"].iloc[-1]
    assert 1 - found == pytest.approx(1 - frame.a.corr(frame.b), rel=0.1)
    with pytest.warns(ba.InferenceWarning, match="outputs 'a', 'b' follow exactly"):
        ba.fit(regression(), frame.eval("b = 2 * a + x"))


@pytest.mark.parametrize("noise", [None, "full", "isotropic"])
def test_a_ridge_is_scikit_learns_under_any_noise(noise):
    from sklearn.linear_model import Ridge

    frame = table()
    fit = ba.fit(regression(prior=priors.Ridge(2), noise=noise), frame)
    peer = Ridge(2).fit(frame[["x", "z"]], frame[COLUMNS])
    expected = np.column_stack([peer.intercept_, peer.coef_]).ravel()
    assert fit.method == "map"
    np.testing.assert_allclose(fit.summary()["mean"][:9], expected, rtol=1e-6)


def test_a_penalty_is_applied_to_each_output():
    fit = ba.fit(regression(prior=priors.Lasso(8), noise="diagonal"), table())
    alone = ba.fit(ba.LinearRegression("c ~ x + z", prior=priors.Lasso(8)), table())
    np.testing.assert_allclose(
        fit.summary()["mean"]["c:" + alone.summary().index], alone.summary()["mean"]
    )
    pd.testing.assert_frame_equal(fit.path([1, 2]).loc["c"], alone.path([1, 2]))


@pytest.mark.parametrize(("centre", "df"), [(0.0, 2.5), (1.2, 7.0), (-3.0, 39.0), (0.4, 41.0)])
def test_a_correlation_has_the_distribution_of_draws(centre, df):
    scale = np.array([[1, np.tanh(centre)], [np.tanh(centre), 1]])
    draws = stats.invwishart(df, scale).rvs(100_000, random_state=0)
    correlations = draws[:, 0, 1] / np.sqrt(draws[:, 0, 0] * draws[:, 1, 1])
    mean, sd, lower, upper = Correlations(np.array([centre]), df).summarised(0.8)[0]
    assert correlations.mean() == pytest.approx(mean, abs=4 * sd / np.sqrt(1e5))
    assert np.mean([correlations < lower, correlations > upper], axis=1) == pytest.approx(
        0.1, abs=0.004
    )


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"prior": priors.Lasso(1), "noise": "full"}, {}, "noise='diagonal'"),
        ({"prior": WISHART, "noise_sd": 1}, {}, "full noise covariance"),
        ({"noise_sd": [1, 2]}, {}, "one for each of 'a', 'b', 'c'"),
        ({"prior": priors.NormalInverseWishart([0, 0], 1, 5, 1)}, {}, "size 2"),
        ({"prior": priors.NormalInverseGamma([0, 0], 1, 5, 1)}, {}, "needs 3 for one output or 9"),
        ({}, {"b": 1.0}, "'b' is constant"),
        ({"prior": priors.Flat()}, {"b": lambda frame: frame.a + frame.c}, "repeats the others"),
    ],
)
def test_bad_input_is_named(options, change, message):
    with pytest.raises(ba.InputError, match=message):
        ba.fit(regression(**options), table().assign(**change))
