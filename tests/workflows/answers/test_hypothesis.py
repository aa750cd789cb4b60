"""Hypotheses about parameters."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import bayesaudit as ba


@pytest.fixture(scope="module")
def fit(survey):
    return ba.fit(ba.LinearRegression("y ~ g + x + log(x) + z", prior=ba.priors.Flat()), survey())


@pytest.fixture(scope="module")
def peer(survey):
    return smf.ols("y ~ g + x + np.log(x) + z", survey()).fit()


@pytest.mark.parametrize(
    "text",
    [
        "g[T.b] - 2 * g[T.c] + log(x) / 4 > 1",
        "`g[T.b]` + 0.25*`log(x)` >= 1e0 + `g[T.c]` * 2",
        "-(g[T.b] - 1) - log(x)/4 < -2 * g[T.c]",
    ],
)
def test_a_linear_hypothesis_is_the_t_test(fit, peer, text):
    found, test = fit.hypothesis(text), peer.t_test(([[0, 1, -2, 0, 0.25, 0]], [1]))
    sign = -1 if "<" in text else 1
    assert found.mean == pytest.approx(sign * (test.effect.item() - 1))
    assert_allclose([found.lower, found.upper], np.sort(sign * (test.conf_int()[0] - 1)))
    assert found.probability == pytest.approx(stats.t.cdf(test.tvalue.item(), peer.df_resid))


def test_any_one_parameter_of_a_closed_form_is_exact(fit, peer):
    expected = stats.chi2.sf(peer.ssr / 1.1**2, peer.df_resid)
    assert fit.hypothesis("noise_sd < 1.1").probability == pytest.approx(expected, abs=1e-7)
    coin = ba.fit(ba.Proportion("a", prior=ba.priors.Beta(1, 1)), pd.DataFrame({"a": [1, 1, 1, 0]}))
    assert coin.hypothesis("p > 0.5").probability == pytest.approx(stats.beta.sf(0.5, 4, 2))


def test_a_non_linear_hypothesis_comes_from_the_same_draws_each_time(fit):
    found, linear = fit.hypothesis("exp(z) < 0.5"), fit.hypothesis("z < log(0.5)")
    assert found.probability == pytest.approx(linear.probability, abs=4 * 0.5 / np.sqrt(1e5))
    assert repr(found) == repr(fit.hypothesis("exp(z) < 0.5"))


def test_a_ratio_whose_denominator_may_be_zero_has_no_mean(fit):
    with pytest.warns(ba.InferenceWarning, match="no mean or sd"):
        found = fit.hypothesis("z / log(x) > 0")
    assert np.isnan(found.mean)
    assert found.lower < 0 < found.upper


@pytest.mark.parametrize("noise", ["full", "diagonal", "isotropic"])
def test_a_hypothesis_may_span_outputs(survey, noise):
    fit = ba.fit(ba.LinearRegression("y + y2 ~ x + z", noise=noise), survey(40))
    draws = fit.sample(40_000, seed=0)
    for other in ("y2:x", "y2:z"):
        found, expected = fit.hypothesis(f"y:x > {other}"), draws["y:x"] - draws[other]
        assert found.mean == pytest.approx(expected.mean(), abs=0.025 * found.sd)
        assert found.sd == pytest.approx(expected.std(), rel=0.02)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x", "not one comparison"),
        ("0 < x < 1", "not one comparison"),
        ("x != 0", "not one comparison"),
        ("X > 0", "Did you mean 'x'"),
        ("g[T.d] > 0", r"no row 'g\[T.d\]'"),
        ("p1 > 0", "no row 'p1'"),
        ("x > ", "can't be read"),
        ("1 > 0", "can't be read"),
        ("print(x) > 0", "can't be read"),
        ("scale(x) > 0", "can't be read"),
        ("x ^ 2 > 0", "not a power"),
        ("sqrt(z) > 0", "not a finite number"),
        (3, "is text"),
    ],
)
def test_a_statement_that_cannot_be_judged_is_refused(fit, text, message):
    with pytest.raises(ba.InputError, match=message):
        fit.hypothesis(text)


def test_an_equality_has_the_ratio_of_the_two_evidences(survey, fit):
    data, prior = survey(30), ba.priors.Normal(0.0, 4.0)
    whole, null = (
        ba.fit(ba.LinearRegression(formula, prior=prior, noise_sd=1.0), data)
        for formula in ("y2 ~ x + z", "I(y2 - z / 2) ~ x")
    )
    found = whole.hypothesis("2 * z = 1")
    expected = np.exp(whole.log_evidence().value - null.log_evidence().value)
    assert found.bayes_factor == pytest.approx(expected)
    assert found.probability == pytest.approx(1 / (1 + expected))
    for own, text, message in [
        (fit, "z = 0", "improper"),
        (whole, "z > 0", "against an equality"),
        (whole, "exp(z) = 1", "linear in the parameters"),
    ]:
        with pytest.raises(ba.InputError, match=message):
            _ = own.hypothesis(text).bayes_factor
