import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats

import bayesaudit as ba
from bayesaudit.inference.methods import methods_for

pytestmark = pytest.mark.filterwarnings("ignore::bayesaudit.errors.InferenceWarning")
METHODS = ["ml", "map", "laplace", "advi", "fullrank_advi", "nuts", "smc"]


def sample(rows=200, classes=2, columns=2, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns)) + 0.5 * rng.normal(size=(rows, 1)) + 1
    weights = rng.normal(size=(columns, classes)) / np.sqrt(columns)
    return x, ((x - 1) @ weights + rng.gumbel(size=(rows, classes))).argmax(axis=1)


def frame(**settings):
    x, y = sample(**settings)
    return pd.DataFrame({"y": y, "x": x[:, 0], "z": x[:, 1]})


def means(fit):
    return fit.summary()["mean"].to_numpy()


@pytest.mark.parametrize("number", [1, 2])
@pytest.mark.parametrize("method", ["nuts", "smc", "laplace", "fullrank_advi"])
def test_pima_gives_the_published_evidence(reference, number, method):
    data, expected = reference("pima")
    terms = " + ".join(f"scale({name})" for name in expected["predictors"][f"model_{number}"])
    model = ba.LogisticRegression(f"diabetes ~ {terms}", prior=ba.priors.Normal(0, 100))

    fit = ba.fit(model, data, method=method, seed=1)

    published = expected["published"][f"log_evidence_{number}"]
    assert fit.log_evidence().value == pytest.approx(published, abs=0.1)
    recomputed = expected["recomputed"][f"model_{number}"]
    np.testing.assert_allclose(fit.summary()["sd"], recomputed["coef_sd"], rtol=0.06)
    if method == "laplace":
        assert fit.log_evidence().value == pytest.approx(recomputed["laplace"], abs=1e-4)
    else:
        np.testing.assert_allclose(means(fit), recomputed["coef_mean"], atol=0.012)


def test_the_mean_field_bound_on_pima_falls_short_by_the_cost_of_factorising(reference):
    data, expected = reference("pima")
    terms = " + ".join(f"scale({name})" for name in expected["predictors"]["model_2"])
    model = ba.LogisticRegression(f"diabetes ~ {terms}", prior=ba.priors.Normal(0, 100))
    precision = np.linalg.inv(ba.fit(model, data, seed=1).sample(seed=1).cov())
    cost = (np.log(precision.diagonal()).sum() - np.linalg.slogdet(precision)[1]) / 2

    bound = ba.fit(model, data, method="advi", seed=1).log_evidence()

    assert bound.is_bound
    assert bound.value + cost == pytest.approx(expected["published"]["log_evidence_2"], abs=0.06)


def assert_equals_statsmodels(x, y):
    import statsmodels.api as sm

    peer = sm.MNLogit(y, sm.add_constant(x)).fit(disp=0, tol=1e-12)
    summary = ba.fit(ba.LogisticRegression(), (x, y), method="ml").summary()
    np.testing.assert_allclose(summary["mean"], peer.params.T.ravel(), rtol=0, atol=1e-6)
    np.testing.assert_allclose(summary["sd"], peer.bse.T.ravel(), rtol=1e-6)
    np.testing.assert_allclose(summary[["lower", "upper"]], np.vstack(peer.conf_int()), atol=1e-6)


def test_ml_equals_statsmodels_on_pima(reference):
    data, _ = reference("pima")
    assert_equals_statsmodels(data.iloc[:, 1:].to_numpy(), data["diabetes"].to_numpy())


@pytest.mark.parametrize(("rows", "classes"), [(200, 2), (300, 4), (60_000, 2), (60_000, 3)])
def test_ml_equals_statsmodels(rows, classes):
    assert_equals_statsmodels(*sample(rows, classes, columns=3))


def test_ml_is_right_when_a_sample_of_the_rows_misses_a_rare_column():
    x, y = sample(80_000)
    rare = np.zeros(len(y))
    rare[:4], y[:4] = 1, [0, 1, 1, 1]
    assert_equals_statsmodels(np.column_stack([x, rare]), y)


