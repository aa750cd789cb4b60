import arviz as az
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import bayesaudit as ba

VALUES = np.random.default_rng(0).normal(5, 1, 25)


def mean_fit(centre, sd, noise_sd=1.0):
    model = ba.GaussianMean(prior=ba.priors.Normal(centre, sd**2), noise_sd=noise_sd)
    return ba.fit(model, VALUES, seed=0)


@pytest.mark.parametrize(
    ("centre", "sd", "noise_sd", "diagnosis"),
    [(5, 10, 1, "fine"), (0, 0.3, 1, "prior-data conflict"), (5, 0.3, 50, "driven by the prior")],
)
def test_the_diagnosis_and_arvizs_numbers(centre, sd, noise_sd, diagnosis):
    fit = mean_fit(centre, sd, noise_sd)
    tree = fit.to_arviz()
    log_prior = xr.apply_ufunc(stats.norm(centre, sd).logpdf, tree["posterior"]["mean"])
    tree["log_prior"] = xr.Dataset({"mean": log_prior})

    row = ba.sensitivity(fit).table.loc["mean"]

    assert row["diagnosis"] == diagnosis
    expected = az.psense_summary(tree, round_to=6).loc["mean", ["prior", "likelihood"]].tolist()
    assert [row["prior"], row["likelihood"]] == pytest.approx(expected, rel=2e-3, abs=1e-5)


def test_the_evidence_at_each_width_is_that_of_a_refit():
    evidence = ba.sensitivity(mean_fit(3, 2)).evidence["log_evidence"]

    expected = [mean_fit(3, 2 * width).log_evidence().value for width in evidence.index]

    assert len(evidence) > 3
    assert evidence.tolist() == pytest.approx(expected, abs=1e-9)


@pytest.mark.filterwarnings("ignore:Caution")
def test_separable_classes_are_named_and_far_widths_are_refitted():
    x, y = np.array([-2.0, -1, 1, 2]), np.array([0, 0, 1, 1])
    model = ba.LogisticRegression("y ~ 0 + x", prior=ba.priors.Normal(0, 1))

    result = ba.sensitivity(ba.fit(model, {"x": x, "y": y}, seed=0))

    def likelihood(slope):
        return stats.logistic.cdf(slope * np.abs(x)).prod()

    expected = [np.log(stats.norm(0, width).expect(likelihood)) for width in (0.1, 1, 10)]
    assert result.evidence["log_evidence"][[0.1, 1, 10]].tolist() == pytest.approx(
        expected, abs=0.05
    )
    assert result.advice[0].startswith("The predictors separate the classes")


def test_an_improper_prior_has_a_table_but_no_evidence():
    result = ba.sensitivity(ba.fit(ba.GaussianMean(prior=ba.priors.Flat()), VALUES, seed=0))

    assert result.evidence.empty
    assert result.table.loc["mean", "diagnosis"] == "fine"


@pytest.mark.filterwarnings("ignore:Caution")
def test_a_point_estimate_is_refused():
    with pytest.raises(ba.InputError, match="point estimate.*method='exact'"):
        ba.sensitivity(ba.fit(ba.GaussianMean(), VALUES, method="map"))
