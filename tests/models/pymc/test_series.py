"""Scores of series, against closed forms and against refits by quadrature."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from scipy import special, stats

import bayesaudit as ba
from bayesaudit.models.pymc.problem import PyMCProblem

N = 24
TIMES = np.linspace(0, 6, N)
KERNEL = np.exp(-0.5 * (TIMES[:, None] - TIMES) ** 2)
WAVE = np.sin(TIMES) + np.random.default_rng(0).normal(0, 0.3, N)
WALK = np.random.default_rng(1).normal(0.2, 1, 40).cumsum()
SDS = np.geomspace(0.02, 30, 600)


def process(y):
    with pm.Model() as model:
        gp = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, 1.0))
        gp.marginal_likelihood("y", TIMES[:, None], y, pm.LogNormal("sd", -1, 0.5), jitter=0)
    return model


def process_evidence(y, kept):
    """By quadrature over the log sd."""
    kernel, eye = KERNEL[np.ix_(kept, kept)], np.eye(kept.sum())
    logs = [stats.multivariate_normal.logpdf(y[kept], cov=kernel + sd**2 * eye) for sd in SDS[::4]]
    return special.logsumexp(logs + stats.norm.logpdf(np.log(SDS[::4]), -1, 0.5))


def walk(y):
    with pm.Model() as model:
        drift, sd = pm.Normal("drift"), pm.LogNormal("sd", 0, 0.5)
        pm.GaussianRandomWalk("y", drift, sd, init_dist=pm.Normal.dist(0, 5), observed=y)
    return model


def walk_evidence(y):
    """Up to a constant: the drift in closed form, and the log sd by quadrature."""
    steps, n = np.diff(y), len(y) - 1
    logs = stats.norm.logpdf(steps.mean(), 0, np.sqrt(1 + SDS**2 / n)) - np.log(n) / 2
    logs -= n * steps.var() / (2 * SDS**2) + (n - 1) * np.log(SDS * np.sqrt(2 * np.pi))
    return special.logsumexp(logs + stats.norm.logpdf(np.log(SDS), 0, 0.5))


def independent(y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean", 0, 5), pm.HalfNormal("sd", 5), observed=y)
    return model


@pytest.fixture(scope="module")
def walk_fit():
    return ba.fit(walk(WALK), seed=0)


@pytest.mark.parametrize("outlier", [0, 6])
@pytest.mark.slow
def test_a_gaussian_process_scores_as_refits_without_each_point_do(outlier):
    y, every = WAVE + outlier * (np.arange(N) == 9), np.arange(N)
    whole = process_evidence(y, every >= 0)
    exact = [whole - process_evidence(y, every != row) for row in every]

    loo = ba.fit(process(y), seed=0).loo()

    assert (loo.kind, bool(loo.n_refitted)) == ("loo", bool(outlier))
    # A refitted row's Monte Carlo error is up to 0.1, and the others' about 0.01.
    assert (np.abs(loo.elpd_i - exact) < np.where(np.isnan(loo.pareto_k), 0.3, 0.05)).all()


@pytest.mark.slow
def test_a_gaussian_process_ranks_beside_row_wise_models():
    fit, data = ba.fit(process(WAVE), seed=0), pd.DataFrame({"y": WAVE, "t": TIMES})
    line = ba.fit(ba.LinearRegression("y ~ t"), data)

    ours = ba.compare({"gp": fit, "line": line, "flat": independent(WAVE)}, seed=0)
    theirs = az.compare({"gp": fit.loo(), "line": line.loo()}, round_to="none")

    assert (ours.best, ours.n_rows) == ("gp", N)
    assert ours.table.loc["line", "dse"] == pytest.approx(theirs.loc["line", "dse"])
    assert az.loo(fit.to_arviz()).elpd == pytest.approx(fit.loo().elpd, abs=0.05)


@pytest.mark.slow
def test_a_student_t_vector_gives_the_marginals_and_conditionals_of_the_rows_that_count():
    scale = KERNEL + 0.1 * np.eye(N)
    with pm.Model() as model:
        mean = pm.Normal("mean")
        pm.MvStudentT("y", nu=4, mu=mean * np.ones(N), scale=scale, observed=WAVE)

    def marginal(kept):
        return stats.multivariate_t.logpdf(WAVE[kept] - 0.3, shape=scale[np.ix_(kept, kept)], df=4)

    whole, kept, draws = PyMCProblem.of(model), np.arange(N) % 5 > 0, {"mean": np.array([0.3])}
    part = whole.without(~kept)

    expected = [marginal(kept | row) - marginal(kept & ~row) for row in np.eye(N, dtype=bool)]
    assert part.log_likelihood(draws, whole.rows)[0] == pytest.approx(expected)
    density = part.evaluate(np.array([[0.3]]))[0]
    assert density == pytest.approx(marginal(kept) + stats.norm.logpdf(0.3))
    assert whole.total_log_likelihood(draws) == pytest.approx(marginal(kept | True))


def looped(rho, steps, size):
    def step(last, rho):
        following = pm.Normal.dist(rho * last)
        return following, pm.pytensorf.collect_default_updates([following])

    first = pytensor.tensor.zeros((), "float64")
    return pytensor.scan(step, outputs_info=[first], non_sequences=[rho], n_steps=steps)[0]


START, PAIR = pm.Normal.dist(0, 3), pm.MvNormal.dist(np.zeros(2), np.eye(2))
SERIES = {
    "ar": lambda a, y: pm.AR("y", [0.1, a, -0.2], constant=True, init_dist=START, observed=y),
    "ar from a pair": lambda a, y: pm.AR("y", [a, -0.2], init_dist=PAIR, observed=y),
    "garch": lambda a, y: pm.GARCH11("y", 0.5, a, 0.2, 1.0, observed=y),
    "sde": lambda a, y: pm.EulerMaruyama(
        "y", 0.5, lambda x, a: (-a * x, 1.0), (a,), init_dist=START, observed=y
    ),
    "walk in the plane": lambda a, y: pm.MvGaussianRandomWalk(
        "y", a * np.ones(2), cov=np.eye(2), init_dist=PAIR, observed=np.c_[y, y**2]
    ),
    "scan": lambda a, y: pm.CustomDist("y", a, len(y), dist=looped, observed=y),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", SERIES)
def test_the_first_steps_of_a_time_series_have_the_density_of_a_shorter_one(name):
    def graphs_at(length):
        with pm.Model() as model:
            SERIES[name](pm.Normal("a", 0.4), WAVE[:length])
        problem = PyMCProblem.of(model)
        graphs = problem.graphs
        terms = graphs.batch([graphs.terms[-1], *graphs.log_likelihoods])
        return problem, *terms.once([np.array(0.4)], problem.fixed)

    (problem, declared, steps), (_, shorter, _) = graphs_at(N), graphs_at(7)

    assert (problem.n_rows, bool(problem.lags)) == (N, True)
    assert [steps.sum(), steps[:7].sum()] == pytest.approx([declared.sum(), shorter.sum()])


@pytest.mark.parametrize("jump", [0, 12])
def test_a_random_walk_scores_as_refits_to_each_past_do(jump):
    y = WALK + jump * (np.arange(40) >= 25)
    exact = np.diff([walk_evidence(y[:length]) for length in range(10, 41)])

    scores = ba.fit(walk(y), seed=0).loo()

    assert (scores.kind, scores.min_observations, scores.forecast_horizon) == ("lfo_cv", 10, 1)
    assert scores.elpd_i["row"].to_numpy().tolist() == list(range(10, 40))
    assert "elpd_lfo" in str(scores)
    assert np.abs(scores.elpd_i - exact).max() < 0.3  # Three times the error that is allowed.
    assert np.median(np.abs(scores.elpd_i - exact)) < 0.02
    assert not jump or 26 in scores.refits


def test_time_series_rank_among_themselves_and_say_how(walk_fit):
    comparison = ba.compare({"one": walk_fit, "other": ba.fit(walk(WALK), seed=1)})

    assert (comparison.by, comparison.pointwise.index[0]) == ("lfo", 10)
    assert comparison.table.loc["one", "elpd"] == pytest.approx(walk_fit.loo().elpd)
    assert "leave-future-out" in repr(comparison).splitlines()[0]
    assert "leave-future-out prediction" in comparison._repr_html_()


def test_a_loaded_fit_keeps_its_scores_as_leave_future_out(walk_fit, tmp_path):
    loaded = ba.load(walk_fit.save(tmp_path / "walk.nc")).loo()

    assert (loaded.kind, loaded.elpd) == ("lfo_cv", walk_fit.loo().elpd)


def test_a_time_series_is_never_ranked_against_loo(walk_fit):
    fits = {"walk": walk_fit, "flat": ba.fit(independent(WALK), seed=0)}

    with pytest.raises(ba.InputError, match="can't be ranked together"):
        ba.compare(fits)
    with pytest.raises(ValueError, match="LFO"):
        az.compare({name: fit.loo() for name, fit in fits.items()})
    with pytest.raises(ba.InputError, match="trained on its first rows"):
        ba.cross_validate(walk_fit, seed=0)
    by_evidence = ba.compare(fits, by="evidence")
    assert by_evidence.best == "walk"
    assert np.isnan(by_evidence.table.loc["walk", "elpd"])
    assert "log_likelihood" not in walk_fit.to_arviz()


def test_a_time_series_whose_future_can_not_be_set_apart_is_refused():
    with pm.Model() as switching:
        drift = pm.Normal("drift") * pm.Bernoulli("drifts", 0.5)
        pm.GaussianRandomWalk("y", drift, init_dist=START, observed=WALK)
    with walk(WALK) as paired:
        pm.Normal("other", paired["drift"], observed=WAVE)

    for model, cause in ((switching, "'drifts' summed out"), (paired, "other observed")):
        with pytest.raises(ba.InputError, match=cause):
            PyMCProblem.of(model).check_leave_one_out()
