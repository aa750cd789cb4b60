import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import datasets, linear_model

import bayesaudit as ba
from bayesaudit.models import priors
from tests.models.linear.declared import check_target

pytestmark = pytest.mark.filterwarnings("ignore::bayesaudit.errors.InferenceWarning")

NO_HYPER_PRIORS = {"alpha_1": 0, "alpha_2": 0, "lambda_1": 0, "lambda_2": 0}
LEARNED = [priors.EmpiricalBayes(), priors.ARD(), priors.Hierarchical(2, 3)]


def table(rows=50, seed=0):
    rng = np.random.default_rng(seed)
    x, z, u, v, noise = rng.normal(size=(5, rows))
    weights = rng.uniform(0.5, 2, rows)
    return pd.DataFrame(
        {"x": x, "z": x + z + 3, "u": u, "v": v, "y": 1 + 2 * x - z + noise, "w": weights}
    )


def model(prior, formula="y ~ x + z + u + v", **options):
    return ba.LinearRegression(formula, prior=prior, **options)


def centred_evidence(frame, precisions, noise_precision):
    centred = frame - frame.mean()
    columns = centred[["x", "z", "u", "v"]].to_numpy()
    covariance = columns / precisions @ columns.T + np.eye(len(frame)) / noise_precision
    return stats.multivariate_normal(cov=covariance).logpdf(centred.y)


@pytest.mark.parametrize("scaled", [False, True])
def test_empirical_bayes_is_bayesian_ridge_without_hyper_priors(scaled):
    data = datasets.load_diabetes(return_X_y=True, scaled=scaled)
    fit = ba.fit(ba.LinearRegression(prior=priors.EmpiricalBayes()), data)
    peer = linear_model.BayesianRidge(tol=1e-12, max_iter=10**5, **NO_HYPER_PRIORS).fit(*data)
    summary = fit.summary()
    np.testing.assert_allclose(
        summary["mean"], [peer.intercept_, *peer.coef_, peer.alpha_**-0.5], rtol=1e-8
    )
    np.testing.assert_allclose(summary["sd"][1:-1], np.sqrt(np.diag(peer.sigma_)), rtol=1e-8)
    assert (fit.precision, fit.noise_precision) == pytest.approx(
        (peer.lambda_, peer.alpha_), rel=1e-8
    )
    assert fit.effective_parameters == pytest.approx(10 - peer.lambda_ * np.trace(peer.sigma_))


def test_ard_is_scikit_learns_without_hyper_priors():
    frame = table(200, seed=2)
    fit = ba.fit(model(priors.ARD()), frame)
    peer = linear_model.ARDRegression(
        tol=1e-13, max_iter=10**5, threshold_lambda=1e12, **NO_HYPER_PRIORS
    )
    peer.fit(frame[["x", "z", "u", "v"]], frame.y)
    assert fit.pruned
    np.testing.assert_allclose(
        fit.summary()["mean"][:-1], [peer.intercept_, *peer.coef_], atol=1e-6
    )


@given(seed=st.integers(0, 500), rows=st.sampled_from([8, 40]), prior=st.sampled_from(LEARNED[:2]))
def test_no_small_change_of_a_precision_raises_the_evidence(seed, rows, prior):
    frame = table(rows, seed)
    fit = ba.fit(model(prior), frame)
    precisions, best = np.broadcast_to(fit.precision, 4), fit.log_evidence().value
    assert centred_evidence(frame, precisions, fit.noise_precision) == pytest.approx(best, abs=1e-9)
    for factor in (0.99, 1.01):
        assert centred_evidence(frame, precisions, fit.noise_precision * factor) < best
        for which in np.eye(4, dtype=bool) if prior == priors.ARD() else [True]:
            changed = np.where(which, np.minimum(precisions, 1e5) * factor, precisions)
            assert centred_evidence(frame, changed, fit.noise_precision) <= best + 1e-10


@pytest.mark.parametrize("prior", LEARNED[:2])
def test_a_search_that_is_stopped_early_says_so_and_stays_consistent(prior):
    frame = table()
    fit = ba.fit(model(prior), frame, max_iter=1)
    assert fit.verdict == "reject"
    assert "stopped" in fit.reasons[0]
    centred, precisions = frame - frame.mean(), np.minimum(np.broadcast_to(fit.precision, 4), 1e30)
    columns = centred[["x", "z", "u", "v"]].to_numpy()
    covariance = np.linalg.inv(np.diag(precisions) + fit.noise_precision * columns.T @ columns)
    mean = fit.noise_precision * covariance @ columns.T @ centred.y
    np.testing.assert_allclose(fit.summary()["mean"][1:-1], mean, atol=1e-12)
    np.testing.assert_allclose(fit.summary()["sd"][1:-1], np.sqrt(np.diag(covariance)), atol=1e-12)


