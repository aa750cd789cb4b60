import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import bayesaudit as ba
from bayesaudit.inference.gaussian_classifier.posterior import ClassifierPosterior
from bayesaudit.inference.gaussian_classifier.predictive import ClassDensities
from bayesaudit.inference.methods import methods_for

COVARIANCES = ["full", "diagonal", "shared"]
COLUMNS = ["a", "b", "c"]
SCALE = np.array([[2.0, 0.5, 0.2], [0.5, 1.0, -0.3], [0.2, -0.3, 1.5]])
PRIOR = ba.priors.NormalInverseWishart([0.5, 0.0, -1.0], 0.3, 5.5, SCALE)
each_covariance = pytest.mark.parametrize("covariance", COVARIANCES)


def frame(rows=30, seed=0):
    rng = np.random.default_rng(seed)
    codes = rng.permutation(np.arange(rows) % 5 // 2)
    x = rng.normal(size=(rows, 3)) @ np.linalg.cholesky(SCALE).T * (1 + codes[:, None] / 2)
    return pd.DataFrame(x + codes[:, None], columns=COLUMNS).assign(y=np.array(list("pqr"))[codes])


def fitted(data, covariance="full", prior=None, formula="y ~ a + b + c", **options):
    return ba.fit(
        ba.GaussianClassifier(formula, covariance=covariance, prior=prior), data, **options
    )


def joint_by_hand(train, row, covariance, columns=(0, 1, 2)):
    """ln p(class, these columns of the row | train) under PRIOR, from the textbook formulas."""
    columns, parts = list(columns), []
    for label in "pqr":
        x = train.loc[train["y"] == label, COLUMNS].to_numpy()
        kappa = PRIOR.kappa + len(x)
        mean = (PRIOR.kappa * np.array(PRIOR.mean) + x.sum(axis=0)) / kappa
        scatter = (
            x.T @ x + PRIOR.kappa * np.outer(PRIOR.mean, PRIOR.mean) - kappa * np.outer(mean, mean)
        )
        parts.append((len(x), kappa, mean, scatter))
    result, values = [], row[COLUMNS].to_numpy(float)[columns]
    for own, kappa, mean, scatter in parts:
        count = len(train) if covariance == "shared" else own
        scatter = sum(part[3] for part in parts) if covariance == "shared" else scatter
        df = PRIOR.df + count - 2
        shape = ((SCALE + scatter) * (kappa + 1) / (kappa * df))[np.ix_(columns, columns)]
        if covariance == "diagonal":
            density = stats.t.logpdf(values, df, mean[columns], np.sqrt(np.diag(shape))).sum()
        else:
            density = stats.multivariate_t.logpdf(values, mean[columns], shape, df)
        result.append(density + np.log((own + 1) / (len(train) + 3)))
    return np.array(result)


@each_covariance
def test_predictions_outlier_scores_and_evidence_follow_the_textbook(covariance):
    data, new = frame(), frame(5, seed=1)
    fit = fitted(data, covariance, PRIOR)

    joint = np.array([joint_by_hand(data, row, covariance) for _, row in new.iterrows()])
    np.testing.assert_allclose(fit.predict_proba(new), special.softmax(joint, 1), rtol=1e-10)
    np.testing.assert_allclose(fit.outlier_score(new), -special.logsumexp(joint, 1), rtol=1e-10)
    chain_rule = sum(
        joint_by_hand(data[:at], row, covariance)["pqr".index(row["y"])]
        for at, row in data.iterrows()
    )
    assert fit.log_evidence().value == pytest.approx(chain_rule, rel=1e-11)


@each_covariance
def test_missing_features_are_integrated_out(covariance):
    data, new = frame(), frame(5, seed=1).set_axis(list("vwxyz"))
    present = [(0, 1, 2), (0, 2), (1,), (0, 2), ()]
    gappy = new[COLUMNS].where([[at in own for at in range(3)] for own in present])
    fit = fitted(data, covariance, PRIOR)

    answer = fit.predict_proba_partial(gappy)

    for label, columns in zip("vwxy", present, strict=False):
        expected = special.softmax(joint_by_hand(data, new.loc[label], covariance, columns))
        np.testing.assert_allclose(answer.loc[label], expected, rtol=1e-10)
    np.testing.assert_allclose(answer.loc["z"], np.array([13, 13, 7]) / 33)
    np.testing.assert_allclose(fit.predict_proba_partial(new[["a", "c"]]).loc["w"], answer.loc["w"])
    assert fit.predict_proba(gappy).isna().all(axis=1).tolist() == [False, True, True, True, True]


@each_covariance
@pytest.mark.parametrize("prior", [None, PRIOR])
def test_loo_equals_refitting(covariance, prior):
    data = frame(16)
    data.loc[3, "y"] = "alone"
    fit = fitted(data, covariance, prior)

    refitted = [
        ClassifierPosterior(fit.problem.without(data.index == at)).log_density(fit.problem.rows)[at]
        for at in data.index
    ]

    np.testing.assert_allclose(fit.loo().elpd_i, refitted, rtol=1e-9)
    if prior:
        afresh = fitted(data.drop(0), covariance, prior).log_density(data[:1])
        assert afresh.iloc[0] == pytest.approx(refitted[0], rel=1e-10)


@each_covariance
def test_the_summary_matches_independent_draws(covariance):
    fit = fitted(frame(), covariance)
    summary, draws = fit.summary(0.8), fit.sample(100_000, seed=1)

    observed = [draws.mean(), draws.std(), draws.quantile(0.1), draws.quantile(0.9)]

    assert (summary - np.column_stack(observed)).abs().div(summary["sd"], axis=0).max(
        axis=None
    ) < 0.03


@each_covariance
def test_the_kernel_and_the_closed_form_are_the_declaration(covariance):
    fit = fitted(frame(), covariance, PRIOR)
    problem, target = fit.problem, methods_for(fit.problem).target()
    model, size = problem.to_pymc(), len(target.start)
    declared = model.compile_logp(mode="FAST_COMPILE", jacobian=False)
    points = np.random.default_rng(0).normal(size=(2, size))
    draws = target.constrain(points)

    def unconstrained(at):
        shares = np.log(draws["weight"][at])
        point = {"weight_simplex__": (shares - shares.mean())[:-1], "mean": draws["mean"][at]}
        if covariance == "diagonal":
            return point | {"variance_log__": np.log(draws["variance"][at])}
        root = np.linalg.cholesky(draws["covariance"][at])
        root[..., range(3), range(3)] = np.log(root[..., range(3), range(3)])
        return point | {
            model.rvs_to_values[model["covariance"]].name: root[..., *np.tril_indices(3)]
        }

    values, gradients = target.evaluate(points)
    expected = [declared(unconstrained(at)) for at in range(2)]
    np.testing.assert_allclose(values - target.log_jacobian(points)[0], expected, rtol=1e-10)
    closed = problem.log_prior(draws) + problem.total_log_likelihood(draws)
    np.testing.assert_allclose(closed, expected, rtol=1e-10)
    for function in (target.evaluate, target.log_jacobian):
        ahead, behind = (function(points[0] + h * np.eye(size))[0] for h in (1e-4, -1e-4))
        np.testing.assert_allclose(function(points)[1][0], (ahead - behind) / 2e-4, atol=1e-6)
    assert np.isfinite(gradients).all()


@each_covariance
def test_nuts_finds_the_exact_evidence_predictions_and_loo(covariance):
    data = frame(90)
    exact, sampled = (fitted(data, covariance, method=name, seed=1) for name in ("exact", "nuts"))

    evidence = sampled.log_evidence()

    assert evidence.value == pytest.approx(exact.log_evidence().value, abs=4 * evidence.se)
    np.testing.assert_allclose(sampled.predict_proba(data), exact.predict_proba(data), atol=0.02)
    np.testing.assert_allclose(sampled.log_density(data), exact.log_density(data), atol=0.06)
    assert sampled.loo().elpd == pytest.approx(exact.loo().elpd, abs=0.5)


@each_covariance
def test_the_exact_posterior_is_calibrated(covariance):
    model = ba.GaussianClassifier("y ~ a + b + c", covariance=covariance, prior=PRIOR)

    assert ba.calibrate(model, frame(), method="exact", simulations=100, seed=1).verdict == "trust"


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
@pytest.mark.parametrize(("gap", "narrow"), [(1e4, 1), (0, 1e-3), (50, 1e-3)])
def test_the_default_prior_inflates_no_far_or_narrow_class(covariance, gap, narrow):
    y = np.arange(200) % 2
    x = np.random.default_rng(0).normal(size=200) * np.where(y, narrow, 1) + gap * y

    summary = ba.fit(ba.GaussianClassifier(covariance=covariance), (x[:, None], y)).summary()

    expected = pd.Series(x).groupby(y).std()
    np.testing.assert_allclose(summary.loc[["sd[0, x0]", "sd[1, x0]"], "mean"], expected, rtol=0.04)


@pytest.mark.parametrize("covariance", ["full", "shared"])
@pytest.mark.parametrize(("columns", "thickness"), [(2, 0.001), (50, None)])
def test_the_default_prior_predicts_well_on_thin_or_wide_data(covariance, columns, thickness):
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.metrics import log_loss

    rng = np.random.default_rng(0)
    y = (rng.random(3100) < 0.3).astype(int)
    x = rng.normal(size=(len(y), columns))
    x[:, 0] += 3 * y
    if thickness:
        x[:, 0] = x[:, 1] + thickness * x[:, 0]

    fit = ba.fit(ba.GaussianClassifier(covariance=covariance), (x[:100], y[:100]))

    # The peer is told what suits the data: no shrinkage for thin, Ledoit and Wolf's for wide.
    peer = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=None if thickness else "auto")
    theirs = log_loss(y[100:], peer.fit(x[:100], y[:100]).predict_proba(x[100:]))
    assert log_loss(y[100:], fit.predict_proba(x[100:])) < 1.25 * theirs