def test_ridge_equals_scikit_learn():
    from sklearn.linear_model import LogisticRegression

    x, y = sample()
    peer = LogisticRegression(alpha=5.0, solver="newton-cholesky", tol=1e-12).fit(x, y)

    fit = ba.fit(ba.LogisticRegression(prior=ba.priors.Ridge(5.0)), (x, y))

    assert fit.method == "map"
    np.testing.assert_allclose(means(fit), [*peer.intercept_, *peer.coef_[0]], atol=1e-9)
    np.testing.assert_allclose(fit.predict_proba(x), peer.predict_proba(x), atol=1e-9)


def assert_moments_match(fit, grid, weights):
    mean = grid @ weights
    sd = np.sqrt((grid - mean[:, None]) ** 2 @ weights)
    # Four standard errors of 10,000 effective draws.
    np.testing.assert_array_less(np.abs(means(fit) - mean), 0.04 * sd)
    np.testing.assert_allclose(fit.summary()["sd"], sd, rtol=0.04)


def log_mixture(values):
    """The default prior's density of one standardised coefficient."""
    steps = np.arange(20)
    each = stats.norm.logpdf(values[..., None], 0, 2.5 * 4.0**steps)
    return special.logsumexp(each + special.log_softmax(-np.log(32) * steps), axis=-1)


def on_a_grid(x, y, is_separable=True):
    """The default prior's posterior for one predictor: coefficients, weights and log evidence."""
    axis = np.linspace(-16, 16, 401)
    level, slope = (part.ravel() for part in np.meshgrid(axis, axis))
    logits = level[:, None] + slope[:, None] * (x - x.mean()) / x.std(ddof=1)
    log_joint = special.log_expit(logits * (2 * y - 1)).sum(axis=1)
    log_prior = stats.norm.logpdf(axis, 0, 2.5) if is_separable else log_mixture(axis)
    log_joint += np.add.outer(log_prior, log_prior).ravel()
    slope = slope / x.std(ddof=1)
    log_evidence = special.logsumexp(log_joint) + 2 * np.log(axis[1] - axis[0])
    return np.array([level - slope * x.mean(), slope]), special.softmax(log_joint), log_evidence


