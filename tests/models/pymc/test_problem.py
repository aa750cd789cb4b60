import warnings

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats

import bayesaudit as ba
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.pymc.geometry import is_log_concave
from bayesaudit.models.pymc.problem import PyMCProblem
from bayesaudit.models.pymc.program import Program, program_kernel
from benchmarks.known_evidence import positive_and_unit, regression


def target_of(problem):
    return methods_for(problem).target()


@pytest.fixture(scope="module")
def model():
    return regression()[0]


@pytest.fixture(scope="module")
def fit(model):
    return ba.fit(model, seed=0, accelerate=False)


def test_the_target_is_pymcs_log_density_and_gradient():
    with pm.Model() as model:
        limit = pm.HalfNormal("limit")
        level = pm.Uniform("level", 0, limit, shape=2)
        pm.Potential("likelihood", -level.sum())
        pm.Poisson("y", level[np.arange(12) % 2], observed=np.arange(12) % 3)
    points = np.random.default_rng(0).normal(size=(3, 3))
    functions = model.compile_logp(mode="FAST_COMPILE"), model.compile_dlogp(mode="FAST_COMPILE")

    found = target_of(PyMCProblem.of(model)).evaluate(points)

    for ours, theirs in zip(found, functions, strict=True):
        expected = [theirs({"limit_log__": p[0], "level_interval__": p[1:]}) for p in points]
        assert ours == pytest.approx(np.array(expected), rel=1e-10)


def test_new_data_and_left_out_rows_compile_nothing_and_spare_earlier_fits(monkeypatch):
    model = regression()[0]
    before = PyMCProblem.of(model)
    point = np.full((1, 4), 0.3)
    whole = target_of(before).log_density(point)
    scores = before.log_likelihood(before.constrain(point), before.rows)
    monkeypatch.setattr(Program, "_compile", None)

    pm.set_data({"x": np.zeros((40, 3))}, model=model)

    assert target_of(PyMCProblem.of(model)).log_density(point) != pytest.approx(whole)
    rest = target_of(before.without(np.arange(40) < 2)).log_density(point)
    assert rest == pytest.approx(whole - scores[0, :2].sum())


def test_blocks_of_rows_score_as_scipy_does(fit, model, monkeypatch):
    monkeypatch.setattr("bayesaudit.models.pymc.program._MAX_READ_AHEAD_CELLS", 4000 * 15)
    draws, rows = fit.posterior.draws, fit.problem.rows
    means = draws["slope"] @ model["x"].get_value().T

    score = fit.problem.scorer(draws)
    blocks = [score(rows.take(slice(i, i + 7))) for i in range(0, 40, 7)]

    expected = stats.norm.logpdf(rows.observed[:, 0], means, draws["sd"][:, None])
    np.testing.assert_allclose(np.hstack(blocks), expected, rtol=1e-9)


def test_prior_draws_and_densities_follow_the_hierarchy(model):
    problem = PyMCProblem.of(model)
    draws = problem.draw_prior(np.random.default_rng(0), 2000)
    top = stats.invgamma(3, scale=2).logpdf(draws["variance"])

    def slopes(width):
        return stats.norm.logpdf(draws["slope"], 0, width * draws["sd"][:, None]).sum(axis=1)

    assert stats.kstest(draws["slope"][:, 1] / draws["sd"], stats.norm(0, 2).cdf).pvalue > 0.01
    assert problem.log_top_prior(draws) == pytest.approx(top)
    assert problem.log_prior(draws) == pytest.approx(top + slopes(2))
    assert problem.widened(3.0).log_prior(draws) == pytest.approx(top + slopes(6))


def test_arviz_sees_the_models_own_names(fit, model):
    tree = fit.to_arviz()

    assert sorted(fit.summary().index) == sorted(az.summary(tree, kind="stats").index)
    assert tree.log_likelihood["y"].shape == tree.posterior_predictive["y"].shape == (4, 1000, 40)
    np.testing.assert_array_equal(tree.constant_data["x"], model["x"].get_value())
    few = tree.posterior.to_dataset().isel(draw=slice(5))
    again = pm.sample_posterior_predictive(
        few, model=model, progressbar=False, compile_kwargs={"mode": "FAST_COMPILE"}
    )
    assert again.posterior_predictive["y"].shape == (4, 5, 40)