@each_covariance
def test_the_default_prior_is_not_in_conflict_with_penguins(covariance):
    penguins = ba.example("penguins").dropna()
    fit = fitted(penguins, covariance, None, "species ~ bill_length_mm + flipper_length_mm", seed=0)

    assert set(ba.sensitivity(fit).table["diagnosis"]) == {"fine"}


def test_more_columns_than_rows_are_doubtful_only_for_a_full_covariance():
    data = np.random.default_rng(0).normal(size=(12, 30)), np.arange(12) % 2

    assert ba.fit(ba.GaussianClassifier(covariance="diagonal"), data).verdict == "trust"
    with pytest.warns(ba.InferenceWarning, match="12 rows can't determine"):
        ba.fit(ba.GaussianClassifier(), data)


def test_new_class_priors_multiply_the_odds():
    data = frame()
    fit = fitted(data)
    shares = pd.Series({"r": 0.9, "p": 0.07, "q": 0.03})

    changed = fit.with_class_priors(shares.to_dict())

    odds = fit.predict_proba(data) * shares / fit.class_priors
    np.testing.assert_allclose(changed.predict_proba(data), odds.div(odds.sum(axis=1), axis=0))
    assert changed.update(data).class_priors.to_dict() == pytest.approx(shares.to_dict())
    for bad in ({"p": 0.5, "q": 0.5}, [0.5, 0.5, 0.5], [1, 0, 0], "equal"):
        with pytest.raises(ba.InputError, match="class priors"):
            fit.with_class_priors(bad)
    with pytest.raises(ba.InputError, match="with_class_priors again"):
        changed.update(data.assign(y="s"))