@pytest.mark.parametrize("method", ["nuts", "smc"])
@pytest.mark.parametrize("case", ["overlapping", "separable"])
def test_one_predictor_agrees_with_quadrature(method, case):
    x, y = sample(30, columns=1, seed=3)
    x, y = (
        (x[:, 0], y) if case == "overlapping" else (np.array([-2.0, -1, 1, 2]), np.arange(4) // 2)
    )
    grid, weights, log_evidence = on_a_grid(x, y, case == "separable")

    fit = ba.fit(ba.LogisticRegression(), (x, y), method=method, seed=1, draws=4000)

    assert_moments_match(fit, grid, weights)
    evidence = fit.log_evidence()
    assert evidence.se < 0.02
    assert evidence.value == pytest.approx(log_evidence, abs=4 * evidence.se)
    new = np.array([-3.0, 0.5, 6.0])
    expected = special.expit(grid[0] + new[:, None] * grid[1]) @ weights
    np.testing.assert_allclose(fit.predict_proba(new)[1], expected, atol=0.012)
    likelihoods = special.expit((grid[0] + x[:, None] * grid[1]) * (2 * y - 1)[:, None])
    held_out = -np.log(1 / likelihoods @ weights)
    np.testing.assert_allclose(fit.leave_one_out.log_density, held_out, atol=0.05)


@pytest.mark.parametrize("method", ["nuts", "smc"])
@pytest.mark.parametrize("pure", [0, 1])
def test_a_pure_level_is_sampled_on_a_warped_axis_and_agrees_with_quadrature(method, pure):
    x, y = 1.0 * (np.arange(80) < 4), np.where(np.arange(80) < 4, pure, np.arange(80) % 2)
    grid, weights, log_evidence = on_a_grid(x, y)

    fit = ba.fit(ba.LogisticRegression(), (x, y), method=method, seed=1, draws=4000)

    assert_moments_match(fit, grid, weights)
    assert fit.log_evidence().value == pytest.approx(log_evidence, abs=4 * fit.log_evidence().se)
    target, point = methods_for(fit.problem).sampling_target(), np.array([[0.3, -0.8]])
    assert target is not methods_for(fit.problem).target()
    for function in target.evaluate, target.log_jacobian:
        ahead, behind = (function(point + h * np.eye(2))[0] for h in (1e-5, -1e-5))
        np.testing.assert_allclose(function(point)[1][0], (ahead - behind) / 2e-5, atol=1e-7)


def density_of(model):
    """The declared log density of the coefficients, which are linear in the free variables."""
    start, log_density = model.initial_point(), model.compile_logp(mode="FAST_COMPILE")
    [written] = model.replace_rvs_by_values([model["coefficients"]])
    written = model.compile_fn(written, inputs=model.value_vars, mode="FAST_COMPILE")
    ends = np.cumsum([value.size for value in start.values()])

    def point(flat):
        parts = zip(start.items(), np.split(flat, ends[:-1]), strict=True)
        return {name: part.reshape(value.shape) for (name, value), part in parts}

    steps = np.column_stack([written(point(unit)) for unit in np.eye(ends[-1])])
    return lambda row: log_density(point(np.linalg.solve(steps, row))) - np.linalg.slogdet(steps)[1]


@pytest.mark.parametrize(
    ("formula", "classes", "prior"),
    [
        ("y ~ x + C(z > 1) + I(x > 3.3)", 3, None),
        ("y ~ x * z + I(x**2)", 2, None),
        ("y ~ 0 + x + z", 3, None),
        ("y ~ x", 2, ba.priors.Normal([0.5, -1], [[2, 0.5], [0.5, 1]])),
        ("y ~ x", 3, ba.priors.Normal([0.5, -1], [2, 1])),
        ("y ~ x", 3, ba.priors.Normal([1, 2, 3, 4], np.eye(4) + 0.5)),
        ("y ~ x + z", 3, ba.priors.Ridge(3.0)),
        ("y ~ x + z", 2, ba.priors.Flat()),
    ],
)
def test_the_kernel_is_the_declaration(formula, classes, prior):
    from bayesaudit.numerics.native import evaluate

    problem = ba.LogisticRegression(formula, prior=prior).on(frame(rows=150, classes=classes))
    target, declared_density = methods_for(problem).target(), density_of(problem.to_pymc())
    size = len(target.start)
    points = np.random.default_rng(0).normal(size=(3, size)) * [[1], [5], [500]]
    draws = target.constrain(points)

    values, gradients = evaluate(target.kernel.address, points, target.data)

    without_jacobian = values - target.log_jacobian(points)[0]
    expected = [declared_density(row) for row in draws["coefficients"][:2]]
    np.testing.assert_allclose(without_jacobian[:2], expected, rtol=1e-11)
    scored = problem.log_prior(draws) + problem.total_log_likelihood(draws)
    np.testing.assert_allclose(without_jacobian, scored, rtol=1e-11)
    steps = (
        target.constrain(np.eye(size))["coefficients"]
        - target.constrain(points * 0)["coefficients"][0]
    )
    assert target.log_jacobian(points)[0][0] == pytest.approx(np.linalg.slogdet(steps)[1])
    for batch, single in zip(target.evaluate(points), (values, gradients), strict=True):
        np.testing.assert_allclose(batch, single, rtol=1e-11)
    ahead, behind = (target.evaluate(points[1] + h * np.eye(size)) for h in (1e-4, -1e-4))
    np.testing.assert_allclose(gradients[1], (ahead[0] - behind[0]) / 2e-4, atol=1e-6)
    np.testing.assert_allclose(
        target.curvature(points[1]), (behind[1] - ahead[1]) / 2e-4, atol=1e-6
    )


@pytest.mark.parametrize("others", [0, 30])
@pytest.mark.parametrize("method", ["map", "laplace", "nuts"])
def test_clear_data_overrule_the_default_prior(method, others):
    rng = np.random.default_rng(1)
    x = np.column_stack([rng.lognormal(0, 2, 500), rng.normal(size=(500, others))])
    data = x, rng.logistic(size=500) < 2 * x[:, 0] - 2

    found, free = (
        ba.fit(ba.LogisticRegression(), data, method=each, seed=1).summary().loc["x0"]
        for each in (method, "ml")
    )

    assert abs(found["mean"] - free["mean"]) < free["sd"]
    assert method == "map" or found["lower"] < 2 < found["upper"]


@pytest.mark.parametrize("size", [1e4, 1e8])
def test_a_far_outlier_that_inflates_the_sd_does_not_crush_the_slope(size):
    rng = np.random.default_rng(0)
    x = np.append(size, rng.normal(size=1500))
    data = x[:, None], rng.logistic(size=len(x)) < x

    slope = ba.fit(ba.LogisticRegression(), data, seed=1).summary().loc["x0"]

    assert slope["lower"] < 1 < slope["upper"] < 1.3


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x * g"])
def test_a_far_outlier_among_few_rows_leaves_the_slope_as_it_was(formula):
    rng = np.random.default_rng(0)
    x = np.append(1e6, rng.normal(size=200))
    data = pd.DataFrame({"x": x, "g": rng.choice(["a", "b"], 201), "y": rng.logistic(size=201) < x})

    found, without = (
        ba.fit(ba.LogisticRegression(formula), rows, seed=1) for rows in (data, data[1:])
    )

    assert found.verdict == "trust"
    np.testing.assert_allclose(means(found), means(without), atol=0.03)
    assert found.log_evidence().value == pytest.approx(without.log_evidence().value, abs=0.1)


@pytest.mark.parametrize("column", [0, 1, 2])
@pytest.mark.parametrize("slope", [0, -1])
def test_a_far_outlier_that_fixes_the_sign_of_a_slope_is_sampled(slope, column):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(200, 3))
    y = rng.logistic(size=200) < slope * x[:, column]
    x[0, column], y[0] = 1e6, True

    fit = ba.fit(ba.LogisticRegression(), (x, y), seed=1)

    assert fit.verdict == "trust"
    found = fit.summary().iloc[1 + column]
    assert 0 < found["lower"] < 0.05 < found["upper"] < 0.6


