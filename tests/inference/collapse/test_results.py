"""What a user gets from an accelerated model, and its hard cases."""

import subprocess
import sys

import arviz as az
import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from scipy import stats

import bayesaudit as ba
from bayesaudit.inference.collapse import quadrature
from bayesaudit.inference.methods import methods_for
from bayesaudit.workflows.fitting import problem_of
from tests.inference.collapse.catalogue import RECOGNISED, G, N, X, Z, group, weights, x, y
from tests.inference.collapse.oracles import log_half_normal, log_normal, over_scales


@pytest.fixture(scope="module")
def grouped():
    model = RECOGNISED["non_centred_groups"].model()
    return model, ba.fit(model, seed=0)


def test_the_result_has_the_user_s_names_and_works_with_pymc_and_arviz(grouped):
    model, fit = grouped
    tree = fit.to_arviz()

    assert list(tree.posterior["a"].coords["group"]) == list("abcd")
    assert set(az.summary(tree).index) == set(fit.summary().index)
    assert az.loo(tree).elpd == pytest.approx(fit.loo().elpd, abs=0.3)
    replicated = pm.sample_posterior_predictive(
        tree, model, random_seed=0, progressbar=False, compile_kwargs={"mode": "FAST_COMPILE"}
    )
    means = fit.summary()["mean"]
    expected = means[[f"a[{name}]" for name in "abcd"]].to_numpy()[group] + means["b"] * x
    np.testing.assert_allclose(
        replicated.posterior_predictive["y"].mean(("chain", "draw")), expected, atol=0.1
    )


def test_draws_follow_the_exact_marginals_and_the_seed(grouped):
    _, fit = grouped
    draws, summary = fit.sample(40_000, seed=3), fit.summary(0.8)

    np.testing.assert_allclose((draws < summary["lower"]).mean(), 0.1, atol=0.006)
    np.testing.assert_allclose((draws < summary["upper"]).mean(), 0.9, atol=0.006)
    np.testing.assert_allclose(draws["a[c]"], draws["mu"] + draws["tau"] * draws["offsets[c]"])
    assert fit.sample(5, seed=1).equals(fit.sample(5, seed=1))


def test_exact_leave_one_out_equals_refits(grouped):
    _, fit = grouped
    scores = fit.leave_one_out

    assert scores.pareto_k is None
    for row in (0, int(scores.log_density.argmin())):
        without = fit.problem.without(np.arange(N) == row).route.grid.log_integral
        assert scores.log_density[row] == pytest.approx(
            fit.log_evidence().value - without, abs=1e-6
        )


def test_leave_one_out_is_exact_for_a_row_that_alone_sets_the_noise():
    response = np.append(y, 400.0)

    def truth(rows):
        def given(sigma):
            arguments = rows, np.ones((len(rows), 1)), np.zeros(1), np.eye(1), sigma
            return stats.halfcauchy.logpdf(sigma), arguments

        return over_scales(given, np.arange(-2, 8, 0.05)).log_evidence

    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), pm.HalfCauchy("sigma", 1), observed=response)

    score = ba.fit(model).leave_one_out.log_density[-1]

    assert score == pytest.approx(truth(response) - truth(y), abs=1e-6)


@pytest.mark.parametrize("step", [0.16, 0.25])
def test_leave_one_out_is_exact_when_the_other_rows_can_be_fitted_perfectly(step, monkeypatch):
    # The density of the noise falls so steeply that a grid can step over its far tail.
    monkeypatch.setattr(quadrature, "_FIRST_STEP", step)
    rng = np.random.default_rng(0)
    design = rng.normal(size=(15, 14))
    response = design @ rng.normal(size=14) + rng.normal(size=15)
    design, sds = np.column_stack([design, np.ones(15)]), np.append(np.ones(14), 10)

    def truth(rows):
        def given(sigma):
            arguments = response[:rows], design[:rows], np.zeros(15), np.diag(sds**2), sigma
            return stats.halfcauchy.logpdf(sigma), arguments

        return over_scales(given, np.arange(-18, 6, 0.1)).log_evidence

    with pm.Model() as model:
        mean = design @ pm.Normal("w", 0, sds)
        pm.Normal("y", mean, pm.HalfCauchy("sigma", 1), observed=response)

    score = ba.fit(model).leave_one_out.log_density[-1]

    assert score == pytest.approx(truth(15) - truth(14), abs=1e-5)