def assert_same_fit(first, second, data):
    pd.testing.assert_frame_equal(first.summary(), second.summary(), rtol=1e-9, atol=0)
    assert first.log_evidence().value == pytest.approx(second.log_evidence().value, abs=1e-9)
    np.testing.assert_allclose(first.predict_proba(data), second.predict_proba(data), atol=1e-9)


@given(
    st.sampled_from(COVARIANCES), st.integers(20, 59), st.sampled_from(["y", "g"]), st.booleans()
)
def test_an_update_equals_one_fit_also_with_a_new_class_or_category(covariance, split, key, is_far):
    data = frame(60).assign(g=list("uvw") * 20).sort_values(key, ascending=False)
    data["a"] += 1e9 * is_far
    formula = "y ~ a + b + g"

    updated = fitted(data[:split], covariance, formula=formula).update(data[split:])

    whole = fitted(data, covariance, formula=formula)
    assert_same_fit(updated, whole, data)
    np.testing.assert_allclose(updated.leave_one_out.log_density, whole.leave_one_out.log_density)


def test_partitions_equal_one_pass():
    dask = pytest.importorskip("dask.dataframe")
    data = frame(300).sort_values("y").reset_index(drop=True)
    data["a"] += 1e9

    assert_same_fit(fitted(dask.from_pandas(data, npartitions=7)), fitted(data), data)