def test_a_column_that_completes_a_separation_keeps_the_evidence_of_the_rest():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 1000))
    data = pd.DataFrame({"x": x, "z": z, "y": x + 0.02 * z > 0})

    smaller = ba.fit(ba.LogisticRegression("y ~ x"), data, seed=1)
    with pytest.warns(ba.InferenceWarning, match="separate"):
        larger = ba.fit(ba.LogisticRegression("y ~ x + z"), data, seed=1)

    assert larger.log_evidence().value > smaller.log_evidence().value + 3


@pytest.mark.parametrize("classes", [2, 3])
def test_the_mode_of_many_rows_is_that_of_the_posterior(classes):
    data = sample(6000, classes)
    target = methods_for(ba.LogisticRegression().on(data)).target()

    found = ba.fit(ba.LogisticRegression(), data, method="map")

    assert np.abs(target.evaluate(target.start[None])[1]).max() < 1e-6
    mode = target.constrain(target.start[None])["coefficients"][0]
    np.testing.assert_allclose(means(found), mode, atol=1e-7)


def nearly_collinear(rows, slope, seed):
    rng = np.random.default_rng(seed)
    a = rng.normal(size=rows)
    b = a + rng.normal(size=rows) / slope
    return pd.DataFrame({"a": a, "b": b, "y": 1 * (rng.logistic(size=rows) < slope * (b - a))})


@pytest.mark.parametrize("slope", [50, 1e5])
@pytest.mark.parametrize("method", ["map", "laplace", "auto"])
def test_nearly_collinear_columns_get_their_large_slopes(method, slope):
    data = nearly_collinear(1500, slope, 0)

    fit = ba.fit(ba.LogisticRegression("y ~ a + b"), data, method=method, seed=1)

    assert fit.summary().loc["b", "mean"] == pytest.approx(slope, rel=0.13)
    assert method == "map" or fit.verdict == "trust"


