import io
import sys
import time
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn import linear_model, metrics, pipeline, preprocessing, svm, tree
from sklearn import model_selection as ms
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer

import bayesaudit as ba
from bayesaudit.data import dataset
from bayesaudit.data.dataset import StreamedDataset
from bayesaudit.io import parquet_files
from bayesaudit.io.inputs import source_of
from bayesaudit.io.selection import ColumnSelection
from bayesaudit.progress import timer_shown, with_progress
from bayesaudit.workflows.family_fits import as_fit
from bayesaudit.workflows.fitting import fit_problem
from bayesaudit.workflows.validation import parallel
from bayesaudit.workflows.validation.candidates import EncodedData

L, P = ba.LinearRegression, ba.priors
FIVE = ms.KFold(5, shuffle=True, random_state=0)


def sample(rows=50, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["x", "z"])
    data["g"] = np.array(["a", "b", "c"])[np.arange(rows) % 3]
    data["w"] = rng.uniform(0.5, 2, rows)
    data["y"] = 1 + 2 * data.x - data.z + rng.normal(size=rows)
    return data.assign(kind=np.where(data.y > 1, "ill", "well"))


def refitted(model, data, splitter, loss="log"):
    losses = np.full(len(data), np.nan)
    for train, test in splitter if isinstance(splitter, list) else splitter.split(data):
        fit = as_fit(fit_problem(model.on(data.iloc[train]), "auto", np.random.default_rng(0)))
        held = data.iloc[test]
        if loss == "log":
            losses[test] = -fit.log_density(held)
        else:
            losses[test] = (fit.predict(held)["mean"] - held.y) ** 2
    return losses


MODELS = [
    L("y ~ x*z + g"),
    L("y ~ 0 + x + z", noise_sd=2.0),
    L("y ~ x + z", weights="w"),
    L("y ~ x + z", prior=P.NormalInverseGamma(0, 4, 2, 1)),
    L("y ~ x + z", prior=P.ZellnerG()),
    L("y ~ x + g", prior=P.Ridge(3.0)),
    L("y ~ x + z", prior=P.Lasso(20.0)),
    L("y ~ x + z", prior=P.EmpiricalBayes()),
    L("y ~ bs(x, df=4) + scale(z) + g"),
    L("y ~ poly(x, 3) + gaussian(z, 3)", prior=P.Ridge(0.5)),
    L("y + z ~ x"),
    ba.GaussianMean("y"),
]


@pytest.mark.parametrize("model", MODELS, ids=range(len(MODELS)))
@pytest.mark.parametrize("outlier", [0.0, 1e12])
def test_the_shortcut_equals_plain_refitting(model, outlier):
    data = sample()
    data.loc[7, "y"] += outlier
    result = ba.cross_validate(model, data, folds=FIVE)
    np.testing.assert_allclose(result.pointwise, refitted(model, data, FIVE), rtol=1e-8)
    assert result.mean == pytest.approx(result.pointwise.mean())
    assert result.se == pytest.approx(result.pointwise.sem())


@pytest.mark.parametrize("prior", [None, P.Ridge(1.0)], ids=str)
def test_a_huge_predictor_leaves_no_trace_in_the_fold_that_holds_it_out(prior):
    data, model = sample(), L("y ~ x + z", prior=prior)
    data.loc[7, "x"] = 1e13
    result = ba.cross_validate(model, data, folds=FIVE, loss="squared")
    np.testing.assert_allclose(result.pointwise, refitted(model, data, FIVE, "squared"), rtol=1e-7)


@pytest.mark.parametrize(
    "splitter", [ms.LeaveOneOut(), ms.TimeSeriesSplit(4, gap=2, max_train_size=20), ms.KFold(2)]
)
def test_any_splitter_equals_plain_refitting(splitter):
    result = ba.cross_validate(L("y ~ x"), sample(), folds=splitter)
    np.testing.assert_allclose(result.pointwise, refitted(L("y ~ x"), sample(), splitter))
    assert result.mean == pytest.approx(result.pointwise.mean())


def test_a_row_held_out_several_times_gets_its_mean_loss():
    data, splits = (
        sample(300),
        list(ms.ShuffleSplit(12, test_size=0.5, random_state=0).split(range(300))),
    )
    each = [ba.cross_validate(L("y ~ x"), data, folds=[split]).pointwise for split in splits]
    result = ba.cross_validate(L("y ~ x"), data, folds=splits)
    np.testing.assert_allclose(result.pointwise, pd.concat(each, axis=1).mean(axis=1))


