import dataclasses
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesaudit as ba
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.io import parquet_files

L, P = ba.LinearRegression, ba.priors
COLUMNS = ["elpd", "se", "elpd_diff", "dse", "weight", "log_evidence", "probability"]


@pytest.fixture
def data():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(rng.normal(size=(80, 3)), columns=["x", "z", "idle"])
    return frame.assign(y=np.exp(1 + 0.3 * frame.x - 0.3 * frame.z + 0.3 * rng.normal(size=80)))


def models(*formulas):
    return {formula: L(formula) for formula in formulas}


def with_evidence(fit, **changes):
    evidence = dataclasses.replace(fit.log_evidence(), **changes)
    return dataclasses.replace(fit, solution=dataclasses.replace(fit.solution, evidence=evidence))


def test_the_table_agrees_with_arviz_and_with_each_fit(data):
    import arviz as az

    comparison = ba.compare(models("y ~ 1", "y ~ x", "y ~ z", "y ~ z + idle"), data)
    table = comparison.table
    theirs = az.compare({name: fit.loo() for name, fit in comparison.fits.items()}, round_to="none")
    assert list(table.columns) == COLUMNS
    assert list(table.index) == list(theirs.index)
    assert comparison.best == theirs.index[0]
    np.testing.assert_allclose(table[COLUMNS[:4]], theirs[COLUMNS[:4]].astype(float), atol=1e-9)
    np.testing.assert_allclose(table["weight"], theirs["weight"], atol=2e-3)
    evidence = [ba.fit(L(name), data).log_evidence().value for name in table.index]
    np.testing.assert_allclose(table["log_evidence"], evidence)
    np.testing.assert_allclose(table["probability"], special.softmax(evidence))