@pytest.mark.parametrize("prior", LEARNED[:2])
@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ 0 + x + z"])
def test_prediction_works_when_every_slope_is_pruned(prior, formula):
    frame = pd.DataFrame(
        {"x": [1.0, 1, -1, -1] * 3, "z": [1.0, -1, 1, -1] * 3, "y": [3.0, 1, 1, 3] * 3}
    )
    fit = ba.fit(model(prior, formula), frame)
    assert fit.pruned == ("x", "z")
    expected = [0, np.sqrt(5)] if "0" in formula else [2, np.sqrt(1 + 1 / 12)]
    np.testing.assert_allclose(fit.predict(frame)[["mean", "sd"]], [expected] * 12, atol=1e-12)
    assert np.isfinite(fit.leave_one_out.log_density).all()


@pytest.mark.parametrize("prior", LEARNED[:2])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_maximum_evidence_has_no_absolute_threshold(prior, unit):
    frame = table()
    columns = ["x"] if prior == priors.ARD() else ["x", "z", "u", "v"]
    moved = frame.assign(y=frame.y / unit, **{name: frame[name] * unit for name in columns})
    before, after = ba.fit(model(prior), frame), ba.fit(model(prior), moved)
    np.testing.assert_allclose(after.predict(moved) * unit, before.predict(frame), atol=1e-7)
    assert after.evidence.value == pytest.approx(before.evidence.value + 50 * np.log(unit))


@pytest.mark.parametrize("prior", LEARNED)
@pytest.mark.parametrize("seed", range(5))
def test_more_columns_than_rows_never_give_a_tiny_noise(prior, seed):
    rng = np.random.default_rng(seed)
    predictors = rng.normal(size=(10, 30))
    data = predictors, 1 + 2 * predictors[:, 0] - predictors[:, 1] + rng.normal(size=10)
    try:
        outcome = ba.fit(model(prior, None), data).summary().loc["noise_sd", "upper"] > 0.5
    except ba.InputError as error:
        outcome = "can't derive the noise" in str(error) and prior in LEARNED[:2]
    assert outcome


@pytest.mark.parametrize("prior", LEARNED)
def test_a_perfect_fit_is_refused_and_a_nearly_perfect_one_has_a_small_noise(prior):
    frame = table()
    perfect = 1 + 2 * frame.x - frame.z
    with pytest.raises(ba.InputError, match="fitted perfectly"):
        ba.fit(model(prior), frame.assign(y=perfect))
    noise = np.random.default_rng(1).normal(size=50)
    fit = ba.fit(model(prior), frame.assign(y=perfect + 1e-9 * noise))
    assert fit.summary().loc["noise_sd", "mean"] == pytest.approx(1e-9 * noise.std(), rel=0.1)


@pytest.mark.parametrize("prior", LEARNED)
def test_duplicated_and_constant_columns_give_a_finite_fit_that_names_them(prior):
    frame = table().assign(u=lambda d: d.x, v=0.1)
    fit = ba.fit(model(prior), frame)
    assert np.isfinite(fit.summary()).all(axis=None)
    assert fit.verdict == "caution"
    assert "'x', 'u', 'v'" in fit.reasons[0]


@pytest.mark.parametrize("prior", LEARNED)
@pytest.mark.parametrize(
    "options", [{"weights": "w"}, {"noise_sd": 1.5}, {"formula": "y ~ 0 + x + z + u"}]
)
def test_the_kernel_equals_the_declaration(prior, options):
    problem = model(prior, **options).on(table(12))
    check_target(problem)
    if isinstance(prior, priors.Hierarchical):
        check_target(problem.without(np.arange(12) < 3))


@pytest.mark.parametrize("prior", LEARNED)
def test_an_audit_trusts_nuts_and_finds_the_bound_below_the_evidence(prior):
    audit = ba.audit(model(prior), table(200), seed=0)
    assert audit.reference.method == "exact"
    assert (audit.table.loc[["nuts", "vb", "fullrank_advi"], "verdict"] == "trust").all()
    assert audit.table.loc["advi", "verdict"] == "reject"
    assert abs(audit.table.loc["nuts", "evidence_error"]) < 0.05
    assert -0.3 < audit.table.loc["vb", "evidence_error"] < 1e-9