@pytest.mark.parametrize("terms", ["x + g", "scale(x) + g"])
@pytest.mark.parametrize("prior", [None, P.Ridge(2.0)], ids=str)
def test_a_fold_that_holds_the_only_rows_of_a_category(terms, prior):
    data, model = sample(), L(f"y ~ {terms}", prior=prior)
    data.loc[[0, 1], "g"] = "rare"
    result = ba.cross_validate(model, data, folds=ms.KFold(5))
    coded = data.assign(rare=(data.g == "rare") * 1.0, g=data.g.replace("rare", "a"))
    if prior is not None:
        expected = refitted(L(f"y ~ {terms} + rare", prior=prior), coded, ms.KFold(5))
        np.testing.assert_allclose(result.pointwise, expected, rtol=1e-8)
    else:
        as_baseline = ba.cross_validate(model, data.replace("rare", "A"), folds=ms.KFold(5))
        np.testing.assert_allclose(result.pointwise, as_baseline.pointwise, rtol=1e-8)
        plain = ba.fit(model, data.iloc[10:]).log_density(data.iloc[2:10])
        np.testing.assert_allclose(result.pointwise[2:10], -plain, rtol=1e-8)


@pytest.mark.parametrize("formula", ["y ~ x + z", "scale(y) ~ x"])
def test_no_held_out_response_reaches_training(formula):
    data = sample()
    spoilt = data.assign(y=data.y.where(data.index != 0, 1e6))
    clean, other = (ba.cross_validate(L(formula), d, folds=ms.KFold(5)) for d in (data, spoilt))
    np.testing.assert_allclose(clean.pointwise[1:10], other.pointwise[1:10], rtol=1e-12)


@pytest.mark.parametrize(("terms", "passes"), [("x + z", 2), ("x + I(x + z/1e5)", 3)])
def test_linear_folds_share_their_passes_over_the_rows(monkeypatch, terms, passes):
    calls, original = [], EncodedData.blocks
    monkeypatch.setattr(EncodedData, "blocks", lambda source: calls.append(1) or original(source))
    given = {lam: L(f"y ~ {terms}", prior=P.Ridge(lam)) for lam in (0.1, 1.0, 10.0)}
    ba.nested_cv(given, sample(503), seed=0)
    assert len(calls) == passes


@settings(max_examples=25)
@given(
    shape=st.sampled_from([(40, 2), (30, 40), (300, 20), (70, 90)]),
    splitter=st.sampled_from(
        [FIVE, ms.TimeSeriesSplit(3), ms.ShuffleSplit(9, test_size=0.1, random_state=0)]
    ),
    likeness=st.sampled_from([1.0, 1e-2, 1e-5]),
    first=st.sampled_from(["", "0 +"]),
    loss=st.sampled_from(["log", "squared"]),
)
def test_every_route_to_a_splits_summary_equals_refitting(shape, splitter, likeness, first, loss):
    values = np.random.default_rng(0).normal(1, 1, size=shape)
    values[:, 1] = values[:, 0] + likeness * values[:, 1]
    data = pd.DataFrame(values).add_prefix("x").assign(y=values[:, 0] + np.sin(range(shape[0])))
    given = {lam: L(f"y ~ {first} .", prior=P.Ridge(lam)) for lam in (1e-3, 10.0)}
    nested = ba.nested_cv(given, data, outer=2, inner=splitter, loss=loss, seed=0)
    for name, model in given.items():
        each = [np.nanmean(refitted(model, data, [split], loss)) for split in splitter.split(data)]
        assert nested.scores[name] == pytest.approx(np.mean(each), rel=1e-8)
        alone = ba.cross_validate(model, data, folds=splitter, loss=loss)
        np.testing.assert_allclose(alone.per_fold["loss"], each, rtol=1e-8)


@pytest.mark.parametrize("method", ["ml", "map", "sgd", "laplace", "nuts"])
def test_other_methods_come_near_the_exact_loss(method):
    run = partial(ba.cross_validate, L("y ~ x + z"), sample(600), folds=2, seed=0)
    assert 0 < abs(run(method=method).mean - run().mean) < 0.02