def test_exact_fits_are_compared_without_arviz_or_pymc():
    script = (
        "import sys, bayesaudit as ba; d = ba.example('penguins').dropna();"
        "m = {f: ba.LinearRegression('body_mass_g ~ ' + f) for f in ('sex', 'species')};"
        "repr(ba.compare(m, d)); print({'arviz', 'pymc', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_all_models_lose_the_union_of_their_missing_rows(data):
    data.loc[:2, "x"] = data.loc[2:6, "z"] = data.loc[10:, "idle"] = np.nan
    with pytest.warns(ba.InferenceWarning, match="7 of 80 rows .* 'x', 'z'") as caught:
        comparison = ba.compare(models("y ~ x", "y ~ z"), data)
    assert len(caught) == 1
    assert {(fit.n_rows, fit.n_dropped) for fit in comparison.fits.values()} == {(73, 7)}
    assert list(comparison.pointwise.index) == list(range(7, 80))
    clean = ba.compare(models("y ~ x", "y ~ z"), data.iloc[7:])
    pd.testing.assert_frame_equal(comparison.table, clean.table)


@pytest.mark.parametrize("options", [{}, {"by": "cv", "groups": "site", "folds": 3}])
def test_a_file_read_in_blocks_loses_the_same_rows(data, tmp_path, monkeypatch, options):
    data.loc[:2, "x"] = data.loc[70:, "z"] = np.nan
    data.assign(site=data.index % 7).to_parquet(path := tmp_path / "rows.parquet")
    tables = []
    for most in (np.inf, 0):
        monkeypatch.setattr(parquet_files, "MAX_WHOLE_BYTES", most)
        with pytest.warns(ba.InferenceWarning, match="13 of 80"):
            comparison = ba.compare(models("y ~ x", "log(y) ~ z"), path, seed=0, **options)
        assert comparison.fits["y ~ x"].problem.dataset.in_memory == bool(most)
        tables.append(comparison.table)
    pd.testing.assert_frame_equal(*tables)


@pytest.mark.parametrize("by", ["loo", "evidence", "cv"])
def test_a_change_of_units_in_the_formula_changes_no_score(data, by):
    same = models("y ~ x", "I(1000 * y) ~ x", "I(5 - y / 7) ~ x", "scale(y) ~ x")
    table = ba.compare(same, data, by=by, seed=0).table
    assert np.ptp(table["elpd"]) < 1e-8
    np.testing.assert_allclose(table[["weight", "probability"]], 0.25, atol=1e-3)


def test_a_log_response_gains_its_jacobian(data):
    comparison = ba.compare(models("y ~ x + z", "log(y) ~ x + z"), data)
    fit, jacobian = ba.fit(L("log(y) ~ x + z"), data), -np.log(data.y).sum()
    best = comparison.table.iloc[0]
    assert best.name == "log(y) ~ x + z"
    assert best["log_evidence"] == pytest.approx(fit.log_evidence().value + jacobian)
    assert best["elpd"] == pytest.approx(fit.leave_one_out.log_density.sum() + jacobian)


def test_fits_give_the_table_that_their_models_give(data):
    given = models("y ~ x", "log(y) ~ z")
    fits = {name: ba.fit(model, data) for name, model in given.items()}
    for by in ("loo", "evidence", "cv"):
        expected = ba.compare(given, data, by=by, seed=1).table
        pd.testing.assert_frame_equal(ba.compare(fits, by=by, seed=1).table, expected)
    mixed = ba.compare({**given, "y ~ x": fits["y ~ x"]}, data)
    assert mixed.fits["y ~ x"] is fits["y ~ x"]


def test_the_same_response_under_another_name_compares(data):
    fits = {"named": ba.fit(L("y ~ x"), data.rename(index=str))}
    fits["arrays"] = ba.fit(L(), (data[["x"]].to_numpy(), data.y.rename("mass")))
    assert np.ptp(ba.compare(fits).table["elpd"]) < 1e-9


@pytest.mark.parametrize("by", ["loo", "evidence", "cv"])
@pytest.mark.parametrize("other", ["z ~ x", "I(z**2) ~ x"])
def test_different_responses_are_refused(data, by, other):
    with pytest.raises(ba.InputError, match="different responses"):
        ba.compare(models("y ~ x", other), data, by=by)


@pytest.mark.parametrize("rows", [slice(1, 80), slice(1, 79), slice(78, None, -1)])
@pytest.mark.parametrize("formula", ["y ~ z", "log(y) ~ z"])
def test_fits_on_different_rows_are_refused(data, rows, formula):
    fits = {"a": ba.fit(L("y ~ x"), data.iloc[:79]), "b": ba.fit(L(formula), data.iloc[rows])}
    with pytest.raises(ba.InputError, match="same rows"):
        ba.compare(fits)


def test_data_that_a_fit_was_not_made_on_is_not_ignored(data):
    with pytest.raises(ba.InputError, match="other rows"):
        ba.compare({"fit": ba.fit(L("y ~ x"), data)}, data.assign(y=data.z))
    with pytest.raises(ba.InputError, match="fitted on 50 rows"):
        ba.compare({"a": ba.fit(L("y ~ x"), data.iloc[:50])}, data.iloc[50:])


def test_fits_on_other_values_under_the_same_labels_are_refused(data):
    other = data.assign(y=data.y.to_numpy()[::-1])
    with pytest.raises(ba.InputError, match="same rows"):
        ba.compare({"a": ba.fit(L("y ~ x"), data), "b": ba.fit(L("log(y) ~ x"), other)})


def test_nearly_equal_models_cannot_be_told_apart_ahead_of_any_weight(data):
    comparison = ba.compare(models("y ~ x", "y ~ x + idle"), data)
    gap, error = comparison.table.iloc[1][["elpd_diff", "dse"]]
    assert comparison.notes[0].startswith("Cannot tell apart")
    assert f"{-gap:.3g} ± {error:.2g}" in comparison.notes[0]
    assert repr(comparison).index("Cannot tell apart") < repr(comparison).index("weight")
    assert not ba.compare(models("log(y) ~ x + z", "log(y) ~ 1"), data).notes


def test_it_says_when_loo_and_the_evidence_disagree(data):
    vague = L("y ~ x + z", prior=P.Normal(0, 1e30, P.HalfNormal(3)))
    pair = {"vague": vague, "small": L("y ~ x")}
    by_loo, by_evidence = ba.compare(pair, data), ba.compare(pair, data, by="evidence")
    assert (by_loo.best, by_evidence.best) == ("vague", "small")
    assert any("disagree" in note for note in by_loo.notes)
    assert any("disagree" in note for note in by_evidence.notes)


def test_a_gap_within_its_error_is_no_disagreement(data):
    vague = L("y ~ x + z", prior=P.Normal(0, 1e30, P.HalfNormal(3)))
    pair = {"vague": vague, "padded": L("y ~ x + z + idle + I(idle**2)")}
    comparison = ba.compare(pair, data)
    assert comparison.best == "vague" != comparison.table["log_evidence"].idxmax()
    assert not any("disagree" in note for note in comparison.notes)


def test_the_evidence_finds_the_degree_of_a_noisy_cubic():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 100)
    frame = pd.DataFrame({"x": x, "y": 1 - x + 0.5 * x**2 + x**3 + rng.normal(size=100)})
    degrees = {degree: L(f"y ~ poly(x, {degree})") for degree in range(1, 10)}
    assert ba.compare(degrees, frame, by="evidence").best == 3


