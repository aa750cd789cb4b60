"""Bases against their definitions, and the sketches that they learn from."""

from functools import reduce

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from bayesaudit.data.dataset import prepare
from bayesaudit.errors import InputError
from bayesaudit.formula.rows import Request
from bayesaudit.numerics import sketches

X = np.random.default_rng(1).permutation(np.linspace(2, 6, 41))
BASES = ["poly(x, 5)", "bs(x, df=6)", "gaussian(x, 5)", "sigmoid(x, 5)", "tanh(x, 5)"]
BASES += ["fourier(x, 3)", "wavelet(x, 3, family='db4')", "I(center(x) * center(x))"]


def on(term, x=X):
    return prepare(pd.DataFrame({"x": x, "y": 1.0}), Request("regression", f"y ~ {term}"))


def at(design, x):
    return design.encode({"x": x}, response=False).rows.predictors


def test_bumps_and_steps_are_evenly_spaced():
    distance = X[:, None] - [2, 3, 4, 5, 6]
    expected = {
        "gaussian(x, 5)": np.exp(-(distance**2) / 2),
        "gaussian(x, 5, width=0.3)": np.exp(-(distance**2) / 0.18),
        "sigmoid(x, 5)": expit(distance / 0.5),
        "tanh(x, 5)": np.tanh(distance),
        "tanh(x)": np.tanh(X)[:, None],
        "gaussian(x, 2, lower_bound=0, upper_bound=8)": np.exp(-((X[:, None] - [0, 8]) ** 2) / 128),
    }
    for term, values in expected.items():
        np.testing.assert_allclose(on(term).rows().predictors, values, atol=1e-14)


def test_fourier_gives_each_harmonics_sine_and_cosine():
    waves = [wave(2 * np.pi * k * X / 3) for k in (1, 2) for wave in (np.sin, np.cos)]
    np.testing.assert_allclose(on("fourier(x, 2, period=3)").rows().predictors.T, waves, atol=1e-13)
    months = on("fourier(x, 6, period=12)", np.arange(48.0)).rows().predictors
    assert not months[:, 10].any()


@pytest.mark.parametrize("family", ["haar", "db2", "sym4", "coif1"])
def test_wavelets_are_orthonormal_and_have_no_mean(family):
    design = on(f"wavelet(x, 3, family='{family}')", [0.0, 1.0]).design
    basis = np.c_[np.ones(4096), at(design, (np.arange(4096) + 0.5) / 4096)]
    np.testing.assert_allclose(basis.T @ basis / 4096, np.eye(8), atol=5e-3)


@pytest.mark.parametrize("term", BASES)
def test_prediction_reuses_the_training_basis(term):
    dataset = on(term)
    for count in (1, 7, 21):
        np.testing.assert_allclose(at(dataset.design, X[:count]), dataset.rows().predictors[:count])
    assert at(dataset.design, [np.nan]).shape == (0, len(dataset.design.columns))
    assert np.isfinite(at(dataset.design, [-5.0, 20.0])).all()


@pytest.mark.parametrize("term", BASES[:-1])
@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_a_basis_does_not_depend_on_units_or_origin(term, scale, shift):
    x = np.round(X * 64) / 64
    moved = on(term, x * scale + shift).rows().predictors
    np.testing.assert_allclose(moved, on(term, x).rows().predictors, atol=1e-6)


def test_a_spline_continues_its_outer_pieces_or_does_as_told():
    dataset = on("bs(x, df=6)")
    ones = np.c_[np.ones(41), dataset.rows().predictors]
    weights = np.linalg.lstsq(ones, X**3)[0]
    outside = np.array([0.0, 9.0])
    np.testing.assert_allclose(
        weights[0] + at(dataset.design, outside) @ weights[1:], outside**3, atol=1e-8
    )
    clipped = on("bs(x, df=6, extrapolation='clip')").design
    np.testing.assert_array_equal(at(clipped, outside), at(clipped, [2.0, 6.0]))
    with pytest.raises(InputError, match="9 is outside the range 2 to 6"):
        at(on("bs(x, df=6, extrapolation='raise')").design, [9.0])


def test_ties_do_not_merge_a_splines_knots():
    predictors = on("bs(x, df=6)", np.r_[np.zeros(100), X]).rows().predictors
    assert np.linalg.matrix_rank(predictors) == 6


@pytest.mark.parametrize("term", ["scale(x)", "poly(x, 2)", "bs(x, df=4)", "gaussian(x, 3)"])
def test_a_constant_column_has_no_basis(term):
    with pytest.raises(InputError, match="constant|distinct values|range of values"):
        on(term, np.full(7, 0.1))


@given(st.lists(st.integers(1, 299), unique=True, max_size=8), st.booleans())
def test_sketches_of_blocks_merge_to_the_sketch_of_the_whole(cuts, is_sorted):
    values = 1e9 + np.random.default_rng(2).lognormal(size=300)
    blocks = np.split(np.sort(values) if is_sorted else values, sorted(cuts))
    merged = reduce(sketches.Recurrence.merged, [sketches.Recurrence.of(b, 6) for b in blocks])
    whole = sketches.Recurrence.of(values, 6)
    np.testing.assert_allclose(merged.norms, whole.norms, rtol=1e-10)
    np.testing.assert_allclose(
        merged.centres + (merged.origin - whole.origin), whole.centres, atol=1e-9
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sketches, "MAX_CELLS", 40)
        merged = reduce(sketches.Histogram.merged, map(sketches.Histogram.of, blocks))
        whole = sketches.Histogram.of(values)
    np.testing.assert_array_equal([merged.values, merged.counts], [whole.values, whole.counts])
    median = whole.quantiles(np.array([0.5]), values.min(), values.max())
    assert abs(median - np.median(values)) <= whole.step