def test_the_hierarchical_posterior_is_that_of_a_plain_grid():
    frame = table(9)
    fit = ba.fit(model(priors.Hierarchical(2, 3), "y ~ x + z"), frame)
    columns, y = (
        (frame - frame.mean())[["x", "z"]].to_numpy(),
        (frame.y - frame.y.mean()).to_numpy(),
    )
    log_precision, log_sd = np.meshgrid(np.arange(-18, 4, 0.2), np.arange(-3, 4, 0.05))
    precision, sd = np.exp(log_precision.reshape(-1, 1, 1)), np.exp(log_sd.reshape(-1, 1, 1))
    covariance = (2.5 * frame.y.std()) ** 2 + columns @ columns.T / precision + sd**2 * np.eye(9)
    solved = np.linalg.solve(covariance, y)
    log_joint = -(solved @ y + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2
    log_joint += (stats.gamma.logpdf(precision, 2, scale=1 / 3) + np.log(precision * sd)).ravel()
    log_joint += stats.expon.logpdf(sd, scale=frame.y.std()).ravel()
    weights = special.softmax(log_joint)
    assert fit.evidence.value == pytest.approx(
        special.logsumexp(log_joint) + np.log(0.01), abs=1e-8
    )
    expected = [*(weights @ (solved @ columns / precision[:, 0])), weights @ sd.ravel()]
    np.testing.assert_allclose(fit.summary()["mean"][1:], expected, rtol=1e-8)
    assert fit.precision == pytest.approx(weights @ precision.ravel(), rel=1e-8)


@pytest.mark.parametrize(
    "prior", [None, priors.NormalInverseGamma(0, 4, 2, 3), priors.ZellnerG(), LEARNED[2]]
)
def test_the_elbo_rises_and_equals_its_monte_carlo_estimate(prior):
    fit = ba.fit(model(prior, weights="w"), table(15), method="vb")
    assert (np.diff(fit.solution.objective_path) > -1e-10).all()
    assert fit.log_evidence().is_bound
    problem, factors = fit.problem, fit.posterior
    draws = factors.sample(np.random.default_rng(0), 20_000)
    log_joint = problem.log_prior(draws) + problem.total_log_likelihood(draws)
    root = factors.coefficients.basis * np.sqrt(factors.variances)
    log_q = stats.multivariate_normal(factors.moments[0], root @ root.T).logpdf(
        draws["coefficients"]
    )
    power, log_sds = factors.noise_prior.declared_power, np.log(draws["noise_sd"])
    log_q += factors._noise.log_density(log_sds) - np.log(power) - power * log_sds
    if "precision" in draws:
        shape, rate = factors.precision
        log_q += stats.gamma.logpdf(draws["precision"], shape, scale=1 / rate)
    gaps = log_joint - log_q
    assert fit.evidence.value == pytest.approx(gaps.mean(), abs=4 * gaps.std() / np.sqrt(len(gaps)))


@pytest.mark.parametrize("seed", range(8))
def test_as_many_bumps_as_rows_still_find_the_noise_of_a_sinusoid(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=25)
    wave = {"x": x, "y": np.sin(2 * np.pi * x) + 0.3 * rng.normal(size=25)}
    fit = ba.fit(model(priors.EmpiricalBayes(), "y ~ gaussian(x, 24)"), wave)
    assert 0.1 < fit.noise_precision**-0.5 < 0.5


def test_the_effective_parameters_of_a_hierarchy_leave_out_the_intercept():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 3))
    model = ba.LinearRegression(prior=priors.Hierarchical(1, 1))
    fit = ba.fit(model, (x, x.sum(axis=1) + rng.normal(size=500)))
    assert fit.effective_parameters == pytest.approx(3, abs=0.05)


@pytest.mark.filterwarnings("ignore:Caution")
@pytest.mark.parametrize("prior", [priors.ARD(), priors.EmpiricalBayes()], ids=str)
def test_loo_learns_the_prior_without_the_row_that_it_scores(prior):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(25, 6))
    y, model = x[:, 0] + rng.normal(size=25), ba.LinearRegression(prior=prior)

    refits = [
        ba.fit(model, (x[~is_row], y[~is_row])).log_density((x[is_row], y[is_row])).iloc[0]
        for is_row in np.eye(25, dtype=bool)
    ]

    assert ba.fit(model, (x, y)).leave_one_out.log_density == pytest.approx(refits, abs=1e-5)


def test_columns_of_noise_do_not_win_a_comparison_by_ard():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 61))).add_prefix("x")
    models = {
        "noise": ba.LinearRegression("x0 ~ .", prior=priors.ARD()),
        "nothing": ba.LinearRegression("x0 ~ 1"),
    }

    assert ba.compare(models, frame).best == "nothing"