@pytest.mark.parametrize("prior", [P.Flat(), P.ZellnerG(), P.Ridge(1.0)], ids=str)
def test_an_improper_prior_is_kept_out_of_bayes_factors(data, prior):
    given = models("y ~ x", "y ~ z") | {"odd": L("y ~ x + z", prior=prior)}
    comparison = ba.compare(given, data)
    assert comparison.best == "odd"
    assert comparison.table.loc["odd", ["log_evidence", "probability"]].isna().all()
    assert comparison.table["probability"].sum() == pytest.approx(1)
    with pytest.raises(ba.InputError, match="'odd' is kept out"):
        ba.compare(given, data, by="evidence")


def test_g_priors_compare_among_themselves(data):
    given = {terms: L(f"y ~ {terms}", prior=P.ZellnerG()) for terms in ("1", "x")}
    table = ba.compare(given, data, by="evidence").table
    r2 = np.corrcoef(data.x, data.y)[0, 1] ** 2
    expected = 39 * np.log(81) - 39.5 * np.log(1 + 80 * (1 - r2))
    assert table["log_evidence"]["x"] - table["log_evidence"]["1"] == pytest.approx(expected)


def test_a_failed_estimate_or_a_lone_bound_is_kept_out_of_bayes_factors(data):
    fits = {name: ba.fit(model, data) for name, model in models("y ~ x", "y ~ z").items()}
    strong = ba.fit(L("y ~ x + z"), data)
    with pytest.warns(ba.InferenceWarning, match="failed: too few draws"):
        failed = ba.compare(
            fits | {"s": with_evidence(strong, failure="too few draws.")}, by="evidence"
        )
    low = with_evidence(strong, is_bound=True, value=-1e4)
    bounded = ba.compare(fits | {"s": low}, by="evidence")
    for comparison in (failed, bounded):
        assert comparison.table.index[-1] == "s"
        assert np.isnan(comparison.table.loc["s", "probability"])
        assert comparison.weights.sum() == pytest.approx(1)
    bounds = ba.compare({name: with_evidence(fit, is_bound=True) for name, fit in fits.items()})
    assert bounds.table["probability"].notna().all()
    assert any("lower bound" in note for note in bounds.notes)


def test_a_bound_above_the_true_evidences_beats_them(data):
    weak, strong = ba.fit(L("y ~ 1"), data), ba.fit(L("y ~ x + z"), data)

    ranked = ba.compare({"w": weak, "s": with_evidence(strong, is_bound=True)}, by="evidence")

    assert ranked.best == "s"
    assert any("at least" in note for note in ranked.notes)


@pytest.mark.filterwarnings("ignore::bayesaudit.errors.InferenceWarning")
def test_a_bridge_from_100_draws_of_60_parameters_gets_no_probability():
    values = np.random.default_rng(0).normal(size=(300, 59))
    data = values[:, 1:], values[:, 0]
    fits = {sd: ba.fit(L(noise_sd=sd), data) for sd in (1.0, 2.0)}
    fits["few"] = ba.fit(L(), data, method="nuts", draws=50, chains=2, seed=0)
    comparison = ba.compare(fits, by="evidence")
    assert comparison.table.loc["few", ["log_evidence", "probability"]].isna().all()
    assert any("'few' is kept out" in note and "failed" in note for note in comparison.notes)


def test_the_order_by_evidence_survives_probabilities_that_underflow():
    x = np.linspace(0, 1, 2000)
    frame = pd.DataFrame({"x": x, "y": 30 * x**2 + np.sin(1e4 * x)})
    given = models("y ~ 1", "y ~ x", "y ~ I(x**2)")
    assert list(ba.compare(given, frame, by="evidence").table.index) == list(given)[::-1]