def test_a_doubtful_method_warns_once():
    data = sample().assign(x=lambda frame: frame.x + 50)
    with pytest.warns(ba.InferenceWarning, match="2 of the fits") as caught:
        result = ba.cross_validate(L("y ~ x"), data, folds=2, method="advi", seed=0)
    assert len(caught) == len(result.notes) == 1


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize("has_intercept", [False, True])
def test_nested_ridge_agrees_with_scikit_learn(has_intercept, is_shuffled):
    estimator = linear_model.Ridge(fit_intercept=has_intercept)
    rng = np.random.default_rng(1)
    X = rng.normal(3, 1, size=(203, 30))
    y = X @ rng.normal(0, 0.2, 30) + rng.normal(size=203)
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
    formula = "y ~ ." if has_intercept else "y ~ 0 + ."
    penalties = np.logspace(0, 3, 8).tolist()
    inner = ms.KFold(4, shuffle=True, random_state=1) if is_shuffled else ms.KFold(4)
    given = {lam: L(formula, prior=P.Ridge(lam)) for lam in penalties}
    ours = ba.nested_cv(given, frame, outer=FIVE, inner=inner, loss="squared")
    search = ms.GridSearchCV(
        estimator, {"alpha": penalties}, cv=inner, scoring="neg_mean_squared_error"
    )
    for fold, (train, test) in enumerate(FIVE.split(X)):
        search.fit(X[train], y[train])
        assert ours.chosen[fold] == search.best_params_["alpha"]
        scores = -search.cv_results_["mean_test_score"]
        np.testing.assert_allclose(ours.inner_scores.iloc[fold], scores, rtol=1e-9)
        errors = (y[test] - search.predict(X[test])) ** 2
        np.testing.assert_allclose(ours.pointwise[test], errors, rtol=1e-8)
    assert ours.best == search.fit(X, y).best_params_["alpha"]


def test_large_shuffled_inner_folds_score_as_plain_refits_do():
    values = np.random.default_rng(0).normal(size=(110_000, 21))
    X, y, three = values[:, :-1], values.sum(axis=1), ms.KFold(3, shuffle=True, random_state=1)
    ours = ba.nested_cv({1: L(prior=P.Ridge(1e4))}, (X, y), outer=FIVE, inner=three, loss="squared")
    train = next(FIVE.split(X))[0]
    theirs = ms.cross_val_score(
        linear_model.Ridge(1e4), X[train], y[train], cv=three, scoring="neg_mean_squared_error"
    )
    assert ours.inner_scores.iloc[0, 0] == pytest.approx(-theirs.mean(), rel=1e-9)


@given(
    rows=st.sampled_from([9, 60]),
    width=st.sampled_from([1, 12]),
    outlier=st.sampled_from([0.0, 1e4, 1e12]),
    loss=st.sampled_from(["log", "squared"]),
)
def test_penalties_that_share_a_decomposition_score_as_they_do_alone(rows, width, outlier, loss):
    values = np.random.default_rng(0).normal(size=(rows, width + 1))
    values[3, 0] += outlier
    data, given = (values[:, :-1], values[:, -1]), {v: L(prior=P.Ridge(v)) for v in (0.01, 30.0)}
    nested = ba.nested_cv(given, data, outer=3, inner=ms.KFold(3), loss=loss, seed=0)
    alone = [ba.cross_validate(m, data, folds=ms.KFold(3), loss=loss).mean for m in given.values()]
    np.testing.assert_allclose(nested.scores, alone, rtol=1e-7)


@pytest.mark.parametrize("loss", ["log", "squared"])
def test_shared_penalties_learn_their_bases_from_each_training_set(loss):
    given = {lam: L("y ~ gaussian(x, 6) + g", prior=P.Ridge(lam)) for lam in (0.01, 1.0)}
    nested = ba.nested_cv(given, sample(), outer=2, inner=FIVE, loss=loss, seed=0)
    alone = [refitted(model, sample(), FIVE, loss).mean() for model in given.values()]
    np.testing.assert_allclose(nested.scores, alone, rtol=1e-8)