def test_an_audit_takes_the_exact_answer_as_its_reference(grouped):
    audit = ba.audit(grouped[0], methods=["nuts", "advi"], seed=0)

    assert audit.reference.method == "exact"
    assert audit.table.loc["nuts", "verdict"] == "trust"
    assert abs(audit.table.loc["nuts", "evidence_error"]) < 0.05
    assert audit.table.loc["advi", "verdict"] == "reject"


def test_acceleration_can_be_turned_off(grouped):
    problem = problem_of(grouped[0], None, accelerate=False)

    assert methods_for(problem).default_method == "nuts"
    assert "as it was written" in methods_for(problem).members(None)["plan"]


def test_an_exact_fit_compiles_no_graph(monkeypatch):
    modes, compile_graph = [], pytensor.function

    def recording(*arguments, mode=None, **options):
        modes.append(mode)
        return compile_graph(*arguments, mode=mode, **options)

    monkeypatch.setattr(pytensor, "function", recording)
    fit = ba.fit(RECOGNISED["centred_groups"].model())
    fit.summary()

    assert not modes
    fit.to_arviz(log_likelihood=True, predictive=True)
    assert modes
    assert not any("Numba" in str(mode) or mode == "NUMBA" for mode in modes)


def test_new_data_are_read_afresh_and_an_old_fit_keeps_its_own():
    model = RECOGNISED["data_dims_and_deterministic"].model()
    before = ba.fit(model)
    pm.set_data({"response": -y}, model=model)

    after = ba.fit(model).summary()["mean"]

    np.testing.assert_allclose(after[:3], -before.summary()["mean"][:3], rtol=1e-9)


def test_three_scales_are_sampled_and_the_coefficients_drawn_back():
    with pm.Model() as model:
        a = pm.Normal("a", 0, pm.HalfNormal("tau_a", 1), shape=G)
        b = pm.Normal("b", 0, pm.HalfNormal("tau_b", 1), shape=G)
        pm.Normal("y", a[group] + b[group] * x, pm.HalfNormal("sigma", 2), observed=y)
    fit = ba.fit(model, seed=0)

    def given(*scales):
        cov = np.diag(np.repeat(np.square(scales[:2]), G))
        arguments = y, np.hstack([Z, Z * x[:, None]]), np.zeros(2 * G), cov, scales[2]
        return log_half_normal(np.array(scales), np.array([1, 1, 2])).sum(), arguments

    truth = over_scales(
        given, np.arange(-6, 2, 0.3), np.arange(-2, 2, 0.25), np.arange(-1, 1.5, 0.15)
    )
    summary = fit.summary().drop(["tau_a", "tau_b", "sigma"])
    assert len(methods_for(fit.problem).sampling_target().start) == 3
    np.testing.assert_allclose((summary["mean"] - truth.mean[:-3]) / truth.sd[:-3], 0, atol=0.08)
    np.testing.assert_allclose(summary["sd"], truth.sd[:-3], rtol=0.06)
    assert fit.log_evidence().value == pytest.approx(truth.log_evidence, abs=0.05)
    assert ba.fit(model, seed=0).summary().equals(fit.summary())


