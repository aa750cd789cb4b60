"""`fit.prior` of a `pm.Model`, which never stands in the way of saving."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesaudit as ba
from bayesaudit.models.pymc import prior_marginals

pytestmark = pytest.mark.filterwarnings("ignore::bayesaudit.InferenceWarning")


@pytest.fixture(scope="module")
def fit():
    with pm.Model() as model:
        size = pm.HalfCauchy("size", 1)
        pm.Binomial("y", 9, pm.Beta("share", 1 + size, 1 + size), observed=[3, 5])
    return ba.fit(model, method="laplace", seed=0)


def test_a_bounded_variable_has_an_sd_under_any_parent(fit, tmp_path):
    sizes = 1 + np.abs(np.random.default_rng(0).standard_cauchy(100_000))
    sd = np.sqrt(np.mean(1 / (8 * sizes + 4)))
    assert fit.prior.loc["share", "sd"] == pytest.approx(sd, rel=0.03)
    pd.testing.assert_frame_equal(ba.load(fit.save(tmp_path / "fit.nc")).prior, fit.prior)


def test_a_prior_that_is_slow_to_draw_is_saved_in_words(fit, tmp_path, monkeypatch):
    monkeypatch.setattr(prior_marginals, "_MAX_QUICK_SECONDS", -1.0)
    row = ba.load(fit.save(tmp_path / "fit.nc")).prior.loc["share"]
    assert row["distribution"] == "Beta, given size"
    assert np.isnan(row["sd"])


def test_a_prior_that_fails_is_left_out_of_the_file(fit, tmp_path, monkeypatch):
    monkeypatch.setattr(prior_marginals, "_declared", lambda *_: 1 / 0)
    loaded = ba.load(fit.save(tmp_path / "fit.nc"))
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    with pytest.raises(ba.InputError, match="model=model"):
        _ = loaded.prior
