"""`update` with rows beyond a basis refits, or refuses."""

import numpy as np
import pandas as pd
import pytest

import bayesaudit as ba

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": np.linspace(0, 10, 400), "h": np.repeat([*"abcd"], 100)[::-1]})
DATA["y"] = np.sin(DATA.x) + 0.1 * RNG.normal(size=400)
DATA["g"] = DATA.y + RNG.normal(size=400) > 0
BASES = ["bs(x, df=8)", "gaussian(x, 6)", "sigmoid(x, 6)", "tanh(x, 6)", "wavelet(x, 3)"]


@pytest.mark.filterwarnings("ignore:Caution")
@pytest.mark.parametrize(
    ("model", "method"),
    [
        *((ba.LinearRegression(f"y ~ {basis}"), "exact") for basis in [*BASES, "fourier(x, 3)"]),
        (ba.LinearRegression("y + g ~ bs(center(x), df=4)"), "exact"),
        (ba.LogisticRegression("g ~ bs(x, df=4)"), "map"),
        (ba.GaussianClassifier("g ~ bs(x, df=4)"), "exact"),
    ],
)
def test_rows_beyond_a_basis_are_refitted_or_refused(model, method, tmp_path):
    first = ba.fit(model, DATA[:100], method=method)
    fit = first.update(DATA[100:102]).update(DATA[102:200]).update(DATA[200:])
    whole = ba.fit(model, DATA, method=method)
    np.testing.assert_allclose(fit.summary()["mean"], whole.summary()["mean"], rtol=1e-6, atol=1e-9)
    with pytest.raises(ba.InputError, match="well beyond the range"):
        ba.load(first.save(tmp_path / "fit.nc")).update(DATA[100:])


def test_a_refit_keeps_new_categories_missing_rows_and_class_priors():
    data = DATA.assign(y=DATA.y.mask(DATA.index == 300))
    model = ba.LinearRegression("y ~ h + bs(x, df=5)")
    with pytest.warns(ba.InferenceWarning, match="1 of 250"):
        fit = ba.fit(model, data[:150]).update(data[150:])
    assert fit.n_dropped == 1
    pd.testing.assert_frame_equal(fit.summary(), ba.fit(model, data.dropna()).summary())
    classifier = ba.fit(ba.GaussianClassifier("g ~ bs(x, df=3)"), DATA[:100])
    updated = classifier.with_class_priors([0.9, 0.1]).update(DATA[100:])
    assert updated.class_priors.tolist() == [0.9, 0.1]


@pytest.mark.parametrize("basis", ["fourier(x, 2, period=6.3)", "gaussian(x, 4, upper_bound=10)"])
def test_a_basis_that_the_rows_did_not_place_needs_no_rows(basis, tmp_path):
    model = ba.LinearRegression(f"y ~ {basis}")
    fit = ba.load(ba.fit(model, DATA[:200]).save(tmp_path / "fit.nc")).update(DATA[200:])
    pd.testing.assert_frame_equal(fit.summary(), ba.fit(model, DATA).summary())


def test_more_rows_from_the_same_population_need_no_refit(tmp_path):
    data = DATA.assign(x=np.random.default_rng(1).normal(size=400))
    first = ba.fit(ba.LinearRegression("y ~ bs(x, df=8)"), data[:100])
    assert ba.load(first.save(tmp_path / "fit.nc")).update(data[100:]).n_rows == 400


@pytest.mark.filterwarnings("ignore:Caution")
def test_more_rows_in_memory_are_checked_for_tiny_columns():
    fit = ba.fit(ba.LinearRegression("y ~ x"), DATA.assign(x=0.0))
    with pytest.raises(ba.InputError, match="can't hold the variance"):
        fit.update(DATA.assign(x=DATA.x * 1e-200))


@pytest.mark.parametrize("x", [[0.0] * 3, [1e-200]])
def test_a_batch_may_be_all_zero_or_tiny(x):
    model, more = ba.LinearRegression("y ~ x"), pd.DataFrame({"x": x, "y": 1.0})
    whole = ba.fit(model, pd.concat([DATA, more], ignore_index=True))
    pd.testing.assert_frame_equal(ba.fit(model, DATA).update(more).summary(), whole.summary())


@pytest.mark.filterwarnings("ignore:Caution")
def test_one_more_row_may_be_far_from_most_functions_of_a_basis():
    fit = ba.fit(ba.LinearRegression("y ~ gaussian(x, 40)"), DATA)
    assert fit.update(DATA[:1]).n_rows == 401
