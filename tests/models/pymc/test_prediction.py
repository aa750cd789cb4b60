"""A `pm.Model`'s fit on new `pm.Data`, against closed forms and PyMC's own sampler."""

import functools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import bayesaudit as ba
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.inference.solution import Solution
from bayesaudit.models.findings import Finding
from bayesaudit.models.pymc.evaluation import Batch
from bayesaudit.models.pymc.problem import PyMCProblem
from bayesaudit.workflows.family_fits import PyMCFit

pytestmark = pytest.mark.filterwarnings("ignore::bayesaudit.errors.InferenceWarning")
N = 30
_rng = np.random.default_rng(0)
X, GROUP, NOISE = _rng.normal(size=N), np.arange(N) % 3, _rng.normal(size=N)
Y, COUNTS = 1 + 2 * X + NOISE, _rng.poisson(np.exp(1 + X / 2))
NEW = pd.DataFrame({"x": [-1.0, 0.3, 2.0], "group": [2, 0, 1]}, index=list("cab"))


def linear(x=X, y=Y, slope_sd=3.0):
    """The conjugate regression, whose predictive is a Student-t."""
    with pm.Model() as model:
        sd = pm.math.sqrt(pm.InverseGamma("variance", 3, 2))
        mean = pm.Normal("a", 0, 3 * sd) + pm.Normal("b", 0, slope_sd * sd) * pm.Data("x", x)
        pm.Normal("y", pm.Deterministic("mu", mean), sd, observed=y)
    return model


def closed_form(x):
    design, new = (np.column_stack([np.ones(len(each)), each]) for each in (X, x))
    covariance = np.linalg.inv(design.T @ design + np.eye(2) / 9)
    mean, shape = covariance @ design.T @ Y, 3 + N / 2
    variance = (2 + Y @ (Y - design @ mean) / 2) / shape
    scale = np.sqrt(variance * (1 + (new @ covariance * new).sum(axis=1)))
    return stats.t(2 * shape, new @ mean, scale)


@functools.cache
def linear_fit():
    return ba.fit(linear(), seed=0)


LIKELIHOODS = {
    "Poisson": (lambda eta, **kw: pm.Poisson("y", pm.math.exp(eta), **kw), COUNTS),
    "Bernoulli": (lambda eta, **kw: pm.Bernoulli("y", logit_p=eta, **kw), (Y > 1) * 1),
    "StudentT": (lambda eta, **kw: pm.StudentT("y", nu=7, mu=eta, sigma=1.5, **kw), Y),
    "Gamma": (lambda eta, **kw: pm.Gamma("y", 3, 3 / pm.math.exp(eta), **kw), COUNTS + 0.5),
    "Censored": (
        lambda eta, **kw: pm.Censored("y", pm.Normal.dist(eta), lower=0, upper=None, **kw),
        Y.clip(0),
    ),
}


def grouped(name):
    likelihood, y = LIKELIHOODS[name]
    with pm.Model(coords={"row": np.arange(N) + 100, "level": list("pqr")}) as model:
        x, group = pm.Data("x", X, dims="row"), pm.Data("group", GROUP, dims="row")
        eta = (
            pm.Normal("effect", [0, 1, 2], 0.3, dims="level")[group] + pm.Normal("b", 0.5, 0.2) * x
        )
        likelihood(eta, observed=pm.Data("response", y, dims="row"), dims="row")
    return model


def with_draws(model, count=200):
    """A fit of prior draws: prediction does not care where they came from, and none is compiled."""
    problem = PyMCProblem.of(model)
    draws = problem.draw_prior(np.random.default_rng(0), count)
    findings = (Finding("reject", "These are the prior's draws."),)
    return PyMCFit(problem, "draws", Solution(SampledPosterior(problem, draws), "None.", findings))


def simple(likelihood):
    with pm.Model() as model:
        likelihood(pm.Normal("b"), pm.Data("x", X))
    return with_draws(model)


