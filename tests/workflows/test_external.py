"""Draws that were made elsewhere, and PyMC's own fitters by name."""

import dataclasses
import sys

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import bayesaudit as ba
from bayesaudit.inference.external.fitters import on_its_rows
from bayesaudit.workflows.fitting import problem_of
from benchmarks.accuracy import raw_diabetes

pytestmark = pytest.mark.filterwarnings("ignore::bayesaudit.errors.InferenceWarning")

rng = np.random.default_rng(0)
X = rng.normal(2, 1, (30, 3))
Y = rng.normal(X @ [[1.0, -1], [2, 0], [0, 3]])
COVARIANCE = np.linalg.inv(X.T @ X + np.eye(3) / 25)
COORDS = {"column": ["b", "c", "a"], "output": [1, 0]}
EVIDENCE = stats.multivariate_normal(cov=25 * X @ X.T + np.eye(30)).logpdf(Y.T).sum()


@pytest.fixture(scope="module")
def model():
    with pm.Model(coords=COORDS) as model:
        slopes = pm.Normal("slopes", 0, 5, dims=("column", "output"))
        pm.Deterministic("total", slopes.sum())
        pm.Normal("y", X @ slopes, 1, observed=Y)
    return model


@pytest.fixture(scope="module")
def posterior():
    """Four chains of independent draws from the closed form."""
    normals = np.random.default_rng(1).normal(size=(4, 1000, 3, 2))
    values = COVARIANCE @ X.T @ Y + np.linalg.cholesky(COVARIANCE) @ normals
    coords = {"chain": range(4), "draw": range(1000), **COORDS}
    return xr.Dataset({"slopes": (tuple(coords), values)}, coords)


def audited(model, data=None, **draws):
    return ba.audit(model, data, methods=[], draws=draws, seed=0)


def test_the_same_draws_give_the_same_row_however_they_are_held(model, posterior):
    tree = xr.DataTree.from_dict({"posterior": posterior})
    audit = audited(
        model,
        tree=tree,
        group=tree.posterior,
        arrays={"slopes": posterior["slopes"].values},
        sorted=posterior.sortby(["column", "output"]).transpose("output", "draw", ...),
        renamed=posterior.rename(column="predictor").sortby("predictor"),
        stacked=az.extract(tree, keep_dataset=True),
        one_chain=posterior.sel(chain=2),
    )

    assert set(audit.table["verdict"]) == {"trust"}
    assert audit.table["mean_error"].iloc[:-1].nunique() == 1
    assert audit.table["log_evidence"].tolist() == pytest.approx([EVIDENCE] * 7, abs=0.03)
    total = posterior["slopes"].sum(("column", "output")).mean()
    assert audit.fits["sorted"].summary().loc["total", "mean"] == pytest.approx(float(total))


def test_each_way_of_being_wrong_is_measured_and_named(model, posterior):
    slopes, mean = posterior["slopes"], posterior["slopes"].mean(("chain", "draw"))
    diverging = xr.Dataset({"diverging": (("draw", "chain"), np.ones((1000, 4), bool))})
    audit = audited(
        model,
        shifted=posterior + np.sqrt(COVARIANCE.diagonal())[:, None] * [1, -1],
        narrow=xr.Dataset({"slopes": mean + (slopes - mean) / 2}),
        diverged=xr.DataTree.from_dict({"posterior": posterior, "sample_stats": diverging}),
        point={"slopes": mean.values[None, None]},
    )

    assert audit.table["verdict"].tolist() == ["reject", "reject", "reject", "caution"]
    assert audit.table.loc["shifted", "mean_error"] == pytest.approx(1, abs=0.05)
    assert audit.table.loc["narrow", "sd_ratio"] == pytest.approx(0.5, abs=0.03)
    assert "diverged" in audit.fits["diverged"].reasons[0]


def test_a_marginal_effective_size_is_excused_only_where_the_moments_are_right(model, posterior):
    # Few draws, moved and scaled to have the moments of all.
    few, over = posterior.isel(draw=slice(70)), ("chain", "draw")
    right = (few - few.mean(over)) / few.std(over) * posterior.std(over) + posterior.mean(over)

    audit = audited(model, right=right, off=right + 0.025 * posterior.std(over))  # 0.2 sd in total

    assert audit.fits["right"].summary()["ess_bulk"].min() < 400
    assert audit.table["verdict"].tolist() == ["trust", "caution"]


@pytest.mark.parametrize(
    ("correlation", "verdict"), [(0.1, "trust"), (0.45, "caution"), (0.75, "reject")]
)
@pytest.mark.slow
def test_shuffled_draws_are_judged_by_the_correlation_that_they_lose(correlation, verdict):
    covariance, rng = np.array([[1, correlation], [correlation, 1]]), np.random.default_rng(0)
    with pm.Model() as model:
        pm.MvNormal("y", pm.Normal("pair", 0, 100, shape=2), covariance, observed=np.zeros((1, 2)))
    whole = rng.multivariate_normal([0, 0], covariance, (4, 1000))

    audit = audited(model, whole={"pair": whole}, apart={"pair": rng.permuted(whole, axis=1)})

    assert audit.table["verdict"].tolist() == ["trust", verdict]


