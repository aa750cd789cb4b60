"""Two modes, where a slope within groups contradicts the slope between them."""

import numpy as np
import pandas as pd
import pytest

import bayesaudit as ba

FORMULA = "y ~ x + (1 | g)"


def contradicting(within, family="gaussian"):
    """Twenty groups far apart in x, whose means of y do not depend on it."""
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(20), 8)
    deviations = rng.normal(size=(20, 8))
    deviations = (deviations - deviations.mean(axis=1, keepdims=True)).ravel()
    x = 10 * rng.normal(size=20)[groups] + deviations
    eta = within * deviations + 0.1 * rng.normal(size=20)[groups]
    y = eta + rng.normal(size=160) if family == "gaussian" else rng.poisson(np.exp(1.5 + eta))
    return pd.DataFrame({"y": y, "x": x, "g": groups.astype(str)})


def slope_at_highest_profile(rows):
    """By generalised least squares, on a grid of the groups' sd over the noise's."""
    same = np.equal.outer(*[rows["g"].to_numpy()] * 2)
    table, found = np.column_stack([np.ones(len(rows)), rows[["x", "y"]]]), []
    for ratio in np.geomspace(0.01, 100, 200):
        root = np.linalg.cholesky(np.eye(len(rows)) + ratio**2 * same)
        white = np.linalg.solve(root, table)
        slopes, (squares,) = np.linalg.lstsq(white[:, :2], white[:, 2])[:2]
        found.append((-len(rows) / 2 * np.log(squares) - np.log(root.diagonal()).sum(), slopes[1]))
    return max(found)[1]


@pytest.mark.filterwarnings("ignore:Caution .ml.")
@pytest.mark.parametrize("within", [1.3, 1.6, 2.5])
def test_maximum_likelihood_ends_at_the_higher_peak(within):
    rows = contradicting(within)

    found = ba.fit(ba.GLM(FORMULA), rows, method="ml").summary().loc["x", "mean"]

    assert found == pytest.approx(slope_at_highest_profile(rows), abs=0.01)


def test_nested_laplace_weighs_both_modes():
    model, rows = ba.GLM(FORMULA), contradicting(1.45)

    found, exact = (ba.fit(model, rows, method=m, seed=0) for m in ("nested_laplace", "exact"))

    slopes = [each.summary().loc["x", ["mean", "sd"]].to_numpy(float) for each in (found, exact)]
    assert slopes[1][1] > 0.5  # Each mode's own sd is about 0.1 or less.
    np.testing.assert_allclose(*slopes, atol=0.03)
    assert found.log_evidence().value == pytest.approx(exact.log_evidence().value, abs=0.1)


def test_counts_are_sampled_in_the_heavier_mode():
    fit = ba.fit(ba.GLM(FORMULA, family="poisson"), contradicting(0.8, "poisson"), seed=0)

    slope = fit.summary().loc["x"]
    assert fit.verdict == "trust"
    assert abs(slope["mean"] - 0.8) < 3 * slope["sd"] < 0.2


def test_chains_that_stay_in_one_of_two_heavy_modes_are_rejected():
    with pytest.warns(ba.InferenceWarning, match="add its group means"):
        fit = ba.fit(ba.GLM(FORMULA, family="poisson"), contradicting(0.5, "poisson"), seed=0)

    assert fit.verdict == "reject"