@pytest.mark.parametrize("loss", ["log", "squared"])
def test_a_huge_offset_changes_no_loss(loss):
    data = sample().round(3)
    data[["x", "y"]] = (data[["x", "y"]] * 1000).round()
    given = {"default": L("y ~ x + z"), "ridge": L("y ~ x + z", prior=P.Ridge(1.0))}
    near, far = (
        ba.nested_cv(given, data.assign(x=data.x + by, y=data.y + by), loss=loss, seed=0)
        for by in (0, 1e9)
    )
    np.testing.assert_allclose(far.scores, near.scores, rtol=1e-8)
    assert far.mean == pytest.approx(near.mean, rel=1e-8)


def test_on_pure_noise_the_best_inner_score_shows_skill_and_the_nested_one_does_not():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(40, 201))).add_prefix("x").rename(columns={"x200": "y"})
    given = {name: L(f"y ~ {name}", noise_sd=1.0) for name in frame.columns[:-1]}
    nested = ba.nested_cv(given, frame, outer=3, inner=3, loss="squared", seed=0)
    null = ba.cross_validate(L("y ~ 1", noise_sd=1.0), frame, folds=3, loss="squared", seed=0)
    assert nested.scores.min() < 0.9 * null.mean
    assert nested.mean > null.mean


def test_named_losses_and_functions_of_pooled_predictions():
    data, estimator = sample(), linear_model.LinearRegression()
    errors = data.y - ms.cross_val_predict(estimator, data[["x"]], data.y, cv=ms.LeaveOneOut())
    run = partial(ba.cross_validate, L("y ~ x", prior=P.Flat()), data, folds=50)
    np.testing.assert_allclose(run(loss="absolute").pointwise, errors.abs())
    np.testing.assert_allclose(run(loss=lambda true, guess: true - guess).pointwise, errors)
    np.testing.assert_allclose(run(loss=metrics.mean_squared_error).pointwise, errors**2)
    # No single row has a variance, so only pooled predictions have an R².
    r2 = run(loss=metrics.r2_score)
    assert r2.mean == pytest.approx(metrics.r2_score(data.y, data.y - errors))
    rest = [metrics.r2_score(data.y.drop(i), (data.y - errors).drop(i)) for i in range(50)]
    assert r2.se == pytest.approx(np.sqrt(49 * np.var(rest)))


def test_a_pooled_score_of_many_rows_is_jackknifed_in_blocks():
    run = partial(ba.cross_validate, L("y ~ x"), sample(4100), seed=0)
    pooled, each = run(loss=lambda true, guess: np.mean((true - guess) ** 2)), run(loss="squared")
    assert pooled.mean == pytest.approx(each.mean)
    assert pooled.se == pytest.approx(each.se, rel=0.15)


def test_losses_of_classifiers():
    data, model = sample(80), ba.GaussianClassifier("kind ~ x")
    held = [ba.fit(model, data.iloc[a]).predict_proba(data.iloc[b]) for a, b in FIVE.split(data)]
    ill, is_ill = pd.concat(held).sort_index()["ill"], data.kind == "ill"
    costs = pd.DataFrame({"well": [0, 9], "ill": [1, 0]}, index=["well", "ill"])
    for loss, expected in [
        ("log", -np.log(np.where(is_ill, ill, 1 - ill))),
        ("zero_one", (ill > 0.5) != is_ill),
        ("squared", (ill - is_ill) ** 2),
        (costs, np.where(ill > 0.1, ~is_ill, 9 * is_ill)),
        (lambda true, guess: true != guess, (ill > 0.5) != is_ill),
        (lambda true, probabilities: probabilities["ill"], ill),
    ]:
        result = ba.cross_validate(model, data, folds=FIVE, loss=loss)
        np.testing.assert_allclose(result.pointwise, expected, atol=1e-12)


def test_a_model_with_labels_only_has_no_log_loss():
    run = partial(ba.cross_validate, ba.LinearDiscriminant("kind ~ x + z"), sample(), seed=0)
    assert run(loss="zero_one").mean == run(loss=[[0, 1], [1, 0]]).mean < 0.3
    with pytest.raises(ba.InputError, match="probabilit"):
        run()


@pytest.mark.parametrize(
    ("model", "method"),
    [(ba.GaussianClassifier("kind ~ x"), "auto"), (ba.LogisticRegression("kind ~ x"), "map")],
)
def test_a_class_that_training_never_saw_has_a_finite_loss(model, method):
    data = sample()
    data.loc[0, "kind"] = "rare"
    losses = ba.cross_validate(model, data, folds=3, method=method, seed=0).pointwise
    assert np.isfinite(losses).all()
    assert losses.idxmax() == 0