def slopes(fit):
    return fit.posterior.draws["b"]


def test_a_linear_model_predicts_its_closed_form():
    fit, truth = linear_fit(), closed_form(x := np.array([-3, 0, 1, 10.0]))
    expected = np.column_stack([truth.mean(), truth.std(), *truth.interval(0.9)])
    y = truth.ppf(0.8)

    assert fit.method == "exact"
    # A tenth of the error of a quantile of 4,000 replicates.
    assert (abs(fit.predict({"x": x}, 0.9) - expected).T / truth.std()).max(axis=None) < 0.004
    assert fit.log_density({"x": x, "y": y}).values == pytest.approx(truth.logpdf(y), abs=0.004)
    decided = fit.decide({"x": x}, quantile=0.8)["decision"]
    assert (abs(decided - y) / truth.std()).max() < 0.004


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_predictions_match_pymcs_sampler_before_and_after_saving(name, tmp_path):
    fit = with_draws(model := grouped(name), 1000)
    predicted = fit.predict(NEW, 0.8)
    fit.save(tmp_path / "fit.nc")
    assert model["x"].get_value().tolist() == X.tolist()

    new = {"x": NEW["x"], "group": NEW["group"], "response": LIKELIHOODS[name][1][:3]}
    pm.set_data(new, model, coords={"row": NEW.index})
    tree = fit.to_arviz(log_likelihood=False, predictive=False)
    sampled = pm.sample_posterior_predictive(
        tree, model, random_seed=0, progressbar=False, compile_kwargs={"mode": "FAST_COMPILE"}
    )
    y = sampled.posterior_predictive["y"].values.reshape(-1, 3)
    scores = pm.compute_log_likelihood(
        tree, model=model, progressbar=False, compile_kwargs={"mode": "FAST_COMPILE"}
    ).log_likelihood["y"]

    assert predicted.index.equals(NEW.index)
    assert (abs(predicted["mean"] - y.mean(0)) < 4 * y.std(0) / len(y) ** 0.5).all()
    assert (
        abs(predicted["sd"] / y.std(0) - 1) < 2 * np.sqrt((stats.kurtosis(y) + 2) / len(y))
    ).all()
    for side, level in {"lower": 0.1, "upper": 0.9}.items():
        limit, error = predicted[side].values, 4 * np.sqrt(0.09 / len(y))
        assert ((y < limit).mean(0) - error < level).all()
        assert ((y <= limit).mean(0) + error > level).all()
    assert fit.log_density(new).values == pytest.approx(np.log(np.exp(scores).mean(axis=(0, 1))))
    assert fit.predict(NEW, 0.8).equals(predicted)
    assert ba.load(tmp_path / "fit.nc", model=model).predict(NEW, 0.8).equals(predicted)


def test_a_new_process_predicts_the_same_with_a_model_built_on_other_rows(tmp_path):
    linear_fit().save(tmp_path / "fit.nc")
    script = f"""import sys, bayesaudit as ba
print(ba.load("fit.nc").loo().elpd, "pymc" in sys.modules)
sys.path.insert(0, {str(Path(__file__).parent)!r})
from test_prediction import NEW, X, Y, linear
print(ba.load("fit.nc", model=linear(X[:4], Y[:4])).predict(NEW).to_csv())
"""

    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)

    fit = linear_fit()
    assert printed == f"{fit.loo().elpd} False\n{fit.predict(NEW).to_csv()}\n"


def test_rows_keep_their_labels_and_a_missing_predictor_gives_nan():
    fit, gaps = linear_fit(), NEW.assign(x=[-1.0, np.nan, 2.0])

    predicted, simulated = fit.predict(gaps), fit.simulate(gaps, seed=0)

    assert predicted.loc["a"].isna().all()
    assert predicted.drop("a").values == pytest.approx(fit.predict(NEW).drop("a").values)
    assert simulated["y"].isna().tolist() == [False, True, False]
    assert fit.log_density(simulated).isna().tolist() == [False, True, False]
    assert fit.predict(gaps.loc[["a"]]).isna().all(axis=None)
    assert fit.predict(NEW[:0]).shape == (0, 4)
    assert fit.predict({"x": 2.0}).values[0] == pytest.approx(predicted.loc["b"].values)