@pytest.mark.parametrize(("rows", "slope", "seed"), [(150, 50, 2), (400, 3000, 11)])
def test_a_narrow_and_a_wide_component_are_weighed_as_by_quadrature(rows, slope, seed):
    data, model = nearly_collinear(rows, slope, seed), ba.LogisticRegression("y ~ 0 + a + b")
    # The axes are the slopes' sum, and b's own on a scale that reaches both components.
    total, steps = np.linspace(-1, 1, 61), np.linspace(-3, np.arcsinh(4 * slope), 400)
    b, sizes = np.sinh(steps)[:, None], np.sqrt((data[["a", "b"]] ** 2).mean())
    logits = (total - b)[..., None] * data["a"].to_numpy() + b[..., None] * data["b"].to_numpy()
    log_joint = special.log_expit(logits * (2 * data["y"].to_numpy() - 1)).sum(axis=2)
    log_joint += log_mixture((total - b) * sizes["a"]) + log_mixture(b * sizes["b"])
    log_joint += np.log(np.cosh(steps)[:, None] * sizes.prod() * np.diff(steps)[0] / 30)
    wide = special.softmax(log_joint)[b[:, 0] > slope / 5].sum()
    assert 0.1 < wide < 0.9

    fit = ba.fit(model, data, seed=1)

    assert fit.verdict == "trust"
    assert (fit.sample(seed=1)["b"] > slope / 5).mean() == pytest.approx(wide, abs=0.05)
    expected = special.logsumexp(log_joint)
    assert fit.evidence.value == pytest.approx(expected, abs=4 * fit.evidence.se)
    assert ba.fit(model, data, method="laplace", seed=1).verdict == "reject"


def test_separable_classes_alone_leave_moderate_slopes():
    rng = np.random.default_rng(0)
    x, is_pure = rng.lognormal(0, 2, 500), np.arange(500) < 50
    data = pd.DataFrame({"x": x, "g": is_pure, "y": (rng.logistic(size=500) < 2 * x - 2) | is_pure})

    wholly = ba.fit(
        ba.LogisticRegression(), (rng.normal(size=(500, 1)) + 9 * is_pure[:, None], is_pure), seed=1
    )
    partly = ba.fit(ba.LogisticRegression("y ~ x + C(g)"), data, seed=1).summary()

    assert wholly.summary().loc["x0", "upper"] < 5
    assert partly.loc["x", "lower"] < 2 < partly.loc["x", "upper"]
    assert partly.filter(like="C(g)", axis=0)["upper"].item() < 15


def test_prior_draws_follow_the_default_density():
    problem = ba.LogisticRegression("y ~ x").on(data := frame())
    slopes = problem.draw_prior(np.random.default_rng(0), 40_000)["coefficients"][:, 1]
    axis = np.linspace(-8, 8, 1601)

    inside = np.trapezoid(np.exp(log_mixture(axis)), axis)

    assert (np.abs(slopes) * data["x"].std() < 8).mean() == pytest.approx(inside, abs=0.0025)


def test_mean_field_has_the_conditional_sds():
    data = frame(rows=5000)
    fit = ba.fit(ba.LogisticRegression("y ~ x + z"), data, method="advi", seed=1)
    columns = np.column_stack([np.ones(len(data)), data[["x", "z"]]])
    p = special.expit(columns @ means(fit))

    np.testing.assert_allclose(fit.summary()["sd"], (p * (1 - p) @ columns**2) ** -0.5, rtol=0.02)


def test_the_default_prior_favours_no_class():
    data, model = frame(rows=40, classes=3), ba.LogisticRegression("y ~ x + z")
    renamed = data.assign(y=data["y"].map({0: "c", 1: "a", 2: "b"}))

    fits = [ba.fit(model, each, method="map") for each in (data, renamed)]

    np.testing.assert_allclose(
        fits[0].predict_proba(data), fits[1].predict_proba(data)[["c", "a", "b"]], atol=1e-9
    )
    assert list(fits[1].summary().index[:3]) == ["b:Intercept", "b:x", "b:z"]


@pytest.mark.parametrize("labels", [("no", "yes"), (False, True), (2, 7), (-0.5, 0.5)])
def test_any_labels_will_do_and_the_fit_names_them(labels):
    data, model = frame(), ba.LogisticRegression("y ~ x")
    fit = ba.fit(model, data.assign(y=np.array(labels)[data["y"]]), method="map")

    assert fit.classes == labels == tuple(fit.predict_proba(data).columns)
    assert set(fit.predict(data)) == set(labels)
    assert f"'{labels[1]}' against '{labels[0]}'" in repr(fit)
    np.testing.assert_allclose(means(fit), means(ba.fit(model, data, method="map")))


SEPARABLE = pd.DataFrame({"x": [-2, -1, 1, 2], "y": [0, 0, 1, 1]})