def test_a_mixture_is_scored_by_its_density():
    data, model = sample(), ba.GaussianMixture(1, ["x", "y"])
    result = ba.cross_validate(model, data, folds=FIVE)
    np.testing.assert_allclose(result.pointwise, refitted(model, data, FIVE))
    with pytest.raises(ba.InputError, match="only a density"):
        ba.cross_validate(model, data, loss="squared")


@pytest.mark.parametrize(
    ("estimator", "target", "loss", "scoring"),
    [
        (linear_model.Lasso(0.1), "y", "squared", "neg_mean_squared_error"),
        (linear_model.Ridge(), "y", "absolute", "neg_mean_absolute_error"),
        (linear_model.LogisticRegression(), "kind", "log", "neg_log_loss"),
        (svm.SVC(), "kind", "zero_one", "accuracy"),
    ],
)
def test_estimators_score_as_scikit_learn_scores_them(estimator, target, loss, scoring):
    data = sample()
    X, y = data[["x", "z"]], data[target]
    steps = pipeline.make_pipeline(preprocessing.StandardScaler(), estimator)
    theirs = (scoring == "accuracy") - ms.cross_val_score(steps, X, y, cv=FIVE, scoring=scoring)
    ours = ba.cross_validate(steps, (X, y), folds=FIVE, loss=loss)
    np.testing.assert_allclose(ours.per_fold["loss"], theirs, atol=1e-9)
    assert not hasattr(estimator, "n_features_in_")


def test_the_log_loss_of_a_regressor_needs_its_distribution():
    data = sample()
    X, y, (train, test) = data[["x"]], data.y, next(FIVE.split(data))
    run = partial(ba.cross_validate, data=(X, y), folds=FIVE)
    fitted = linear_model.BayesianRidge().fit(X.iloc[train], y[train])
    expected = -stats.norm.logpdf(y[test], *fitted.predict(X.iloc[test], return_std=True))
    np.testing.assert_allclose(run(linear_model.BayesianRidge()).pointwise[test], expected)
    steps = pipeline.make_pipeline(preprocessing.StandardScaler(), ba.BayesianRegressor())
    np.testing.assert_allclose(run(steps).pointwise, run(L()).pointwise)
    with pytest.raises(ba.InputError, match="loss='squared'"):
        run(linear_model.Ridge())


def test_models_and_estimators_compete_and_a_seed_fixes_both():
    data = sample()
    given = {"tree": tree.ExtraTreeRegressor(), "linear": L()}
    run = partial(ba.compare, given, (data[["x", "z"]], data.y), by="cv", loss="squared")
    assert run(seed=1).best == "linear"
    assert run(seed=1).table.equals(run(seed=1).table)
    assert not run(seed=1).table.equals(run(seed=2).table)


def test_rows_keep_their_labels_and_positions_count_the_input():
    data = sample().set_axis(range(100, 50, -1))
    data.iloc[3, 0] = np.nan
    folds = np.arange(50) % 4
    with pytest.warns(ba.InferenceWarning, match="1 of 50"):
        result = ba.cross_validate(L("y ~ x"), data, folds=ms.PredefinedSplit(folds))
    expected = refitted(L("y ~ x"), data.dropna(), ms.PredefinedSplit(np.delete(folds, 3)))
    np.testing.assert_allclose(result.pointwise, expected)
    assert result.pointwise.index.equals(data.dropna().index)


def spread_over_se(make, **options):
    results = [
        ba.cross_validate(ba.GaussianMean("y", noise_sd=1.0), make(rng), loss="absolute", **options)
        for rng in np.random.default_rng(0).spawn(150)
    ]
    return np.std([each.mean for each in results]) / np.sqrt(np.mean([e.se**2 for e in results]))


def test_the_standard_error_allows_for_groups():
    def make(rng):
        group = np.repeat(np.arange(40), 10)
        return pd.DataFrame({"g": group, "y": rng.normal(size=40)[group] + rng.normal(0, 0.2, 400)})

    assert 0.8 < spread_over_se(make, folds=3, groups="g", seed=0) < 1.2