def test_right_margins_with_the_wrong_dependence_are_rejected():
    model, data = ba.LinearRegression(), (X, Y[:, 0])
    tree = ba.fit(model, data, seed=0).to_arviz()
    apart = tree.posterior.to_dataset().copy(deep=True)
    apart["coefficients"].values[:] = rng.permuted(apart["coefficients"].values, axis=1)

    audit = audited(model, data, whole=tree, apart=apart)

    assert audit.table["verdict"].tolist() == ["trust", "reject"]
    assert "dependence" in audit.fits["apart"].reasons[0]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda given: {"a": given.rename(slopes="beta")}, r"draws\['a'\].*'slopes'.*'beta'"),
        (lambda given: {"a": given.isel(column=[0, 1])}, r"shape \(2, 2\)"),
        (lambda given: {"a": given.assign_coords(column=["a", "b", "z"])}, "labelled"),
        (lambda given: {"a": given.where(given.draw > 0)}, "missing or infinite"),
        (lambda given: {"a": given.isel(draw=[0, 1])}, "too few"),
        (lambda given: {"a": xr.DataTree.from_dict({"prior": given})}, "'posterior' group"),
        (lambda given: {"nuts": given}, "Rename"),
        (lambda given: given, "names each row"),
    ],
)
def test_draws_that_are_not_of_the_model_are_refused(model, posterior, spoil, message):
    with pytest.raises(ba.InputError, match=message):
        ba.audit(model, draws=spoil(posterior))


@pytest.mark.slow
def test_one_audit_rejects_pymcs_advi_and_trusts_its_nuts(capfd):
    formula, frame = raw_diabetes()

    audit = ba.audit(
        ba.LinearRegression(formula), frame, methods=["pymc.advi", "pymc.nuts"], seed=0
    )

    advi, nuts = audit.table.loc["pymc.advi"], audit.table.loc["pymc.nuts"]
    assert (advi["verdict"], nuts["verdict"]) == ("reject", "trust")
    assert advi["mean_error"] > 1 > 0.2 > nuts["mean_error"]
    assert advi["evidence_error"] < -10
    assert nuts["evidence_error"] == pytest.approx(0, abs=0.1)
    assert capfd.readouterr() == ("", "")


@pytest.fixture(scope="module")
def counts():
    """No closed form is found for it, but under a flat prior the rate would be Gamma(21, 4)."""
    with pm.Model() as model:
        pm.Poisson("y", pm.HalfNormal("rate", 100), observed=[4, 7, 3, 6])
    return model


@pytest.mark.slow
def test_without_a_closed_form_a_fitter_is_held_against_a_sampler(counts):
    options = {"seed": 0, "accelerate": False, "method": "pymc.advi"}

    stopped = ba.fit(counts, n=200, **options)

    assert stopped.verdict == "reject"
    assert "from the reference (nuts)" in stopped.reasons[0]
    assert stopped.log_evidence().is_bound


@pytest.mark.slow
def test_pymcs_smc_gives_its_own_evidence(counts):
    rates = np.linspace(0, 30, 3001)[1:]
    densities = stats.poisson(rates[:, None]).pmf([4, 7, 3, 6]).prod(axis=1)
    exact = np.log(densities @ stats.halfnorm(scale=100).pdf(rates) / 100)

    fit = ba.fit(counts, method="pymc.smc", seed=0, cores=1)

    assert (fit.verdict, fit.log_evidence().method) == ("trust", "PyMC's SMC")
    assert fit.log_evidence().value == pytest.approx(exact, abs=0.2)


def test_a_fit_is_saved_without_an_option_that_is_code(tmp_path):
    fit = ba.fit(ba.GaussianMean("y"), {"y": Y[:, 0]}, method="laplace", seed=0)
    fit = dataclasses.replace(fit, options={"n": 5, "obj_optimizer": pm.adam()})

    assert ba.load(fit.save(tmp_path / "fit.nc")).options == {"n": 5}


@pytest.mark.slow
def test_discrete_draws_are_judged_as_they_are():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("level") + pm.Bernoulli("step", 0.5), observed=[0.5, 1.0])
    right = ba.fit(model, seed=0).to_arviz().posterior.to_dataset()

    audit = audited(model, right=right, stuck=right.assign(step=0 * right["step"]))

    assert audit.table["verdict"].tolist() == ["trust", "reject"]


@pytest.mark.slow
def test_discrete_draws_with_the_right_mean_and_half_the_spread_are_rejected():
    with pm.Model() as model:
        pm.Normal("y", pm.DiscreteUniform("year", -30, 30), 6, observed=[0.0])
    right = np.random.default_rng(0).normal(0, 6, (4, 1000))

    audit = audited(model, right={"year": right.round()}, narrow={"year": (right / 2).round()})

    assert audit.table["verdict"].tolist() == ["trust", "reject"]
    assert audit.table.loc["narrow", "sd_ratio"] == pytest.approx(0.5, abs=0.03)


def test_a_fitter_sees_the_simulated_rows_and_not_those_held_out():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean", initval=2.0), 1, observed=[1.0, 2, 3])
    problem = problem_of(model, None)
    rows = problem.simulated({"mean": np.array([9.0])}, np.random.default_rng(0))
    kept = rows.take(np.array([0, 2]))

    copy = on_its_rows(problem.with_rows(kept))

    expected = stats.norm.logpdf([*kept.observed[:, 0], 0], 2).sum()
    density = copy.compile_logp(mode="FAST_COMPILE")
    assert density(copy.initial_point()) == pytest.approx(expected)
    assert on_its_rows(problem) is model
    assert not model.potentials


def test_an_option_that_the_fitter_lacks_is_refused(counts):
    with pytest.raises(ba.InputError, match=r"'pymc.laplace' failed.*'tune'"):
        ba.fit(counts, method="pymc.laplace", tune=5)


def test_a_missing_extra_is_named_before_anything_runs(counts, monkeypatch):
    monkeypatch.setitem(sys.modules, "pymc_extras", None)

    with pytest.raises(ba.InputError, match="pip install pymc-extras"):
        ba.audit(counts, methods=["pymc.pathfinder"])