def test_several_observed_variables_are_rows_of_one_table():
    found = ba.fit(positive_and_unit()[0], seed=0, accelerate=False).loo().elpd_i

    # Without its only row, the share has its uniform prior.
    assert found.sel(row="hits[0]") == pytest.approx(-np.log(13), abs=0.15)
    assert found.sel(row="counts[0]") == pytest.approx(stats.nbinom.logpmf(0, 8, 5 / 6), abs=0.03)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (
            lambda: pm.Gamma("odd", 2, pm.HalfNormal("r"), observed=[1, -1]),
            "'odd' is -inf at position 1",
        ),
        (lambda: None, "no free variables"),
    ],
)
def test_a_model_that_cannot_be_fitted_is_refused_by_name(declare, message):
    with pm.Model() as model:
        declare()

    with pytest.raises(ba.InputError, match=message):
        ba.fit(model, accelerate=False)


def test_an_error_inside_compiled_code_is_a_density_of_zero():
    from pytensor.raise_op import Assert

    from bayesaudit.numerics.native import evaluate

    point = pt.tensor(dtype="float64", shape=(1,))
    program = Program(point, [], Assert()(point[0] ** 2, point[0] > 0), gradient=True)

    values, _ = evaluate(program_kernel.address, np.array([[2.0], [-2.0]]), program.packed([]))

    assert list(values) == [4, -np.inf]


def trace(fit):
    return xr.DataTree.from_dict(
        {"posterior": fit.to_arviz().posterior.to_dataset().copy(deep=True)}
    )


def test_existing_draws_give_the_evidence_and_are_left_alone(fit, model):
    tree = trace(fit)

    wrapped = ba.from_pymc(model, tree)

    assert wrapped.verdict == "trust"
    assert wrapped.log_evidence().value == pytest.approx(regression()[1], abs=0.02)
    assert wrapped.loo().elpd == pytest.approx(fit.loo().elpd)
    assert tree.identical(trace(fit))


def test_draws_of_an_approximation_or_of_stuck_chains_have_no_evidence(fit, model):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ba.InferenceWarning)
        factorised = ba.from_pymc(model, trace(ba.fit(model, method="advi", seed=0)))
        apart = trace(fit)
        apart.posterior["variance"].values[0] *= 3
        stuck = ba.from_pymc(model, apart)

    with pytest.raises(ba.InputError, match="not from this model's posterior"):
        factorised.log_evidence()
    with pytest.raises(ba.InputError, match="disagree on '(variance|sd)'"):
        stuck.log_evidence()


def test_draws_that_do_not_match_the_model_are_refused_by_name(fit, model):
    posterior = trace(fit).posterior.to_dataset()

    for wrong in (posterior.drop_vars("slope"), posterior.isel(column=[0, 1])):
        with pytest.raises(ba.InputError, match="'slope'"):
            ba.from_pymc(model, xr.DataTree.from_dict({"posterior": wrong}))


def test_a_rewrite_that_fails_inside_pytensor_is_silent_and_harmless(capfd, caplog):
    weights, values = np.array([1.0, 2, 4]), np.array([0.5, -1, 2])
    with pm.Model() as model:
        pm.Normal("y", 0, tau=weights / pm.Exponential("sd", 1) ** 2, observed=values)

    found = target_of(PyMCProblem.of(model)).log_density(np.log([[2.0]]))

    expected = stats.norm.logpdf(values, 0, 2 / np.sqrt(weights)).sum() - 2 + np.log(2)
    assert found == pytest.approx(expected)
    assert not capfd.readouterr().err
    assert not caplog.records


def test_many_non_centred_effects_are_kept_and_a_mean_for_each_row_is_not():
    with pm.Model() as model:
        effects = pm.Deterministic("effects", 2 * pm.Normal("offsets", shape=1200))
        pm.Deterministic("by_row", effects[np.arange(2400) // 2])

    assert list(PyMCProblem.of(model).graphs.shapes) == ["offsets", "effects"]


@pytest.mark.parametrize(("reduction", "expected"), [(pt.sum, True), (pt.prod, False)])
def test_a_product_of_coefficients_is_not_taken_for_log_concave(reduction, expected):
    with pm.Model() as model:
        pm.Normal("y", reduction(pm.Normal("b", shape=2)), observed=[4.0, 5.0])

    assert is_log_concave(PyMCProblem.of(model).graphs) is expected
