"""Means and effects of logistic regressions, against statsmodels and brute force."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit, logit

import bayesaudit as ba
from bayesaudit.workflows.answers import row_average


def described(draws):
    return np.column_stack(
        [draws.mean(axis=-1), draws.std(axis=-1, ddof=1), *np.quantile(draws, [0.025, 0.975], -1)]
    )


@pytest.fixture(scope="module")
def small(survey):
    data = survey(300)
    fit = ba.fit(ba.LogisticRegression("won ~ h + x + z"), data, seed=0)
    return data, fit, fit.posterior.draws["coefficients"].T


def test_each_answer_is_its_definition_on_the_draws(small):
    data, fit, beta = small
    columns = np.column_stack([np.ones(len(data)), data.h == "v", data.x, data.z])
    own = expit(columns @ beta)
    u, v = (expit(columns * [1, 0, 1, 1] @ beta + on * beta[1]).mean(axis=0) for on in (0, 1))

    assert_allclose(fit.predict(data, kind="mean"), described(own))
    assert_allclose(fit.marginal_means("h"), described(np.array([u, v])))
    for found, draws, none in [
        (fit.effects("h"), v - u, 0),
        (fit.effects("h", scale="ratio"), v / u, 1),
        (fit.effects("h", scale="odds_ratio"), np.exp(logit(v) - logit(u)), 1),
        (fit.effects("h", scale="odds_ratio", conditional=True), np.exp(beta[1]), 1),
        (fit.effects("x"), (own * (1 - own)).mean(axis=0) * beta[2], 0),
        (fit.effects("x", scale="ratio"), np.exp((1 - own).mean(axis=0) * beta[2]), 1),
        (fit.effects("x", scale="odds_ratio"), np.exp(beta[2]), 1),
    ]:
        median = [np.median(draws)] if none == 1 else []
        assert_allclose(found.iloc[0], [*described(draws)[0], np.mean(draws > none), *median])


@pytest.fixture(scope="module")
def large(survey):
    data = survey(8000)
    model = ba.LogisticRegression("won ~ h + x + z", prior=ba.priors.Flat())
    return ba.fit(model, data, method="laplace", seed=0), data


def test_marginal_effects_and_odds_ratios_agree_with_statsmodels(large):
    fit, data = large
    peer = smf.logit("won ~ h + x + z", data).fit(disp=False)
    margins, found = peer.get_margeff(dummy=True), fit.effects()
    # Four Monte Carlo errors of 4,000 draws, and the posterior's skew, of order 1/√n.
    assert_allclose((found["mean"] - margins.margeff) / margins.margeff_se, 0, atol=0.08)
    assert_allclose(found["sd"], margins.margeff_se, rtol=0.05)
    odds = np.log(fit.effects(scale="odds_ratio", conditional=True)[["lower", "upper"]])
    assert_allclose((odds.to_numpy() - peer.conf_int()[1:]).T / peer.bse[1:], 0, atol=0.2)


def test_the_sample_of_rows_gives_what_every_row_would(large, monkeypatch):
    sampled = large[0].effects(["h", "x"])
    assert sampled.equals(large[0].effects(["h", "x"]))
    monkeypatch.setattr(row_average, "MAX_SUMMED_ROWS", 10**9)
    exact = large[0].effects(["h", "x"])
    assert_allclose((sampled - exact).iloc[:, :4].div(exact["sd"], axis=0), 0, atol=0.02)


def test_the_samples_error_cancels_between_values_that_are_close(large):
    step = large[0].effects("x", at={"x": [2, 2 + 1e-5]}).iloc[0, :4] / 1e-5
    slope = large[0].effects("x", at={"x": 2}).iloc[0, :4]
    assert_allclose(step, slope, atol=0.02 * slope["sd"])


def test_rows_that_are_few_and_far_from_linear_are_not_missed():
    rng = np.random.default_rng(0)
    rows = np.column_stack([np.ones(6000), rng.normal(size=6000), np.arange(6000) % 1000 == 7])
    beta = rng.normal([[-6], [0.2], [4]], [[0.02], [0.02], [3]], (3, 500))
    inputs, sample = [row_average.Linear([(rows, beta)])], row_average.RowSample()
    found = row_average.row_total(expit, inputs, np.ones(6000), sample)
    exact = expit(rows @ beta).sum(axis=0)
    assert np.sqrt(np.mean((found - exact) ** 2)) < 4 * row_average.MAX_ERROR * exact.std()


def test_several_classes_agree_with_statsmodels(survey):
    data = survey(3000).assign(code=lambda rows: rows.kind.astype("category").cat.codes)
    model = ba.LogisticRegression("kind ~ x + z", prior=ba.priors.Flat())
    fit = ba.fit(model, data, method="laplace", seed=0)
    margins, found = (
        smf.mnlogit("code ~ x + z", data).fit(disp=False).get_margeff(),
        fit.effects("x"),
    )

    assert found.index.tolist() == [("x", "p"), ("x", "q"), ("x", "r")]
    assert_allclose((found["mean"] - margins.margeff[0]) / margins.margeff_se[0], 0, atol=0.15)
    assert_allclose(found["sd"], margins.margeff_se[0], rtol=0.05)
    few = data[:20]
    assert_allclose(fit.predict(few, kind="mean")["mean"], fit.predict_proba(few))
    for scale in ("ratio", "odds_ratio"):
        step = fit.effects("x", None, scale, few, at={"x": [2, 2 + 1e-5]}, conditional=True)
        slope = fit.effects("x", None, scale, few, at={"x": 2})
        assert_allclose(np.log(step["upper"]) / 1e-5, np.log(slope["upper"]), rtol=1e-3)