def test_the_standard_error_allows_for_neighbours_in_time():
    def make(rng):
        return pd.DataFrame({"y": np.convolve(rng.normal(size=1200), np.ones(12), "valid")})

    assert 0.8 < spread_over_se(make, folds=ms.TimeSeriesSplit(3)) < 1.25


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("x + g", {"folds": 4}),
        ("x + g", {"folds": 3, "groups": "g"}),
        ("x + g", {"folds": ms.TimeSeriesSplit(3)}),
        ("x + I(x + z/1e4)", {"folds": ms.KFold(4)}),
        ("x*z*g", {"folds": ms.ShuffleSplit(12, test_size=0.5)}),
    ],
)
def test_a_large_file_is_cross_validated_in_blocks(tmp_path, monkeypatch, terms, options):
    data = sample(500)
    data.loc[17, "x"] = np.nan
    data.to_parquet(path := tmp_path / "rows.parquet")
    run = partial(ba.cross_validate, L(f"y ~ {terms}", weights="w"), seed=0, **options)
    with pytest.warns(ba.InferenceWarning, match="1 of 500"):
        whole = run(path)
    monkeypatch.setattr(parquet_files, "MAX_WHOLE_BYTES", 0)
    monkeypatch.setattr(dataset, "BLOCK_CELLS", 300)
    monkeypatch.setattr(StreamedDataset, "rows", None)
    assert source_of(path, ColumnSelection()).is_large
    with pytest.warns(ba.InferenceWarning, match="1 of 500"):
        streamed = run(path)
    pd.testing.assert_series_equal(streamed.pointwise, whole.pointwise, rtol=1e-9)
    assert streamed.se == pytest.approx(whole.se)


def test_a_files_group_codes_are_not_merged_in_silence(tmp_path):
    sample(48).assign(site=["01", "1", "2", "3"] * 12).to_csv(path := tmp_path / "rows.csv")
    with pytest.raises(ba.InputError, match="01"):
        ba.cross_validate(L("y ~ x"), path, folds=3, groups="site")
    with pytest.raises(ba.InputError, match="Did you mean 'site'"):
        ba.cross_validate(L("y ~ x"), path, folds=3, groups="sitte")