@pytest.mark.parametrize("method", METHODS[1:])
def test_separable_classes_give_a_finite_posterior_and_a_note(method):
    with pytest.warns(ba.InferenceWarning, match="the prior sets their size"):
        fit = ba.fit(ba.LogisticRegression("y ~ x"), SEPARABLE, method=method, seed=1)

    assert 0.5 < fit.summary().loc["x", "mean"] < 3
    assert 0.6 < fit.predict_proba(SEPARABLE)[1].iloc[-1] < 0.99


@pytest.mark.parametrize(("method", "prior"), [("ml", None), ("nuts", ba.priors.Flat())])
def test_separable_classes_have_no_maximum(method, prior):
    with pytest.raises(ba.InputError, match="No maximum"):
        ba.fit(ba.LogisticRegression("y ~ x", prior=prior), SEPARABLE, method=method)


def test_a_vague_prior_on_separable_classes_still_has_its_mode():
    model = ba.LogisticRegression("y ~ 0 + x", prior=ba.priors.Normal(0, 1e10))
    slope = lambda w: 2 * special.expit(-w) + 4 * special.expit(-2 * w) - w / 1e10  # noqa: E731

    assert means(ba.fit(model, SEPARABLE, method="map")) == pytest.approx(
        optimize.brentq(slope, 1, 99)
    )


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.integers(4, 30), st.integers(2, 3), st.booleans())
def test_separation_is_what_a_linear_programme_says(seed, rows, classes, has_ties):
    x, y = sample(rows, classes, seed=seed)
    x, y[:classes] = x.round() if has_ties else x, range(classes)
    own = np.eye(classes)
    margins = np.array(
        [
            np.kron((own[k] - other)[1:], [1, *row])
            for row, k in zip(x, y, strict=True)
            for other in own
        ]
    )
    best = optimize.linprog(-margins.sum(0), -margins, np.zeros(len(margins)), bounds=(-1, 1))

    assert ba.LogisticRegression().on((x, y)).is_separable == (best.fun < -1e-7)


def test_a_far_outlier_is_not_separation_and_one_pure_level_is():
    x, y = sample(20_000, columns=1)
    x[0], y[0] = 1e6, np.corrcoef(x[:, 0], y)[0, 1] > 0
    assert not ba.LogisticRegression().on((x, y)).is_separable
    assert (
        ba.LogisticRegression().on((np.column_stack([x, np.arange(len(y)) == 5]), y)).is_separable
    )


@pytest.mark.parametrize("classes", [2, 3])
def test_a_level_far_out_on_both_sides_is_not_separation(classes):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    y = (x + rng.logistic(size=200) > 0) * rng.integers(1, classes, 200)
    x[:classes], y[:classes] = [-60, 60, 60][:classes], range(classes)
    columns, model = np.column_stack([x, np.arange(200) < classes]), ba.LogisticRegression()

    fit = ba.fit(model, (columns, y), method="ml")

    # The level's own coefficients are all but free, and leave the others as they were.
    assert fit.summary()["sd"].iloc[2] > 1e4
    others = ba.fit(model, (x[classes:], y[classes:]), method="ml")
    np.testing.assert_allclose(means(fit).reshape(-1, 3)[:, :2].ravel(), means(others), atol=1e-7)
    assert model.on((np.column_stack([columns, np.arange(200) == 1]), y)).is_separable


@pytest.mark.parametrize("size", [1e9, 1e13, 1e15])
def test_a_far_outlier_on_its_own_side_does_not_stop_the_optimiser(size):
    (x, y), model = sample(200, columns=1), ba.LogisticRegression(prior=ba.priors.Ridge(1.0))
    without = means(ba.fit(model, (x[1:], y[1:])))
    x[0], y[0] = size, without[1] > 0

    np.testing.assert_allclose(means(ba.fit(model, (x, y))), without, atol=1e-7)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_units_and_origins_change_no_probability(method, scale, shift):
    if method == "advi" and shift:
        pytest.skip("Mean-field ADVI depends on the origin by definition.")
    data, model = frame(), ba.LogisticRegression("y ~ x + z")
    moved = data.assign(x=data["x"] * scale + shift)

    before, after = (ba.fit(model, each, method=method, seed=1) for each in (data, moved))

    # Chains may part company by rounding, and then agree only within their Monte Carlo error.
    tolerance = 0.01 if method in ("nuts", "smc") else 1e-5
    np.testing.assert_allclose(
        after.predict_proba(moved), before.predict_proba(data), atol=tolerance
    )
    if before.evidence:
        assert after.evidence.value == pytest.approx(before.evidence.value, abs=5 * tolerance)