def test_thousands_of_groups_stay_sparse():
    rng, groups, each = np.random.default_rng(0), 3000, 4
    response = 0.7 * rng.normal(size=(groups, 1)) + rng.normal(size=(groups, each))
    with pm.Model() as model:
        a = pm.Normal("a", 0, pm.HalfNormal("tau", 1), shape=groups)
        pm.Normal("y", a[np.repeat(np.arange(groups), each)], 1, observed=response.ravel())
    route = problem_of(model, None).route

    taus, means = np.linspace(0.6, 0.8, 201), response.mean(axis=1)
    within = log_normal(response, means[:, None], 1).sum() + groups / 2 * np.log(2 * np.pi / each)
    logs = log_normal(means, 0, np.hypot(taus[:, None], each**-0.5)).sum(1) + log_half_normal(
        taus, 1
    )
    truth = within + np.logaddexp.reduce(logs) + np.log(taus[1] - taus[0])
    assert route.grid.log_integral == pytest.approx(truth, abs=1e-6)
    assert route.collapsed.cost < 100 * groups


def test_large_crossed_groups_are_left_to_the_sampler():
    rng = np.random.default_rng(0)
    first, second = rng.integers(800, size=(2, 8000))
    with pm.Model() as model:
        mean = pm.Normal("a", shape=800)[first] + pm.Normal("b", shape=800)[second]
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=rng.normal(size=8000))
    route = problem_of(model, None).route

    assert route.collapsed is None
    assert "cost more than sampling" in route.obstacle


def test_both_modes_are_found_when_prior_and_data_conflict():
    response = 30 + 0.003 * stats.norm.ppf(np.linspace(0.02, 0.98, 30))
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 1.3), pm.HalfCauchy("sigma", 1), observed=response)
    fit = ba.fit(model)

    def given(sigma):
        arguments = response, np.ones((30, 1)), np.zeros(1), np.array([[1.69]]), sigma
        return stats.halfcauchy.logpdf(sigma), arguments

    truth = over_scales(given, np.arange(-8, 6, 0.05))
    assert 2 < truth.mean[0] < 28
    assert fit.log_evidence().value == pytest.approx(truth.log_evidence, abs=1e-4)
    np.testing.assert_allclose(fit.summary()["mean"], truth.mean, rtol=1e-4)


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_units_and_origin_change_nothing_but_the_units(scale, shift):
    truth = RECOGNISED["matrix_product"].truth()
    with pm.Model() as model:
        w = pm.Normal("w", [shift, 0, 0], 3 * scale)
        pm.Normal("y", X @ w, pm.HalfNormal("sigma", 2 * scale), observed=scale * y + shift)
    fit = ba.fit(model)

    assert fit.method == "exact", fit.plan
    assert fit.log_evidence().value == pytest.approx(
        truth.log_evidence - N * np.log(scale), abs=1e-4
    )
    np.testing.assert_allclose(fit.summary()["sd"], scale * truth.sd, rtol=1e-5)


def test_duplicated_columns_under_a_flat_prior_are_not_called_exact():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("a") * x + pm.Flat("b") * 3 * x, pm.HalfNormal("sigma"), observed=y)
    problem = problem_of(model, None)

    assert not methods_for(problem).has_closed_form
    assert "'b' undetermined" in methods_for(problem).members(None)["plan"]


@pytest.mark.parametrize("is_centred", [True, False])
def test_two_groups_under_a_flat_prior_on_their_spread_have_no_posterior(is_centred):
    with pm.Model() as model:
        mu, tau = pm.Flat("mu"), pm.HalfFlat("tau")
        a = pm.Normal("a", mu, tau, shape=2) if is_centred else mu + tau * pm.Normal("a", shape=2)
        pm.Normal("y", a[group % 2], weights, observed=y)
    problem = problem_of(model, None)

    assert not methods_for(problem).has_closed_form
    assert [finding.verdict for finding in problem.findings()] == ["reject"]


def test_a_scale_whose_sign_is_free_is_not_left_to_a_grid():
    with pm.Model() as model:
        pm.Normal("y", (pm.Normal("s") * pm.Normal("raw", shape=G))[group], 1, observed=y)

    assert "only scales, unlike 's'" in problem_of(model, None).route.obstacle


