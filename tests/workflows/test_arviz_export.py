import pickle

import arviz as az
import numpy as np
import pytest
import xarray as xr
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
    monkeypatch.setattr(arviz_export, "MOST_CELLS", 1000)
    assert not {"log_likelihood", "posterior_predictive"} & set(fit.to_arviz().children)
    assert "log_likelihood" in fit.to_arviz(log_likelihood=True).children


def test_exact_scores_do_not_print_as_sampled():
    rng = np.random.default_rng(0)
    loo = ba.fit(ba.LinearRegression(), (rng.normal(size=(30, 2)), rng.normal(size=30))).loo()

    assert f"{loo.elpd:.2f}" in str(loo)
    assert "Computed in closed form" in repr(loo)
    assert "samples" not in str(loo)
    assert "Pareto" not in str(loo)


def test_groups_that_wait_to_be_read_behave_as_those_made_at_once(fit, tmp_path):
    whole = fit.to_arviz(log_likelihood=True, predictive=True)
    some = {"draw": [7, 3], "row": slice(None, None, -2)}
    edited, tree = fit.to_arviz(), fit.to_arviz()
    edited.posterior["mean"].values[:] = 0
    edited.log_likelihood[next(iter(edited.log_likelihood))][0] = 0
    fit.to_arviz().to_netcdf(tmp_path / "tree.nc")

    assert tree.log_likelihood.isel(some).identical(whole.log_likelihood.isel(some))
    assert edited.posterior_predictive.identical(whole.posterior_predictive)
    assert edited.log_likelihood.isel(chain=1).identical(whole.log_likelihood.isel(chain=1))
    assert pickle.loads(pickle.dumps(fit.to_arviz())).identical(whole)
    assert fit.to_arviz().copy(deep=True).identical(whole)
    with xr.open_datatree(tmp_path / "tree.nc") as read:
        assert read.log_likelihood.equals(whole.log_likelihood)


def test_a_group_is_computed_once_and_only_when_read(fit, monkeypatch):
    made, make = [], arviz_export._made
    monkeypatch.setattr(arviz_export, "_made", lambda *given: made.append(given[1]) or make(*given))

    tree = fit.to_arviz()
    repr(tree)
    assert made == []
    assert az.loo(tree).elpd == pytest.approx(fit.loo().elpd, abs=0.2)
    tree.log_likelihood.isel(chain=0).load()
    assert made == ["log_likelihood"]


@pytest.mark.parametrize("is_pickled", [False, True])
def test_editing_a_deep_copy_leaves_the_tree_as_it_was(fit, is_pickled):
    tree = pickle.loads(pickle.dumps(fit.to_arviz())) if is_pickled else fit.to_arviz()

    for values in tree.copy(deep=True).log_likelihood.data_vars.values():
        values.to_numpy()[:] = 0

    assert tree.identical(fit.to_arviz())