@pytest.mark.parametrize("by", ["loo", "evidence"])
def test_predictions_are_those_of_the_mixture(data, by):
    prior = P.NormalInverseGamma(0, 4, 2, 1)
    comparison = ba.compare({t: L(f"y ~ {t}", prior=prior) for t in "xz"}, data, by=by)
    new = pd.DataFrame({"x": [3, -1, np.nan], "z": [3.0, 2, 0]}, index=[*"abc"])
    predicted, weights = comparison.predict(new, interval=0.9), comparison.weights
    assert weights.min() > 1e-3
    assert predicted.loc["c"].isna().all()
    each = [comparison.fits[name].predict(new.iloc[:2]) for name in weights.index]
    mean, sd = (np.column_stack([table[key] for table in each]) for key in ("mean", "sd"))
    np.testing.assert_allclose(predicted["mean"][:2], mean @ weights)
    student = stats.t(84, mean, sd * np.sqrt(82 / 84))
    for limit, probability in (("lower", 0.05), ("upper", 0.95)):
        reached = student.cdf(predicted[limit].to_numpy()[:2, None]) @ weights
        np.testing.assert_allclose(reached, probability, atol=1e-9)
    density = comparison.log_density(new.assign(y=2.0))[:2]
    np.testing.assert_allclose(np.exp(density), student.pdf(2.0) @ weights)


@pytest.mark.parametrize("written", ["log(y)", "sqrt(y)", "I(-log(y))"])
def test_models_on_different_scales_predict_the_column_itself(data, written):
    comparison = ba.compare(models("y ~ x", f"{written} ~ z"), data)
    assert comparison.weights.min() > 0.05
    predicted = comparison.predict(data[["x", "z"]].iloc[:1], interval=0.8).iloc[0]
    grid = np.linspace(predicted["lower"], predicted["upper"], 400)
    density = np.exp(comparison.log_density(data.iloc[[0] * 400].assign(y=grid)))
    assert np.trapezoid(density, grid) == pytest.approx(0.8, abs=2e-3)
    assert predicted["lower"] < predicted["mean"] < predicted["upper"]


def test_cross_validation_scores_every_model_on_the_same_folds(data):
    given = models("y ~ x", "y ~ x + z")
    comparison = ba.compare(given, data, by="cv", folds=4, loss="squared", seed=5)
    each = {
        n: ba.cross_validate(m, data, folds=4, loss="squared", seed=5) for n, m in given.items()
    }
    for name, result in each.items():
        assert comparison.table.loc[name, "elpd"] == pytest.approx(-80 * result.mean)
        assert comparison.table.loc[name, "se"] == pytest.approx(80 * result.se)
    gaps = each["y ~ x"].pointwise - each["y ~ x + z"].pointwise
    assert comparison.table.loc["y ~ x", "dse"] == pytest.approx(80 * gaps.sem())
    pd.testing.assert_frame_equal(
        comparison.predict(data), comparison.fits["y ~ x + z"].predict(data)
    )


def test_generative_and_discriminative_classifiers_share_scores_but_not_evidence(data):
    data["kind"] = np.where(data.y > data.y.median(), "high", "low")
    given = {
        "generative": ba.GaussianClassifier("kind ~ x + z"),
        "logistic": ba.LogisticRegression("kind ~ x + z"),
    }
    comparison = ba.compare(given, data, seed=0)
    assert np.ptp(comparison.table["elpd"]) < 4
    assert np.isnan(comparison.table.loc["generative", "log_evidence"])
    assert comparison.table["probability"].isna().all()
    mixed = sum(w * comparison.fits[n].predict_proba(data) for n, w in comparison.weights.items())
    pd.testing.assert_frame_equal(comparison.predict_proba(data), mixed)
    assert (comparison.predict(data) == mixed.idxmax(axis=1)).all()
    with pytest.raises(ba.InputError, match="joint evidence"):
        ba.compare(comparison.fits, by="evidence")
    others = {terms: ba.GaussianClassifier(f"kind ~ {terms}") for terms in "xz"}
    with pytest.raises(ba.InputError, match="joint evidence"):
        ba.compare(others, data, by="evidence")