@pytest.mark.parametrize(
    ("formula", "method"),
    [("y ~ x + g", "exact"), ("y ~ bs(x, df=4) + (1 | g)", "exact"), ("y ~ x + (x | g)", "nuts")],
)
@pytest.mark.filterwarnings("ignore:Bambi centred the predictors")
def test_bambi_models_are_recognised(formula, method):
    import bambi

    model = bambi.Model(formula, pd.DataFrame({"y": y, "x": x, "g": np.array(list("abcd"))[group]}))
    model.build()
    fit = ba.fit(model.backend.model, seed=0, target_accept=0.9)

    assert (fit.method, fit.verdict) == (method, "trust"), fit.plan
    assert "'Intercept'" in fit.plan.split("integrated out")[0]


def test_deterministics_of_every_kind_are_summarised():
    with pm.Model() as model:
        b, sigma = pm.Normal("b", 0, 3), pm.HalfNormal("sigma", 2)
        pm.Deterministic("standardised", b / sigma)
        pm.Deterministic("variance", sigma**2)
        pm.Deterministic("growth", pm.math.exp(b))
        pm.Deterministic("whole", pm.math.floor(b))
        pm.Normal("y", b * x, sigma, observed=y)
    fit = ba.fit(model)
    draws, summary = fit.sample(50_000, seed=1), fit.summary()

    assert draws["whole"].equals(np.floor(draws["b"]))
    np.testing.assert_allclose((draws.mean() - summary["mean"]) / summary["sd"], 0, atol=0.02)
    np.testing.assert_allclose(draws.std(), summary["sd"], rtol=0.03)
    ends = summary[["lower", "upper"]]
    np.testing.assert_allclose(ends.loc["variance"], ends.loc["sigma"] ** 2, rtol=1e-5)


@pytest.mark.slow
def test_a_pickled_fit_holds_no_address_of_compiled_code(tmp_path):
    model = RECOGNISED["matrix_product"].model()
    fits = [ba.fit(model, method="nuts", seed=0, accelerate=is_on) for is_on in (True, False)]
    scores = [fit.problem.total_log_likelihood(fit.posterior.draws).mean() for fit in fits]
    (tmp_path / "fits").write_bytes(cloudpickle.dumps(fits))
    script = """
import pickle
for fit in pickle.load(open("fits", "rb")):
    print(fit.log_evidence().value, fit.problem.total_log_likelihood(fit.posterior.draws).mean())
"""

    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)

    expected = np.column_stack([[fit.log_evidence().value for fit in fits], scores])
    np.testing.assert_allclose(np.loadtxt(printed.splitlines()), expected, rtol=1e-10)


def test_influential_rows_are_scored_with_the_coefficients_integrated_out(monkeypatch):
    own = np.eye(N)
    with pm.Model() as model:
        a = pm.Normal("a", 0, pm.LogNormal("tau_a", 0.5, 0.2), shape=N)
        b = pm.Normal("b", 0, pm.LogNormal("tau_b", 0, 0.2), shape=G)
        pm.Normal("y", a + b[group] * x, pm.LogNormal("sigma", -1.5, 0.2), observed=y)
    fit = ba.fit(model, seed=0)
    monkeypatch.setattr(type(fit.problem), "with_rows", None)

    def evidence(kept):
        def given(*scales):
            cov = np.diag(np.repeat(np.square(scales[:2]), [N, G]))
            design = np.hstack([own, Z * x[:, None]])[kept]
            log_prior = log_normal(np.log(scales), np.array([0.5, 0, -1.5]), 0.2) - np.log(scales)
            return log_prior.sum(), (y[kept], design, np.zeros(N + G), cov, scales[2])

        axes = (centre + np.arange(-0.9, 1, 0.18) for centre in (0.6, 0, -1.5))
        return over_scales(given, *axes).log_evidence

    scores = fit.leave_one_out

    assert fit.method == "nuts"
    assert scores.pareto_k.max() < 0.7
    truth = evidence(np.arange(N)) - evidence(np.arange(1, N))
    assert scores.log_density[0] == pytest.approx(truth, abs=0.03)
