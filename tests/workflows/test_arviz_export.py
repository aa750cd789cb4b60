import numpy as np
import pytest
from scipy import stats

import bayesaudit as ba
from bayesaudit.workflows import arviz_export


@pytest.fixture(scope="module")
def fit():
    rng = np.random.default_rng(0)
    return ba.fit(ba.GaussianMean(), rng.standard_normal(300), seed=0)


def test_groups_made_in_blocks_belong_to_their_own_draws(fit):
    tree = fit.to_arviz()
    mean, sd = (tree.posterior[name].to_numpy()[..., None] for name in ("mean", "noise_sd"))
    observed, scores, replicates = (
        next(iter(tree[group].values())).to_numpy()
        for group in ("observed_data", "log_likelihood", "posterior_predictive")
    )
    np.testing.assert_allclose(scores, stats.norm.logpdf(observed, mean, sd))
    errors = ((replicates - mean) / sd).mean(axis=-1) * np.sqrt(300)
    assert errors.std() == pytest.approx(1, abs=0.05)


def test_costly_groups_are_made_only_on_request(fit, monkeypatch):
    monkeypatch.setattr(arviz_export, "MOST_PRODUCTS", 1000)
    assert not {"log_likelihood", "posterior_predictive"} & set(fit.to_arviz().children)
    assert "log_likelihood" in fit.to_arviz(log_likelihood=True).children


def test_exact_scores_do_not_print_as_sampled():
    rng = np.random.default_rng(0)
    loo = ba.fit(ba.LinearRegression(), (rng.normal(size=(30, 2)), rng.normal(size=30))).loo()

    assert f"{loo.elpd:.2f}" in str(loo)
    assert "Computed exactly" in repr(loo)
    assert "samples" not in str(loo)
    assert "Pareto" not in str(loo)