def test_a_matrix_of_predictors_is_taken_whole_or_by_its_coords():
    with pm.Model(coords={"term": ["u", "v"]}) as model:
        design = pm.Data("design", np.column_stack([X, NOISE]), dims=("row", "term"))
        pm.Normal("y", design @ pm.Normal("b", dims="term"), observed=Y, dims="row")
    fit, new = with_draws(model), pd.DataFrame({"v": [1.0, 0.0], "u": [3.0, 2.0]})

    expected = new[["u", "v"]].values @ slopes(fit).mean(axis=0)

    for data in (new, {"design": new}, {"design": new[["u", "v"]].values}):
        assert fit.predict(data)["mean"].values == pytest.approx(expected)
    with pytest.raises(ba.InputError, match=r"needs \(rows, 2\)"):
        fit.predict({"design": np.ones((2, 3))})


def test_several_observed_variables_are_named_and_scored_together():
    def both(b, x):
        first = pm.Normal("first", b * x, observed=Y)
        pm.Poisson("second", pm.math.exp(b * pm.Data("z", NOISE) / 4), observed=COUNTS)
        pm.Normal("third", b * first, observed=NOISE)

    fit, new = simple(both), {"x": [2.0], "z": [4.0]}
    b = slopes(fit)
    joint = stats.norm.pdf(1, 2 * b) * stats.poisson.pmf(3, np.exp(b))

    means = fit.predict(new)["mean"].iloc[0].to_dict()

    assert means == pytest.approx({"first": 2 * b.mean(), "second": np.exp(b).mean()})
    assert fit.predict({"first": [3.0]})["mean", "third"].item() == pytest.approx(3 * b.mean())
    assert fit.log_density(new | {"first": [1], "second": [3]}).item() == pytest.approx(
        np.log(joint.mean())
    )
    assert list(fit.simulate(new, seed=0)) == ["x", "z", "first", "second"]


def test_classes_have_probabilities_and_decisions():
    fit = simple(lambda b, x: pm.OrderedLogistic("y", b * x, [-1.0, 1.0], observed=GROUP))
    below = stats.logistic.cdf(np.array([-np.inf, -1, 1, np.inf]) - 2 * slopes(fit)[:, None])

    assert fit.predict_proba(NEW).loc["b"].values == pytest.approx(np.diff(below.mean(axis=0)))
    assert fit.decide(NEW)["decision"].tolist() == fit.predict(NEW).tolist()


def test_a_predictor_is_standardised_as_it_was_in_training(tmp_path):
    fit = simple(lambda b, x: pm.Normal("y", b * (x - x.mean()) / x.std(), observed=Y))
    expected = slopes(fit).mean() * (NEW["x"].values - X.mean()) / X.std()
    pm.set_data({"x": [5.0, 6.0]}, fit.model)

    loaded = ba.load(fit.save(tmp_path / "fit.nc"), model=fit.model)

    assert loaded.predict(NEW).equals(fit.predict(NEW))
    assert fit.predict(NEW)["mean"].values == pytest.approx(expected)


@pytest.mark.parametrize("at", [0, -1])
def test_an_origin_picked_from_the_rows_stays_where_it_was(at):
    fit = simple(lambda b, x: pm.Normal("y", b * (x - x[at]), observed=Y))
    x = np.array([5.0, 6.0])

    np.testing.assert_allclose(fit.predict({"x": x})["mean"], slopes(fit).mean() * (x - X[at]))