def test_a_classifier_and_a_regression_of_one_column_are_refused(data):
    data["high"] = (data.y > 3).astype(int)
    with pytest.raises(ba.InputError, match="probabilities of classes"):
        ba.compare({"a": L("high ~ x"), "b": ba.GaussianClassifier("high ~ x")}, data)


def test_mixtures_are_compared_over_the_number_of_components():
    values = np.random.default_rng(0).normal(size=12) + np.repeat([0, 40], 6)
    given = {count: ba.GaussianMixture(count) for count in (1, 2)}
    comparison = ba.compare(given, values, by="evidence", seed=0)
    assert comparison.best == 2
    assert list(comparison.predict(values)) == [0] * 6 + [1] * 6


def test_a_pymc_model_compares_with_a_built_in_one(data):
    import pymc as pm

    with pm.Model() as own:
        pm.Normal("seen", pm.Normal("level", 0, 5), 1.5, observed=data.y.to_numpy())
    given = {"own": own, "built in": ba.GaussianMean("y", prior=P.Normal(0, 25), noise_sd=1.5)}
    for by in ("loo", "cv"):
        table = ba.compare(given, data, by=by, seed=0, **{"folds": 2} if by == "cv" else {}).table
        assert np.ptp(table["log_evidence"]) < 0.05
        assert np.ptp(table["elpd"]) < 0.3
    squared = ba.compare(given, data, by="cv", folds=2, loss="squared", seed=0).table["elpd"]
    assert squared["own"] == pytest.approx(squared["built in"], rel=0.01)


def test_a_pymc_model_of_whole_numbers_compares_with_one_of_classes():
    import pymc as pm

    tosses = np.array([1, 0, 1, 1, 0, 1, 1, 1, 0, 1])
    with pm.Model() as own:
        pm.Bernoulli("toss", pm.Beta("p", 2, 2), observed=tosses)
    fits = {
        "own": ba.fit(own, seed=0),
        "built in": ba.fit(ba.Proportion(prior=P.Beta(2, 2)), tosses),
    }
    assert np.ptp(ba.compare(fits).table["log_evidence"]) < 0.05


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        ({}, {}, "dict"),
        ([L("y ~ x")], {}, "dict"),
        ({"a": "y ~ x"}, {}, "model must be"),
        ({"a": L("y ~ x")}, {"by": "waic"}, "by='waic'"),
        ({"a": L("y ~ x")}, {"folds": 5}, "by='cv'"),
        ({"a": L("y ~ x")}, {"method": "map"}, "'a' can't be ranked by LOO"),
        (models("y ~ x", "log(y) ~ x"), {"by": "cv", "loss": "squared"}, "different units"),
    ],
)
def test_bad_arguments_are_named(data, given, options, message):
    with pytest.raises(ba.InputError, match=message):
        ba.compare(given, data, **options)


def test_a_fit_loses_the_rows_that_another_model_misses(data):
    data.loc[:2, "z"] = np.nan
    with pytest.warns(ba.InferenceWarning, match="3 of 80 rows"):
        mixed = ba.compare({"y ~ x": ba.fit(L("y ~ x"), data), **models("y ~ z")}, data)
    expected = ba.compare(models("y ~ x", "y ~ z"), data.dropna())
    pd.testing.assert_frame_equal(mixed.table, expected.table)


def test_a_proportion_compares_with_classifiers_and_not_with_densities(data):
    data = data.assign(high=(data.y > 3).astype(int))
    null, classifier = ba.Proportion("high"), ba.GaussianClassifier("high ~ x")
    comparison = ba.compare({"null": null, "x": classifier}, data)
    comparison.table["weight"] = [0.75, 0.25]
    each = {
        "null": (data.high.sum() + 1) / 82,
        "x": ba.fit(classifier, data).predict_proba(data)[1],
    }
    expected = sum(comparison.weights[name] * chance for name, chance in each.items())
    np.testing.assert_allclose(comparison.predict_proba(data)[1], expected)
    with pytest.raises(ba.InputError, match="probabilities of classes"):
        ba.compare({"null": null, "line": L("high ~ x")}, data)


