"""The routes that only large designs take, held to textbook formulas."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special

import bayesaudit as ba
from bayesaudit.inference.methods import methods_for
from bayesaudit.numerics import sparse

pytestmark = pytest.mark.filterwarnings("ignore::bayesaudit.errors.InferenceWarning")


def sample(rows, columns, classes=2, levels=0, seed=0, steepness=1.0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns)) + 0.5 * rng.normal(size=(rows, 1)) + 1
    scores = steepness * (x - 1) @ rng.normal(size=(columns, classes)) / np.sqrt(columns)
    indicators = rng.integers(levels + 1, size=(rows, 1)) == np.arange(levels)
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    y[:classes] = range(classes)
    return np.hstack([indicators, x]), y


def mixed(mixture, whitening, coefficients):
    """Over the widths, given the coefficients: the mean precision, and the score's variance."""
    precision = convexity = 0
    for group, log_weights in enumerate(mixture.log_weights.T):
        own, widths = whitening[:, mixture.groups == group], mixture.widths
        z = coefficients @ own
        shares = special.softmax(log_weights - len(z) * np.log(widths) - z @ z / 2 / widths**2)
        mean = shares @ widths**-2
        precision += mean * own @ own.T
        convexity += shares @ (widths**-2 - mean) ** 2 * np.outer(own @ z, own @ z)
    return precision, convexity


def textbook(problem, coefficients):
    """The log posterior, its gradient, and minus its Hessian, in the written coefficients."""
    x, y = problem.rows.predictors, problem.rows.observed[:, 0].astype(int)
    x = np.column_stack([np.ones(len(x)), x]) if problem.design.has_intercept else x
    logits = np.column_stack([np.zeros(len(x)), x @ coefficients.reshape(-1, x.shape[1]).T])
    log_shares = special.log_softmax(logits, axis=1)
    shares = np.exp(log_shares)[:, 1:]
    others = range(shares.shape[1])
    curvature = np.block(
        [[x.T * shares[:, c] * ((c == d) - shares[:, d]) @ x for d in others] for c in others]
    )
    if problem.prior.is_proper:
        mean, spread = problem.prior.moments()
        precision = np.linalg.inv(spread.T @ spread)
        if (mixture := problem.prior.mixture) is not None:
            precision, convexity = mixed(mixture, np.linalg.inv(spread), coefficients)
            curvature -= convexity
    else:
        mean, precision = 0, problem.prior.precision_factor.T @ problem.prior.precision_factor
    gradient = ((np.eye(len(others) + 1)[y, 1:] - shares).T @ x).ravel()
    value = (
        log_shares[np.arange(len(y)), y].sum() + problem.prior.log_density(coefficients[None])[0]
    )
    return value, gradient - precision @ (coefficients - mean), curvature + precision


@pytest.fixture(params=["dense", "sparse"])
def route(request, monkeypatch):
    if request.param == "sparse":
        monkeypatch.setattr(sparse, "_MIN_CELLS", 1)
        monkeypatch.setattr(sparse, "_MAX_DENSITY", 1.0)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "prior",
    [None, ba.priors.Ridge(0.5), ba.priors.Normal(0.2, 2.0)],
    ids=["default", "ridge", "normal"],
)
@pytest.mark.parametrize("shape", [(1500, 3, 40), (400, 60, 0), (20, 90, 0)], ids=str)
def test_the_mode_leaves_newton_no_step(route, shape, prior, classes):
    data = sample(*shape[:2], classes, shape[2])
    fit = ba.fit(ba.LogisticRegression(prior=prior), data, method="map")

    _, gradient, curvature = textbook(fit.problem, fit.summary()["mean"].to_numpy())

    assert gradient @ np.linalg.solve(curvature, gradient) < 1e-14


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("case", ["levels", "levels alone", "many columns", "few rows"])
def test_the_target_is_the_textbook_posterior(route, case, classes):
    from bayesaudit.numerics.native import evaluate

    shapes = {"many columns": (300, 160, classes), "few rows": (10, 40, classes)}
    data, model = sample(*shapes.get(case, (700, 2, classes, 30))), ba.LogisticRegression()
    if case == "levels alone":
        data = pd.DataFrame({"level": data[0][:, :30].argmax(axis=1), "y": data[1]})
        model = ba.LogisticRegression("y ~ 0 + C(level)")
    problem = model.on(data)
    target = methods_for(problem).target()
    points = np.random.default_rng(0).normal(size=(20, len(target.start))) / 3
    centre, *ends = target.constrain(np.eye(points.shape[1] + 1)[:, 1:])["coefficients"]
    steps = np.array(ends) - centre

    value, gradient, curvature = textbook(problem, centre + points[0] @ steps)

    for values, gradients in (
        target.evaluate(points),
        evaluate(target.kernel.address, points, target.data),
    ):
        assert values[0] == pytest.approx(value + np.linalg.slogdet(steps)[1], rel=1e-11)
        np.testing.assert_allclose(gradients[0], steps @ gradient, atol=1e-9)
        np.testing.assert_allclose(target.log_density(points), values, rtol=1e-11)
    np.testing.assert_allclose(target.curvature(points[0]), steps @ curvature @ steps.T, atol=1e-9)


@settings(max_examples=40)
@given(
    st.integers(0, 10**6),
    st.integers(2, 3),
    st.sampled_from([(150, 40, 0), (300, 2, 25), (400, 25, 8)]),
    st.sampled_from([None, ba.priors.Flat(), ba.priors.Normal(5, 0.01), ba.priors.Ridge(1e-8)]),
    st.floats(0.5, 4) | st.floats(30, 100),
)
def test_separation_is_what_a_linear_programme_says(seed, classes, shape, prior, steepness):
    x, y = sample(*shape[:2], classes, shape[2], seed, steepness)
    x[:, -1] *= seed % 2
    own, rows = np.eye(classes), np.column_stack([np.ones(len(x)), x])
    gaps = (own[y, None] - own)[..., 1:]
    margins = (gaps[..., None] * rows[:, None, None]).reshape(len(x) * classes, -1)
    best = optimize.linprog(-margins.sum(0), -margins, np.zeros(len(margins)), bounds=(-1, 1))

    assert ba.LogisticRegression(prior=prior).on((x, y)).is_separable == (best.fun < -1e-7)


def test_ml_on_other_rows_does_not_depend_on_where_the_prior_was_derived():
    from bayesaudit.workflows.family_fits import as_fit
    from bayesaudit.workflows.fitting import fit_problem

    (x, y), model = sample(200, 2), ba.LogisticRegression()
    x = np.column_stack([x, x[:, 0]])
    moved = model.on((x + 5, y)).with_rows(model.on((x, y)).rows)

    refit = as_fit(fit_problem(moved, "ml", np.random.default_rng(0)))

    expected = ba.fit(model, (x, y), method="ml").predict_proba(x)
    np.testing.assert_allclose(refit.predict_proba(x), expected, atol=1e-9)