@each_covariance
@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_units_and_origins_change_no_probability(covariance, scale, shift):
    data = frame(90)
    moved = data.assign(a=data["a"] * scale + shift)

    before, after = fitted(data, covariance), fitted(moved, covariance)

    np.testing.assert_allclose(after.predict_proba(moved), before.predict_proba(data), atol=1e-6)
    expected = before.log_evidence().value - len(data) * np.log(scale)
    assert after.log_evidence().value == pytest.approx(expected, abs=1e-5)
    sampled = fitted(moved, covariance, method="nuts", seed=1, draws=4000)
    np.testing.assert_allclose(sampled.predict_proba(moved), before.predict_proba(data), atol=0.02)


@each_covariance
def test_hard_rows_give_finite_answers(covariance):
    data = frame()
    data.loc[0, "y"] = "alone"
    data["c"] = (data["y"] == "p") * 1.0
    fit = fitted(data, covariance)

    assert np.isfinite(fit.summary()).all(axis=None)
    assert (fit.predict(data) == "p").equals(data["y"] == "p")
    far = data.assign(a=1e12)
    np.testing.assert_allclose(fit.predict_proba(far).sum(axis=1), 1)
    assert np.isfinite(fit.log_density(far)).all()
    with pytest.raises(ba.InputError, match="only one class"):
        fitted(data.assign(y="p"), covariance)


@each_covariance
def test_a_constant_column_is_named_and_changes_no_probability(covariance):
    data = frame().assign(c=7.0)
    with pytest.warns(ba.InferenceWarning, match="columns: 'c'"):
        fit = fitted(data, covariance)

    plain = fitted(data, covariance, formula="y ~ a + b")
    np.testing.assert_allclose(fit.predict_proba(data), plain.predict_proba(data))
    np.testing.assert_allclose(fit.leave_one_out.log_density, plain.leave_one_out.log_density)
    assert fit.outlier_score(data.assign(c=700.0)).min() > fit.outlier_score(data).max()


def test_compare_scores_both_kinds_on_the_class_and_keeps_their_evidences_apart():
    data = frame(150)
    models = {
        "generative": ba.GaussianClassifier("y ~ a + b"),
        "logistic": ba.LogisticRegression("y ~ a + b"),
    }

    table = ba.compare(models, data, seed=1).table

    assert table.loc["generative", "elpd"] == pytest.approx(
        ba.fit(models["generative"], data).loo().elpd
    )
    assert table["elpd"].between(-150 * np.log(3), -100).all()
    assert table["probability"].isna().all()
    with pytest.raises(ba.InputError, match="evidence"):
        ba.compare(models, data, by="evidence", seed=1)
    models["logistic"] = ba.GaussianClassifier("y ~ a")
    with pytest.raises(ba.InputError, match="evidence"):
        ba.compare(models, data, by="evidence", seed=1)


@pytest.mark.parametrize("gap", [3.0, 1e7])
def test_a_shared_covariance_keeps_its_digits_however_far_one_class_lies(gap):
    rng = np.random.default_rng(0)
    y = np.arange(90) % 3
    x = rng.normal(size=(90, 2)) + np.array([[gap, 0], [0, 0], [1, 1]])[y]
    conjugate = ba.fit(ba.GaussianClassifier(covariance="shared"), (x, y)).posterior.conjugate
    root, freedom = conjugate.scale_root[0, 0], conjugate.df[0] - 1

    densities = ClassDensities(conjugate).of(x[y > 0])

    for k, kappa in enumerate(conjugate.kappa):
        shape = root @ root.T * (kappa + 1) / (kappa * freedom)
        student = stats.multivariate_t(conjugate.origin[k] + conjugate.offset[k], shape, freedom)
        np.testing.assert_allclose(densities[k], student.logpdf(x[y > 0]), rtol=1e-11)