def test_averaged_proportions_predict_as_one_does():
    priors = {"flat": P.Beta(1, 1), "fair": P.Beta(2, 2)}
    tosses = {name: ba.Proportion(prior=prior) for name, prior in priors.items()}
    predicted = ba.compare(tosses, [1, 1, 1], by="evidence").predict([1])
    mean = (4 / 5 / 4 + 5 / 7 / 5) / (1 / 4 + 1 / 5)
    np.testing.assert_allclose(predicted.iloc[0], [mean, np.sqrt(mean * (1 - mean)), 0, 1])


def test_a_maximised_evidence_is_not_set_beside_an_integrated_one(data):
    comparison = ba.compare(
        {"tuned": L("y ~ x + z", prior=P.EmpiricalBayes()), **models("y ~ x")}, data
    )
    assert comparison.table["probability"].isna().all()
    assert any("maximum evidence" in note for note in comparison.notes)


@pytest.mark.parametrize(("by", "column"), [("evidence", "log_evidence"), ("loo", "elpd")])
def test_names_that_are_numbers_lie_along_the_axis(data, by, column):
    comparison = ba.compare({k: L(f"y ~ poly(x, {k})") for k in (3, 1, 2)}, data, by=by)
    scores = comparison.table[column].sort_index()
    drawn = comparison.plot().axes[0].lines[0].get_xydata()
    np.testing.assert_allclose(drawn, np.column_stack([[1, 2, 3], scores - scores.max()]))


@pytest.mark.filterwarnings("ignore::bayesaudit.InferenceWarning")
@pytest.mark.parametrize("fault", [-np.inf, np.nan])
def test_a_constant_row_scores_that_constant_and_an_undefined_one_is_named(data, fault):
    fit = ba.fit(L("y ~ x", noise_sd=1.0), data)

    class Faulty(type(fit.problem)):
        def log_likelihood(self, draws, rows):
            values = super().log_likelihood(draws, rows)
            values[:, rows.index == 0] = -1.5
            values[7, rows.index == 2] = fault
            return values

    problem = Faulty(
        **{f.name: getattr(fit.problem, f.name) for f in dataclasses.fields(fit.problem)}
    )
    posterior = SampledPosterior(problem, fit.posterior.sample(np.random.default_rng(0), 1000))
    solution = dataclasses.replace(fit.solution, posterior=posterior)
    faulty = dataclasses.replace(fit, problem=problem, solution=solution)
    with pytest.warns(ba.InferenceWarning, match="row '?2'? is zero or undefined"):
        comparison = ba.compare({"faulty": faulty, "sound": fit})
    assert comparison.pointwise.loc[0, "faulty"] == pytest.approx(-1.5)
    assert np.isfinite(comparison.table).all(axis=None)


@pytest.mark.filterwarnings("ignore::bayesaudit.InferenceWarning")
def test_a_rejected_fit_has_no_loo_and_no_rank(data, tmp_path):
    rejected = ba.fit(L("y ~ x + I(x + z / 20)"), data, method="advi", seed=0)
    assert rejected.verdict == "reject"
    for refused in (
        rejected.loo,
        lambda: ba.sensitivity(rejected),
        lambda: ba.compare({1: rejected}),
    ):
        with pytest.raises(ba.InputError, match="this fit is rejected"):
            refused()

    with pytest.warns(ba.InferenceWarning, match="'bad' is rejected, so it has no LOO"):
        comparison = ba.compare({"bad": rejected, **models("y ~ 1")}, data)

    assert comparison.table.loc["bad", ["elpd", "elpd_diff", "weight"]].isna().all()
    assert comparison.best == "y ~ 1"
    assert "has no LOO" in comparison.to_html(tmp_path / "page.html").read_text(encoding="utf-8")


def test_ard_is_tuned_again_without_each_row_and_gains_nothing_from_noise():
    from sklearn.model_selection import LeaveOneOut

    values = np.random.default_rng(0).normal(size=(40, 13))
    pair, tuned = (values[:, 1:], values[:, 0]), L(prior=P.ARD())
    table = ba.compare({"tuned": tuned, "plain": L()}, pair).table
    held_out = ba.cross_validate(tuned, pair, folds=LeaveOneOut()).pointwise
    assert table.loc["tuned", "elpd"] == pytest.approx(-held_out.sum())
    assert table.loc["tuned", "elpd"] == pytest.approx(ba.fit(tuned, pair).loo().elpd)
    assert np.isnan(table.loc["tuned", "log_evidence"])
