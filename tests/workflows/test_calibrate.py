import numpy as np
import pytest

import bayesaudit as ba
from benchmarks.harness import correlated_regression

MODEL, DATA = ba.LinearRegression(), correlated_regression(40, 3)


@pytest.mark.parametrize("method", ["exact", "nuts"])
def test_a_right_method_passes(method):
    result = ba.calibrate(MODEL, DATA, method=method, seed=0)

    assert result.verdict == "trust"
    assert result.ranks.shape == (200, 6)
    assert result.table["coverage"].to_numpy() == pytest.approx(0.9, abs=4 * np.sqrt(0.09 / 200))
    assert len(result.plot().axes) == 6


def test_mean_field_advi_fails_on_correlated_predictors():
    with pytest.warns(ba.InferenceWarning, match="too narrow"):
        result = ba.calibrate(MODEL, DATA, method="advi", seed=0)

    assert result.verdict == "reject"
    assert result.table.loc["x1", "coverage"] < 0.6


def test_the_same_seed_gives_the_same_ranks():
    first, second = (
        ba.calibrate(MODEL, DATA, method="exact", simulations=20, seed=1) for _ in "ab"
    )

    assert first.ranks.equals(second.ranks)


@pytest.mark.parametrize(
    ("model", "method", "message"),
    [
        (ba.LinearRegression(prior=ba.priors.Flat()), "exact", "improper"),
        (MODEL, "map", "point estimate"),
        (MODEL, "hmc", "The methods that work"),
    ],
)
def test_what_has_no_ranks_is_refused(model, method, message):
    with pytest.raises(ba.InputError, match=message):
        ba.calibrate(model, DATA, method=method)
