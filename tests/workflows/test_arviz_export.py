import pickle

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bayesaudit as ba
from bayesaudit.inference.methods import methods_for
from bayesaudit.workflows import arviz_export
from bayesaudit.workflows.fitting import problem_of
from bayesaudit.workflows.results import held_draws
from bayesaudit.workflows.sensitivity import _power_sensitivity
from tests.contract.catalogue import CASES

INDEXES = [
    pd.date_range("2024-10-27", periods=6, freq="h", tz="Europe/Paris"),
    pd.period_range("2024-01", periods=6, freq="M"),
    pd.interval_range(0, 6),
    pd.CategoricalIndex(list("abcdef")),
    pd.CategoricalIndex(pd.interval_range(0.0, 3.0, 6)),
    pd.Index([1, "1", 2.5, None, (1, 2), pd.Timestamp(0).date()], dtype=object),
    pd.Index([1, 2, 3, 4, 5, None], dtype="Int64"),
    pd.Index([*"abcde", None]),
    pd.Index([2**70 + at for at in range(6)]),
    pd.timedelta_range(0, periods=6),
    pd.MultiIndex.from_product([["a", "b"], range(3)]),
]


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
    monkeypatch.setattr(arviz_export, "MAX_CELLS", 1000)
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


@pytest.mark.filterwarnings("ignore::bayesaudit.InferenceWarning")
@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_arviz_finds_the_sensitivity_to_the_prior_that_we_do(name):
    model, data = CASES[name]()
    problem = problem_of(model, data)
    if methods_for(problem).posterior_method is None:
        assert "log_prior" not in ba.fit(model, data).to_arviz().children
        return
    fit = ba.fit(model, data, method=methods_for(problem).posterior_method, seed=0)
    draws, _ = held_draws(fit)
    if not np.ptp(log_prior := problem.log_top_prior(draws)):
        return  # A flat prior has no power to scale.

    # Only the top of a hierarchy is scaled, and Bambi's offsets lie below their sd.
    top = [term for term in problem.prior_terms if not term.endswith("_offset")]
    theirs = az.psense(fit.to_arviz(), group_var_names=top, alphas=(0.99, 1 / 0.99))

    ours = _power_sensitivity(problem.layout.flatten(draws), log_prior)
    exported = problem.layout.without(
        [each.name for each in problem.layout.variables if each.is_hidden]
    )
    found = exported.flatten({name: theirs[name].to_numpy()[None] for name in theirs.data_vars})
    varies = np.ptp(problem.layout.flatten(draws), axis=0) > 1e-12
    np.testing.assert_allclose(found[0, varies], ours[varies], rtol=0.05, atol=1e-3)


def test_a_pymc_models_prior_is_given_by_variable_and_its_coordinates_are_stored(tmp_path):
    import pymc as pm

    with pm.Model(coords={"day": INDEXES[0], "span": INDEXES[1]}) as model:
        means = pm.Normal("means", pm.Normal("centre", 0, 2), 1, dims="day")
        pm.Normal("y", means, 1, observed=np.arange(6), dims="span")
    ba.fit(model, seed=0).to_arviz().to_netcdf(tmp_path / "tree.nc")

    with xr.open_datatree(tmp_path / "tree.nc") as tree:
        centre, means = (tree.posterior[name].to_numpy() for name in ("centre", "means"))
        np.testing.assert_allclose(tree.log_prior["centre"], stats.norm.logpdf(centre, 0, 2))
        expected = stats.norm.logpdf(means, centre[..., None]).sum(axis=-1)
        np.testing.assert_allclose(tree.log_prior["means"], expected)
        assert az.psense(tree, group_var_names="centre")["centre"] > 0


@pytest.mark.parametrize("index", INDEXES)
def test_any_index_can_be_stored(index, tmp_path):
    values = pd.DataFrame({"y": [0.1, 0.5, -1, 2, 0.3, 1]}, index)
    fit = ba.fit(ba.GaussianMean("y"), values)

    fit.to_arviz().to_netcdf(tmp_path / "tree.nc")
    loaded = ba.load(fit.save(tmp_path / "fit.nc", rows=True))

    with xr.open_datatree(tmp_path / "tree.nc") as tree:
        assert tree.observed_data["y"].to_numpy().tolist() == values.y.tolist()
        assert tree.observed_data.indexes["row"].is_unique
    assert loaded.loo().elpd == pytest.approx(fit.loo().elpd)