def test_threads_change_no_result(monkeypatch):
    run = partial(ba.cross_validate, L("y ~ poly(x, 2)"), sample(), method="nuts", folds=4, seed=0)
    monkeypatch.setattr(parallel, "_MIN_THREADED_SECONDS", np.inf)
    serial = run()
    monkeypatch.setattr(parallel, "_MIN_THREADED_SECONDS", -1.0)
    np.testing.assert_allclose(run().pointwise, serial.pointwise)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_is_shown_on_a_terminal_only(monkeypatch, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    for _ in with_progress(range(3), 3, "Folds"):
        time.sleep(0.2)
    assert ("Folds" in screen.getvalue()) == is_terminal


@pytest.mark.parametrize("is_terminal", [False, True])
def test_slow_work_shows_one_timer_on_a_terminal(monkeypatch, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    with timer_shown("Quick"):
        pass
    monkeypatch.setattr("bayesaudit.progress._SLOW_SECONDS", 0.0)
    with timer_shown("Outer"), timer_shown("Inner"):
        time.sleep(0.2)
    shown = [title in screen.getvalue() for title in ("Quick", "Outer", "Inner")]
    assert shown == [False, is_terminal, False]


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "at least 2"),
        ({"folds": 2.5}, "whole number"),
        ({"folds": 51}, "at least 51 rows"),
        ({"folds": "ten"}, "splitter"),
        ({"folds": [1, 2]}, "pair"),
        ({"folds": [([0, 1, 2], [2, 3])]}, "twice"),
        ({"folds": ms.GroupKFold(2)}, "groups"),
        ({"folds": 4, "groups": "g"}, "at least 4 groups"),
        ({"folds": FIVE, "groups": "g"}, "both training and test"),
        ({"groups": "gg"}, "Did you mean 'g'"),
        ({"groups": [1, 2]}, "each of the 50 rows"),
        ({"groups": [None, *range(49)]}, "missing in row 0"),
        ({"loss": "sqared"}, "Did you mean 'squared'"),
        ({"loss": "zero_one"}, "for classifiers"),
        ({"loss": lambda true, guess: true[:2]}, "one number for each row"),
        ({"loss": lambda true, guess: true * np.nan}, "row . is NaN"),
        ({"folds": [([0], [1])]}, "In fold 1 of 1"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ba.InputError, match=message):
        ba.cross_validate(L("y ~ x"), sample(), **{"seed": 1} | options)


def test_plots_and_reprs_show_the_result():
    given = {lam: L("y ~ x", prior=P.Ridge(lam)) for lam in (100.0, 0.1, 1.0)}
    nested, plain = ba.nested_cv(given, sample(), seed=0), ba.cross_validate(L("y ~ x"), sample())
    axes = nested.plot().axes[0]
    assert axes.get_xscale() == "log"
    assert list(axes.lines[-2].get_ydata()) == list(nested.scores.sort_index())
    assert list(plain.plot().axes[0].lines[-1].get_ydata()) == list(plain.per_fold["loss"])
    assert f"'{nested.best}'" in repr(nested)
    assert f"{plain.mean:.5g}" in repr(plain)


def test_a_function_of_one_row_is_called_on_each():
    data, model = sample(), L("y ~ x")
    each, whole = (
        ba.cross_validate(model, data, folds=FIVE, loss=loss).pointwise
        for loss in (lambda y, p: max(y - p, 0), lambda y, p: np.maximum(y - p, 0))
    )
    pd.testing.assert_series_equal(each, whole)
    with pytest.raises(ba.InputError, match=r"loss\(true, predicted\) must"):
        ba.cross_validate(model, data, loss=metrics.get_scorer("r2"))


@pytest.mark.parametrize(
    ("loss", "score"),
    [("squared", metrics.brier_score_loss), (metrics.roc_auc_score, metrics.roc_auc_score)],
)
def test_two_classes_are_scored_on_the_probability_of_the_second(loss, score):
    data, estimator = sample(), linear_model.LogisticRegression()
    X, y = data[["z"]], data.kind
    second = ms.cross_val_predict(estimator, X, y, cv=FIVE, method="predict_proba")[:, 1]
    result = ba.cross_validate(estimator, (X, y), folds=FIVE, loss=loss)
    assert result.mean == pytest.approx(score(y == "well", second))


def test_a_proportion_takes_the_losses_of_numbers_and_of_classes():
    hits = np.array([1, 1, 1, 0, 1, 1, 0, 1])
    chance = (hits.sum() - hits + 1) / 9
    for loss, expected in [
        ("squared", (hits - chance) ** 2),
        ("zero_one", 1 - hits),
        ([[0, 9], [1, 0]], hits),
    ]:
        result = ba.cross_validate(ba.Proportion(), hits, folds=8, loss=loss)
        np.testing.assert_allclose(result.pointwise, expected)


@pytest.mark.parametrize("inputs", ["sparse", "documents", "kernel", "imputed"])
def test_estimators_get_inputs_that_only_they_can_read(inputs):
    data, ridge = sample(), linear_model.Ridge()
    X = data[["x", "z"]].to_numpy()
    estimator, X = {
        "sparse": (ridge, sparse.coo_matrix(X)),
        "documents": (pipeline.make_pipeline(CountVectorizer(), ridge), data.kind.tolist()),
        "kernel": (svm.SVR(kernel="precomputed"), X @ X.T),
        "imputed": (pipeline.make_pipeline(SimpleImputer(), ridge), np.where(X > 1, np.nan, X)),
    }[inputs]
    result = ba.cross_validate(estimator, (X, data.y), folds=FIVE, loss="squared")
    theirs = ms.cross_val_predict(estimator, X, data.y, cv=FIVE)
    np.testing.assert_allclose(result.pointwise, (data.y - theirs) ** 2)


def test_an_estimator_reads_the_formulas_columns_and_loses_incomplete_rows():
    data, plain = sample(), linear_model.LinearRegression()
    data.loc[3, "z"] = np.nan
    options = {"folds": FIVE, "loss": "squared"}
    with pytest.warns(ba.InferenceWarning, match="1 of 50 rows"):
        alone = ba.cross_validate(plain, (data[["x", "z"]], data.y), **options).pointwise
    models = {"theirs": plain, "ours": L("y ~ x + z", prior=P.Flat())}
    with pytest.warns(ba.InferenceWarning, match="1 of 50 rows"):
        both = ba.compare(models, data, by="cv", **options).pointwise
    np.testing.assert_allclose(-both, np.column_stack([alone, alone]))