def test_a_lag_is_padded_from_the_new_rows():
    fit = simple(lambda b, x: pm.Normal("y", b * pt.concatenate([[x[0]], x[:-1]]), observed=Y))

    predicted = fit.predict({"x": [5.0, 6.0, 7.0]})["mean"]

    np.testing.assert_allclose(predicted, slopes(fit).mean() * np.array([5, 5, 6]))


def test_rows_that_depend_on_each_other_are_taken_as_one_series():
    fit = simple(lambda b, x: pm.Normal("y", b * x.cumsum(), observed=Y))
    x = np.ones(1500)

    assert fit.predict({"x": x})["mean"].values == pytest.approx(slopes(fit).mean() * x.cumsum())
    with pytest.raises(ba.InputError, match="depends on other rows"):
        fit.predict({"x": [1, np.nan]})


def test_a_custom_distribution_is_given_the_new_rows():
    def log_normal(mu, size):
        return pm.math.exp(pm.Normal.dist(mu, size=size))

    fit = simple(lambda b, x: pm.CustomDist("y", b * x, dist=log_normal, observed=np.exp(Y)))
    expected = stats.lognorm.pdf(3, 1, scale=np.exp(2 * slopes(fit))).mean()

    assert fit.log_density({"x": [2.0], "y": [3.0]}).item() == pytest.approx(np.log(expected))
    assert fit.simulate({"x": [0.0, 0.0]}, seed=0)["y"].shape == (2,)


def test_a_predictor_that_was_whole_by_chance_takes_fractions():
    fit = simple(lambda b, _: pm.Normal("y", b * (pm.Data("age", COUNTS) - 1) ** 2, observed=Y))

    assert fit.predict({"age": [1.5]})["mean"].item() == pytest.approx(slopes(fit).mean() / 4)


def test_data_without_rows_keep_their_values_unless_given():
    fit = simple(lambda b, x: pm.Normal("y", b * x + pm.Data("shift", 1.0), observed=Y))

    assert fit.predict({"x": [0.0]})["mean"].item() == pytest.approx(1)
    assert fit.predict({"x": [0.0], "shift": 5})["mean"].item() == pytest.approx(5)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"x": X}, "needs new values of 'group'"),
        ({"x": [1.0], "group": [3]}, "out of range"),
        ({"x": [1.0], "group": [-1]}, "would wrap"),
        ({"x": [1.0], "group": [0.5]}, "must be whole"),
        ({"x": [1.0], "group": ["p"]}, "must hold numbers"),
        ({"x": [np.inf], "group": [0]}, "infinite"),
        ({"x": [1.0, 2.0], "group": [0]}, "same number of rows"),
        (np.ones((2, 2)), "must name"),
    ],
)
def test_bad_new_data_are_refused(data, message):
    with pytest.raises(ba.InputError, match=message):
        _grouped_draws().predict(data)


@functools.cache
def _grouped_draws():
    return with_draws(grouped("Poisson"))


@pytest.mark.parametrize(
    ("likelihood", "message"),
    [
        (lambda b, x: pm.Normal("y", b * x + b * NOISE, observed=Y), r"pm\.Data\('x', x\)"),
        (lambda b, x: pm.Normal("y", b * X, observed=Y), "plain array"),
        (lambda b, x: pm.Normal("y", x + pm.Normal("e", b, shape=N), observed=Y), "'e' has one"),
        (lambda b, x: pm.MvNormal("y", b * x, np.eye(N), observed=Y), "one vector"),
        (lambda b, x: pm.Normal("y", b * x, observed=np.r_[np.nan, Y[1:]]), "leave those rows"),
    ],
)
@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_a_model_tied_to_its_rows_says_what_to_write(likelihood, message):
    with pytest.raises(ba.InputError, match=message):
        simple(likelihood).predict({"x": X})


