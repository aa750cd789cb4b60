import math

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import bayesaudit as ba

L, X = ba.LinearRegression, np.linspace(0, 1, 25)


def sinusoid(x):
    return np.sin(2 * np.pi * x)


@pytest.mark.parametrize("lam", [0.01, 1.0])
def test_it_matches_the_closed_form_of_a_linear_smoother(lam):
    features = np.column_stack([X, X**2, X**3])
    centred = features - features.mean(axis=0)
    smoother = centred @ np.linalg.solve(centred.T @ centred + lam * np.eye(3), centred.T) + 1 / 25
    truth, sd, datasets = sinusoid(X), 0.3, 400
    bias, spread = smoother @ truth - truth, smoother @ smoother.T * sd**2
    given = {"ours": L(prior=ba.priors.Ridge(lam)), "theirs": Ridge(lam)}
    table = ba.bias_variance(given, truth, features, sd, datasets=datasets, seed=0).table
    ours = table.loc["ours"]
    bias_se = 2 * np.sqrt(bias @ spread @ bias / datasets) / 25
    variance_se = np.sqrt(2 * np.sum(spread**2) / datasets) / 25
    assert ours["bias2"] == pytest.approx(np.mean(bias**2), abs=4 * bias_se)
    assert ours["variance"] == pytest.approx(np.trace(spread) / 25, abs=4 * variance_se)
    assert ours["noise"] == sd**2
    assert ours["test_error"] == pytest.approx(ours.iloc[:3].sum(), rel=0.02)
    np.testing.assert_allclose(table.loc["theirs"], ours, rtol=1e-8)


def test_the_sinusoid_experiment_puts_the_two_minima_side_by_side():
    given = {
        log_lam: L("y ~ gaussian(x, 24)", prior=ba.priors.Ridge(np.exp(log_lam)))
        for log_lam in range(-3, 3)
    }
    result = ba.bias_variance(given, sinusoid, X, 0.3, seed=0)
    table = result.table
    assert table["variance"].is_monotonic_decreasing
    assert table["bias2"].iloc[-1] > 10 * table["bias2"].iloc[0]
    assert -3 < result.best < 2
    assert abs(result.best - table["test_error"].idxmin()) <= 1
    assert list(result.plot().axes[0].lines[0].get_ydata()) == list(table["bias2"])
    assert f"'{result.best}'" in repr(result)


def test_x_may_be_a_vector_a_series_or_a_frame_under_any_names():
    def table(formula, truth, x):
        return ba.bias_variance({"a": L(formula)}, truth, x, 0.3, datasets=3, seed=0).table

    expected = table(None, sinusoid, X)
    frame = pd.DataFrame({"t": X, "other": 1.0})
    pd.testing.assert_frame_equal(table("height ~ t", sinusoid, list(X)), expected)
    pd.testing.assert_frame_equal(table("y ~ t", sinusoid, frame.t), expected)
    pd.testing.assert_frame_equal(table("y ~ t", lambda f: sinusoid(f.t), frame), expected)
    assert list(frame) == ["t", "other"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"datasets": 1}, "datasets"),
        ({"noise_sd": 0}, "noise_sd"),
        ({"truth": [1.0, 2.0]}, "each of the 25 rows"),
        ({"x": [1.0, np.nan]}, "missing"),
        ({"models": {"a": L("exp(y) ~ x")}}, "as it stands"),
        ({"models": {"a": ba.GaussianMean()}}, "LinearRegression"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    arguments = {"models": {"a": L("y ~ x")}, "truth": sinusoid, "x": X, "noise_sd": 0.3}
    with pytest.raises(ba.InputError, match=message):
        ba.bias_variance(**arguments | changes)


def test_the_truth_may_be_a_function_of_one_number():
    models, x = {"line": ba.LinearRegression("y ~ x")}, np.linspace(0, 3, 9)
    one, whole = (
        ba.bias_variance(models, f, x, 0.3, datasets=3, seed=0) for f in (math.sin, np.sin)
    )
    np.testing.assert_allclose(one.table, whole.table)
