import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesaudit as ba
from bayesaudit.inference.methods import methods_for
from tests.models.mixture.samples import COVARIANCES, quiet_fit, two_clusters

DATA = two_clusters()


@pytest.mark.parametrize(
    ("covariance", "spreads"),
    [
        ("full", "sd[0, a];sd[0, b];sd[1, a];sd[1, b];correlation[0, a, b];correlation[1, a, b]"),
        ("diagonal", "sd[0, a];sd[0, b];sd[1, a];sd[1, b]"),
        ("spherical", "sd[0];sd[1]"),
        ("tied", "sd[a];sd[b];correlation[a, b]"),
    ],
)
def test_the_parameters_of_each_covariance_type(covariance, spreads):
    fit = ba.fit(ba.GaussianMixture(2, covariance=covariance), DATA, seed=1)

    means = ["mean[0, a]", "mean[0, b]", "mean[1, a]", "mean[1, b]"]
    assert list(fit.summary().index) == ["weight[0]", "weight[1]", *means, *spreads.split(";")]
    assert (fit.method, fit.verdict) == ("gibbs", "trust")
    assert fit.means.ravel() == pytest.approx(fit.summary().loc[means, "mean"].to_numpy())
    assert fit.covariances == pytest.approx(np.array([np.eye(2)] * 2), abs=0.3)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_a_point_estimate_predicts_by_bayes_rule_and_keeps_the_rows(covariance):
    fit = quiet_fit(ba.GaussianMixture(2, covariance=covariance), DATA, method="em")
    new = pd.DataFrame({"b": [0.5, 1, 0], "a": [2.9, np.nan, 8]}, index=list("xyz"))

    parts = zip(fit.weights, fit.means, fit.covariances, strict=True)
    joint = np.array([w * stats.multivariate_normal(m, c).pdf([2.9, 0.5]) for w, m, c in parts])

    assert list(fit.predict_proba(new).loc["x"]) == pytest.approx(joint / joint.sum())
    assert fit.log_density(new)["x"] == pytest.approx(np.log(joint.sum()))
    assert list(fit.predict(new).isna()) == [False, True, False]
    assert fit.predict(new)["z"] == 1


@pytest.mark.parametrize("method", ["gibbs", "vb", "laplace"])
def test_the_density_integrates_to_one(method):
    fit = quiet_fit(ba.GaussianMixture(2), 100 * DATA["a"].to_numpy(), method=method)
    grid = np.linspace(-1000, 1600, 500)

    assert np.trapezoid(np.exp(fit.log_density(grid)), grid) == pytest.approx(1, abs=1e-6)


def test_a_fit_simulates_its_data_and_a_model_its_prior():
    model = ba.GaussianMixture(2, ["a", "b"])
    data = (two_clusters(2000) @ [[1, 0.5], [0, 1]]).set_axis(["a", "b"], axis=1).assign(note="x")

    again = quiet_fit(model, data, method="vb").simulate(data, seed=0)

    assert stats.ks_2samp(again["a"], data["a"]).pvalue > 1e-3
    assert stats.ks_2samp(again["b"] - again["a"] / 2, data["b"] - data["a"] / 2).pvalue > 1e-3
    assert model.simulate(data, seed=0).equals(model.simulate(data, seed=0))
    assert stats.ks_2samp(model.simulate(data, seed=0)["a"], data["a"]).pvalue < 1e-3


def test_an_update_equals_one_fit_of_all_rows():
    data, model = two_clusters(12), ba.GaussianMixture(2)

    updated = ba.fit(model, data[:7], seed=1).update(data[7:])

    assert updated.log_evidence().value == pytest.approx(ba.fit(model, data).log_evidence().value)


def test_auto_turns_to_vb_for_many_rows():
    assert methods_for(ba.GaussianMixture(2).on(two_clusters(10_000))).default_method == "gibbs"
    assert methods_for(ba.GaussianMixture(8).on(two_clusters(200_000))).default_method == "vb"


def test_em_and_vb_load_neither_pymc_nor_numba():
    script = (
        "import sys, numpy as np, bayesaudit as ba;"
        "x = np.random.default_rng(0).normal(size=200) + 9 * (np.arange(200) % 2);"
        "ba.fit(ba.GaussianMixture(2), x, method='vb').summary();"
        "assert not {'pymc', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"components": 0}, "components must be a whole number"),
        ({"components": 2.5}, "components must be a whole number"),
        ({"covariance": "diag"}, "Did you mean 'diagonal'"),
        ({"concentration": 0}, "concentration must be"),
        ({"columns": []}, "columns must be"),
        ({"columns": ["a", "a"]}, "'a' twice"),
        ({"columns": ["a", "z"]}, "'z'"),
        ({"prior": ba.priors.Flat()}, "prior must be None"),
        ({"prior": ba.priors.Normal(0, 1)}, "noise="),
        ({"prior": ba.priors.NormalInverseWishart([0, 0, 0], 1, 5, 1)}, "has size 3"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ba.InputError, match=message):
        ba.fit(ba.GaussianMixture(**{"components": 2, **settings}), DATA)


@pytest.mark.parametrize(
    ("method", "option"),
    [("em", {"tol": -1}), ("vb", {"restarts": 0}), ("gibbs", {"thin": 0}), ("ml", {"max_iter": 0})],
)
def test_bad_options_are_named(method, option):
    with pytest.raises(ba.InputError, match=next(iter(option))):
        ba.fit(ba.GaussianMixture(2), DATA, method=method, **option)


def test_a_mixture_too_wide_is_refused_before_any_work():
    with pytest.raises(ba.InputError, match="covariance='diagonal'"):
        ba.fit(ba.GaussianMixture(2), np.zeros((3, 2000)))