def test_one_invalid_row_is_refused_and_does_not_spoil_the_others():
    fit = simple(lambda b, x: pm.Poisson("y", pm.math.exp(b) * (x + 10), observed=COUNTS))

    for method in (fit.predict, fit.log_density):
        with pytest.raises(ba.InputError, match="parameter of 'y' invalid"):
            method({"x": [0.0, -11.0], "y": [1, 1]})


def test_a_file_gives_all_that_needs_no_model_and_holds_no_rows(tmp_path):
    fit = linear_fit()

    loaded = ba.load(path := fit.save(tmp_path / "fit.nc"))

    assert loaded.summary().equals(fit.summary().loc[["variance", "a", "b"]])
    assert (loaded.plan, loaded.reasons, loaded.evidence) == (fit.plan, fit.reasons, fit.evidence)
    assert loaded.loo().elpd_i.equals(fit.loo().elpd_i)
    assert list(loaded.to_arviz().children) == ["posterior"]
    assert "variance" in loaded.to_html(tmp_path / "fit.html").read_text()
    assert not any(value.tobytes() in path.read_bytes() for value in [*X, *Y])
    with pytest.raises(ba.InputError, match="model=model"):
        loaded.predict(NEW)
    with pytest.raises(ba.InputError, match="model=model"):
        ba.cross_validate(loaded)


def test_the_rows_are_saved_if_asked_for_and_come_back_with_the_model(tmp_path):
    fit = linear_fit()

    with_rows = ba.load(fit.save(tmp_path / "rows.nc", rows=True))
    whole = ba.load(fit.save(tmp_path / "fit.nc"), model=linear())

    assert with_rows.summary().equals(fit.summary())
    for tree in (with_rows.to_arviz(), whole.to_arviz()):
        assert tree.constant_data["x"].values.tolist() == X.tolist()
        assert tree.observed_data["y"].values.tolist() == Y.tolist()
    assert ba.sensitivity(whole).table.index.equals(fit.summary().index)


def test_another_model_is_refused(tmp_path):
    path = linear_fit().save(tmp_path / "fit.nc")
    with (larger := linear()):
        pm.Normal("extra")

    for model, message in [
        (linear(slope_sd=3.1), "constants of 'b' differ"),
        (larger, "also has 'extra'"),
        (grouped("Poisson"), "has no 'variance'"),
    ]:
        with pytest.raises(ba.InputError, match=message):
            ba.load(path, model=model)


def test_a_loaded_probability_is_not_compared_with_a_density(tmp_path):
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 3, 1), observed=COUNTS)
    fits = {"counts": ba.fit(model, seed=0), "numbers": linear_fit()}
    fits = {name: ba.load(fit.save(tmp_path / "fit.nc")) for name, fit in fits.items()}

    with pytest.raises(ba.InputError, match="density"):
        ba.compare(fits)


def test_data_without_rows_can_be_changed_where_they_scale_a_statistic():
    fit = simple(lambda b, x: pm.Normal("y", b * x / (pm.Data("k", 2.0) * x.std()), observed=Y))
    x = np.array([1.0, 2.0, 4.0])

    for given, k in [({}, 2), ({"k": 5.0}, 5)]:
        expected = slopes(fit).mean() * x / (k * X.std())
        np.testing.assert_allclose(fit.predict({"x": x} | given)["mean"], expected)


def test_a_likelihood_whose_first_parameter_is_fixed_is_drawn_for_all_draws_at_once():
    p, trials = pt.dscalar(), pt.lvector()
    batch = Batch([p], [trials], [pm.Binomial.dist(trials, p, size=trials.shape)])
    chances, counts = np.tile([0.2, 0.7], 2000), np.array([10, 100])
    (values,) = batch(4000, [chances], [counts], np.random.default_rng(0))
    truth = stats.binom(counts, chances[:, None])
    scores = (values - truth.mean()) / truth.std()

    assert batch._can_vectorise
    np.testing.assert_allclose(scores.mean(axis=0), 0, atol=0.06)
    np.testing.assert_allclose(np.cov(scores.T), np.eye(2), atol=0.08)
