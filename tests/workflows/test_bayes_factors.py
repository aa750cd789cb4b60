"""A point null's Bayes factor is the ratio of two evidences."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesaudit as ba
from bayesaudit.models import priors
from bayesaudit.workflows.bayes_factors import savage_dickey
from bayesaudit.workflows.comparison.odds import leading_odds

pytestmark = pytest.mark.filterwarnings("ignore::bayesaudit.InferenceWarning")


def table(rows=60, slope=0.4):
    rng = np.random.default_rng(0)
    x, z, noise, other = rng.normal(size=(4, rows))
    y = 1 + slope * x - z + noise
    return pd.DataFrame({"x": x + 5, "z": z + 0.5 * x, "y": y, "y2": other + y / 2, "up": y > 1})


def against(fit, value=0.0, **weights):
    return savage_dickey(fit, [weights.get(row, 0.0) for row in fit.summary().index], value)


def log_ratio(model, null, data, **options):
    whole, part = (ba.fit(each, data, seed=1, **options) for each in (model, null))
    return whole, whole.log_evidence().value - part.log_evidence().value


@pytest.mark.parametrize("slope", [0.4, 30.0])
@pytest.mark.parametrize(
    ("formula", "null", "options"),
    [
        ("y ~ x", "y ~ 1", {}),
        ("y ~ x + z", "y ~ z", {}),
        ("y ~ x + z", "y ~ z", {"noise_sd": 1.0}),
        ("y ~ x + z", "y ~ z", {"prior": priors.ZellnerG()}),
        ("y ~ x + z", "y ~ z", {"prior": priors.NormalInverseGamma(0.3, 4, 2, 2)}),
        ("y ~ x + z", "y ~ z", {"prior": priors.Normal(0, sd=3, noise=priors.HalfCauchy(1))}),
        ("y ~ x + z", "y ~ z", {"prior": priors.Hierarchical(2, 2)}),
    ],
)
def test_an_exact_fit_gives_the_ratio_of_evidences(formula, null, options, slope):
    models = (ba.LinearRegression(each, **options) for each in (formula, null))
    fit, expected = log_ratio(*models, table(slope=slope))

    found = against(fit, x=1)

    assert (found.log_value, found.se) == pytest.approx((expected, 0), abs=1e-6)


def test_a_full_noise_covariance_agrees_with_an_average_over_its_draws():
    prior = priors.NormalInverseWishart(1.0, 0.5, 5, [[2, 0.5], [0.5, 1]])
    fit = ba.fit(ba.GaussianMean(["y", "y2"], prior=prior), data := table())
    covariances = fit.posterior.sample(np.random.default_rng(0), 40_000)["noise_covariance"]
    variances = covariances @ [1, -1] @ [1, -1]
    mean = (data.y - data.y2).sum() / 60.5
    ratios = stats.norm.pdf(0.3, mean, (variances / 60.5) ** 0.5)
    ratios /= stats.norm.pdf(0.3, 0, (variances / 0.5) ** 0.5)

    found = against(fit, 0.3, **{"mean[y]": 1, "mean[y2]": -1})

    assert 1 / found.value == pytest.approx(ratios.mean(), abs=4 * ratios.std() / 200)


def test_a_proportion_gives_the_binomial_test():
    fit = ba.fit(ba.Proportion(), [1] * 9 + [0] * 3)

    assert against(fit, 0.5, p=1).value == pytest.approx(1 / 13 / stats.binom.pmf(9, 12, 0.5))


@pytest.mark.parametrize("slope", [0.0, 3.0])
def test_a_sampled_fit_is_accurate_far_into_the_tail(slope):
    models = (ba.LogisticRegression(each) for each in ("up ~ x + z", "up ~ z"))
    fit, expected = log_ratio(*models, table(300, slope))

    found = against(fit, x=1)

    assert found.se < 0.02
    assert found.log_value == pytest.approx(expected, abs=4 * np.hypot(found.se, 0.005))
    assert slope == 0 or expected > 50


def test_a_pymc_model_agrees_with_the_closed_form():
    import pymc as pm

    data = table()
    with pm.Model() as model:
        mean, sd = pm.Normal("mean", 0, 3), pm.HalfNormal("noise_sd", 2)
        pm.Deterministic("twice", 2 * mean)
        pm.Normal("y", mean, sd, observed=data.y)
    fit, noise = ba.fit(model, seed=1), priors.HalfNormal(2)
    own = ba.fit(ba.GaussianMean("y", prior=priors.Normal(0, 9, noise)), data)
    known = ba.fit(ba.GaussianMean("y", prior=priors.Normal(0, 9), noise_sd=2.0), data)
    at_zero = against(own, mean=1).log_value

    for found, expected in [
        (against(fit, mean=1), at_zero),
        (against(fit, twice=1), at_zero),
        (against(fit, 2.0, noise_sd=1), own.log_evidence().value - known.log_evidence().value),
    ]:
        assert found.log_value == pytest.approx(expected, abs=4 * found.se + 1e-6)
    assert fit.prior.loc["mean"].tolist() == ["Normal(loc=0, scale=3)", 0, 3]


@pytest.mark.parametrize(
    ("prior", "row", "cause"),
    [(priors.Flat(), "x", "improper"), (priors.ZellnerG(), "Intercept", "flat")],
)
def test_an_improper_prior_is_refused(prior, row, cause):
    fit = ba.fit(ba.LinearRegression("y ~ x", prior=prior), table())

    with pytest.raises(ba.InputError, match=cause):
        against(fit, **{row: 1})


def compared(slope, kind=ba.LinearRegression, response="y", sd=None):
    noise = priors.HalfNormal(2) if kind is ba.LinearRegression else None
    prior = sd and priors.Normal(0, sd=sd, noise=noise)
    models = {x: kind(f"{response} ~ {x}", prior=prior) for x in ("x + z", "z")}
    return ba.compare(models, table(slope=slope), seed=1)


@pytest.mark.parametrize(
    ("kind", "response", "error"),
    [(ba.LinearRegression, "y", 1e-8), (ba.LogisticRegression, "up", 0.15)],
)
def test_a_comparison_gives_the_bayes_factors_of_narrower_and_wider_priors(kind, response, error):
    each = [compared(0.4, kind, response, sd) for sd in (3, 6, 12)]
    odds = leading_odds(each[1])
    expected = [np.log(one.bayes_factor(*odds.names)) for one in each]

    assert odds.table()["log Bayes factor"].tolist() == pytest.approx(expected, abs=error)
    assert each[1].bayes_factor("z", "x + z") * each[1].bayes_factor("x + z", "z") == pytest.approx(
        1
    )


def test_the_headline_says_when_the_range_crosses_one():
    unsure, sure = compared(-0.15), compared(3.0)
    warning = "favours depends on the priors"

    assert "depends on the priors' width" in repr(unsure).splitlines()[0]
    assert "half to twice as wide, which crosses 1" in repr(unsure)
    assert warning in unsure._repr_html_()
    assert "depends on the priors" not in repr(sure)
    assert f"Bayes factor: {sure.bayes_factor('x + z', 'z'):.3g} for 'x + z'" in repr(sure)


def test_a_bayes_factor_needs_two_known_models_with_evidences():
    models = {"flat": ba.LinearRegression("y ~ x", prior=priors.Flat()), 2: ba.GaussianMean("y")}
    comparison = ba.compare(models, table())

    assert "Bayes factor:" not in repr(comparison)
    for name, cause in (("flat", "improper"), ("other", "no model 'other'")):
        with pytest.raises(ba.InputError, match=cause):
            comparison.bayes_factor(name, 2)


def test_a_pymc_prior_that_scales_with_the_noise_gives_the_standardised_effect():
    import pymc as pm

    values = table(6).y.to_numpy()
    with pm.Model() as model:
        sd = pm.InverseGamma("variance", 2, 1) ** 0.5
        pm.Normal("y", pm.Normal("mean", 0, 2 * sd), sd, observed=values)
    conjugate = ba.GaussianMean(prior=priors.NormalInverseGamma(0, 4, 2, 1))
    null = stats.multivariate_t(np.zeros(6), np.eye(6) / 2, df=4).logpdf(values)

    found = against(ba.fit(model, seed=1), mean=1)

    expected = ba.fit(conjugate, values).log_evidence().value - null
    assert found.se < 0.02
    assert found.log_value == pytest.approx(expected, abs=4 * found.se)


@pytest.mark.parametrize(("slope", "is_exact"), [(0.0, True), (5.0, False)])
def test_a_multilevel_fit_is_exact_as_far_as_its_grid_reaches(slope, is_exact):
    data = table(slope=slope).assign(g=np.arange(60) % 6)
    models = (ba.GLM(f"y ~ {terms} + (1 | g)") for terms in ("x + z", "z"))
    fit, expected = log_ratio(*models, data)

    found = against(fit, x=1)

    assert (found.se == 0) == is_exact
    assert found.log_value == pytest.approx(expected, abs=4 * found.se + 1e-4)


def test_no_autocorrelation_is_a_point_null():
    prior = priors.Normal(0, sd=3, noise=priors.HalfNormal(2))
    whole, null = ba.GLM("y ~ z + ar1(t)", prior=prior), ba.GLM("y ~ z", prior=prior)
    fit, expected = log_ratio(whole, null, table().assign(t=range(60)))
    assert np.log(fit.hypothesis("2 * ar1 = 0").bayes_factor) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("prior", [priors.EmpiricalBayes(), priors.ARD()])
def test_a_prior_that_was_fitted_to_the_data_gives_no_bayes_factor(prior):
    with pytest.raises(ba.InputError, match="to suit these data"):
        against(ba.fit(ba.LinearRegression("y ~ x + z", prior=prior), table()), x=1)
