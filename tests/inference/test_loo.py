import dataclasses

import arviz as az
import numpy as np
import pymc as pm
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

import bayesaudit as ba
from bayesaudit.inference.loo import scores as loo
from bayesaudit.models.pymc.problem import PyMCProblem
from bayesaudit.workflows.results import rng_for

VALUES = np.array([0.1, -0.3, 0.4, 0.2, -0.1, 0.6])
ERRORS = np.array([1, 1, 1, 1, 1, 0.2])


@pytest.fixture(scope="module")
def fit():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean", 0, 10), ERRORS, observed=VALUES)
    return ba.fit(model, seed=0, accelerate=False)


def scores(fit):
    return loo.leave_one_out(fit.problem, fit.posterior, fit.problem.rows, rng_for(fit, "test"))


def test_smoothed_scores_are_those_of_arviz():
    values = np.random.default_rng(0).normal(-1, [[0.1], [1], [3]], (3, 2000))
    log_weights, k = array_stats.psislw(values)

    held_out, _, found, _ = loo._scores(values.T)

    assert held_out == pytest.approx(special.logsumexp(log_weights + values, axis=1), abs=1e-3)
    assert found == pytest.approx(k, abs=1e-3)


def test_a_row_that_decides_the_posterior_is_refitted(fit, monkeypatch):
    others = fit.problem.rows.observed[:5, 0]
    exact = stats.norm(others.sum() / 5.01, np.sqrt(1 / 5.01 + 0.04)).logpdf(0.6)

    refitted = scores(fit)
    monkeypatch.setattr(loo, "most_refits", lambda n_rows: 0)

    assert scores(fit).pareto_k[5] > 0.7
    assert refitted.pareto_k[5] == 0
    assert refitted.log_density[5] == pytest.approx(exact, abs=0.1)


def test_with_an_effect_for_each_row_none_passes_by_luck():
    values = np.random.default_rng(0).normal(size=24)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("effects", shape=24), 0.4, observed=values)

    found = scores(ba.fit(model, seed=0, accelerate=False)).log_density

    assert found == pytest.approx(stats.norm(0, np.hypot(1, 0.4)).logpdf(values), abs=0.15)


def test_a_constant_likelihood_is_its_own_score():
    assert loo._scores(np.full((1000, 1), -2.5))[:3, 0] == pytest.approx([-2.5, -2.5, 0])


@pytest.mark.parametrize("bad", [-np.inf, np.nan])
def test_one_bad_draw_names_its_row_and_leaves_the_total_finite(fit, monkeypatch, bad):
    honest = PyMCProblem.scorer

    def spoiled(problem, draws):
        def score(rows):
            values = honest(problem, draws)(rows)
            values[7, rows.index == 3] = bad
            return values

        return score

    expected = scores(fit).log_density[3]
    monkeypatch.setattr(PyMCProblem, "scorer", spoiled)
    with pytest.warns(ba.InferenceWarning, match="row '3'"):
        found = scores(fit).log_density

    assert np.isfinite(found).all()
    assert found[3] == pytest.approx(expected, abs=0.02)


def test_refitted_rows_are_counted_and_not_shown_as_good(fit):
    found = fit.loo()

    assert found.n_refitted == np.isnan(found.pareto_k).sum() == 1
    assert np.isnan(found.pareto_k[5])
    assert "1 of 6 rows were refitted" in str(found)
    assert "100" not in str(found).split("Pareto")[1]
    assert az.compare({"a": found, "b": found})["elpd_diff"].eq(0).all()


def test_rows_past_the_limit_on_refits_share_them(monkeypatch):
    values = np.random.default_rng(0).normal(size=24)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("effects", shape=24), 0.4, observed=values)
    monkeypatch.setattr(loo, "most_refits", lambda n_rows: 3)

    found = ba.fit(model, seed=0, accelerate=False).loo()

    assert found.elpd == pytest.approx(
        stats.norm(0, np.hypot(1, 0.4)).logpdf(values).sum(), abs=0.5
    )
    assert "at a time" in str(found)


def test_a_row_that_neither_weights_nor_a_refit_can_score_is_refused(fit, monkeypatch):
    monkeypatch.setattr(loo, "most_refits", lambda n_rows: 0)
    monkeypatch.setattr(loo, "MAX_UNRELIABLE_ROWS", 0)

    with pytest.raises(ba.InputError, match="Row '5' can't be left out"):
        dataclasses.replace(fit).loo()


@pytest.mark.parametrize(
    ("outlier", "method"),
    [(20, "auto"), (35, "auto"), (90, "auto"), (900, "auto"), (90, "laplace")],
)
def test_the_refit_of_an_outlier_finds_its_density(outlier, method):
    counts = np.array([3, 1, 4, 2, 2, 5, 3, outlier])
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 1, 0.1), observed=counts)
    shapes = 1 + counts.sum() - counts

    found = ba.fit(model, method=method, seed=0, accelerate=False).loo()

    exact = stats.nbinom(shapes, 7.1 / 8.1).logpmf(counts)
    assert found.n_refitted >= 1
    assert found.elpd_i.to_numpy()[-1] == pytest.approx(exact[-1], abs=0.25)
    assert found.elpd_i.to_numpy() == pytest.approx(exact, abs=0.5)


def test_outliers_that_share_a_refit_get_their_own(monkeypatch):
    values = np.array([0.1, -0.3, 0.4, 0.2, 30.0, -40.0])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean", 0, 10), 1, observed=values)
    fit = ba.fit(model, seed=0, accelerate=False)
    monkeypatch.setattr(loo, "most_refits", lambda n_rows: 1)

    found, sizes = loo.refitted_scores(
        fit.problem.without, fit.problem.rows, np.array([4, 5]), rng_for(fit, "test"), fit.posterior
    )

    exact = stats.norm((values.sum() - values) / 5.01, np.sqrt(1 + 1 / 5.01)).logpdf(values)
    assert found == pytest.approx(exact[4:], abs=0.1)
    assert sizes.tolist() == [1, 1]


def test_an_outlier_that_no_estimate_reaches_is_refused(monkeypatch):
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 1, 0.1), observed=[3, 1, 4, 2, 2, 5, 3, 200])
    monkeypatch.setattr(loo, "_log_evidence", lambda problem, solution: np.nan)

    with pytest.raises(ba.InputError, match="'7' can't be left out"):
        ba.fit(model, seed=0, accelerate=False).loo()