def test_an_interaction_is_not_crushed_by_a_year():
    data, model = frame(), ba.LogisticRegression("y ~ x * z")
    fits = [ba.fit(model, data.assign(x=data["x"] + add), method="map") for add in (0, 2000)]

    assert means(fits[1])[-1] == pytest.approx(means(fits[0])[-1], rel=1e-7)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("method", ["map", "nuts"])
def test_logits_near_800_give_no_nan(classes, method):
    fit = ba.fit(ba.LogisticRegression("y ~ x"), frame(classes=classes), method=method, seed=1)
    far = 800 / means(fit)[-1]
    data = pd.DataFrame({"x": [-far, far, -far, far], "y": [0, 0, classes - 1, classes - 1]})

    np.testing.assert_allclose(fit.predict_proba(data).sum(axis=1), 1)
    assert np.isfinite(fit.log_density(data)).all()
    if method == "map":
        assert fit.log_density(data).iloc[2] < -790


def test_a_prior_that_puts_the_logits_near_800_is_fitted():
    model = ba.LogisticRegression("y ~ x", prior=ba.priors.Normal([800, 0], 1e-4))
    data = frame()

    fit = ba.fit(model, data, seed=1)

    pull = 1e-4 * np.array([(data["y"] == 0).sum(), data["x"][data["y"] == 0].sum()])
    np.testing.assert_allclose(means(fit), [800, 0] - pull, atol=1e-3)


def test_one_class_is_refused_and_a_class_of_one_row_is_fitted():
    data, model = frame(), ba.LogisticRegression("y ~ x + z")
    with pytest.raises(ba.InputError, match="only one class, 'a'"):
        ba.fit(model, data.assign(y="a"))
    data.loc[0, "y"] = 2

    assert np.isfinite(ba.fit(model, data, seed=1).summary()).all(axis=None)


@pytest.mark.parametrize("method", ["ml", "map", "nuts"])
@pytest.mark.parametrize("extra", ["copy", "constant"])
def test_a_redundant_column_is_named_and_harmless(method, extra):
    data = frame().assign(copy=lambda rows: 2 * rows["x"], constant=3.0)
    plain = ba.fit(ba.LogisticRegression("y ~ x"), data, method=method, seed=1)

    with pytest.warns(ba.InferenceWarning, match=f"collinear columns: .*'{extra}'"):
        fit = ba.fit(ba.LogisticRegression(f"y ~ x + {extra}"), data, method=method, seed=1)

    np.testing.assert_allclose(fit.predict_proba(data), plain.predict_proba(data), atol=0.01)


def test_more_columns_than_rows_leave_the_prior_wide():
    x, y = sample(10, columns=30)
    fit = ba.fit(ba.LogisticRegression(), (x, y), seed=1)

    assert (fit.summary()["sd"].iloc[1:] * x.std(axis=0, ddof=1)).min() > 1.8


def test_an_update_equals_one_fit():
    data, model = frame(classes=3).sort_values("y", ascending=False), ba.LogisticRegression("y ~ x")
    first = data["y"] > 0

    updated = ba.fit(model, data[first], method="map").update(data[~first])

    np.testing.assert_allclose(means(updated), means(ba.fit(model, data, method="map")), rtol=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ba.LogisticRegression(prior=ba.priors.Lasso(1)), "not Lasso"),
        (
            lambda: ba.LogisticRegression("y ~ x", prior=ba.priors.Normal([0] * 3, 1)).on(frame()),
            "size 3",
        ),
        (lambda: ba.LogisticRegression("x ~ z").on(frame()), "measurements"),
        (
            lambda: ba.LogisticRegression().on((np.ones((1500, 1)), np.arange(1500))),
            "limit of 1,000",
        ),
        (lambda: ba.fit(ba.LogisticRegression("y ~ x"), frame(), method="exact"), "'nuts'"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ba.InputError, match=message):
        call()


def test_stopping_early_is_a_rejection():
    assert (
        ba.fit(ba.LogisticRegression("y ~ x"), frame(), method="map", max_iter=1).verdict
        == "reject"
    )
