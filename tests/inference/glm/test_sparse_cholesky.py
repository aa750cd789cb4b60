"""The sparse factor, held to dense linear algebra."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesaudit as ba
from bayesaudit.inference.glm.cholesky import Pattern, SparseDesign


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 120), st.integers(0, 3), st.integers(0, 3), st.integers(0, 999))
def test_the_factor_gives_the_determinant_solutions_and_inverse(n, k, n_border, seed):
    rng, width = np.random.default_rng(seed), 90 * bool(k)
    columns = rng.integers(90, size=(n, k), dtype=np.int32)
    entries, border = rng.normal(size=(n, k)), rng.normal(size=(n, n_border))
    matrix, weights = np.hstack([np.zeros((n, width)), border]), rng.random(n)
    np.add.at(matrix, (np.arange(n)[:, None], columns), entries)
    precision = np.eye(width + n_border) + matrix.T * weights @ matrix
    right = rng.normal(size=len(precision))

    pattern = Pattern.of(columns, len(precision), n_border)
    factor = SparseDesign(pattern, entries, border).factor(weights)

    assert 2 * factor.half_log_determinant == pytest.approx(np.linalg.slogdet(precision)[1])
    np.testing.assert_allclose(precision @ factor.solve(right), right, atol=1e-10)
    (own, of_border), product = factor.covariances(), matrix @ np.linalg.inv(precision)
    np.testing.assert_allclose(own, np.take_along_axis(product, columns, 1), atol=1e-10)
    np.testing.assert_allclose(of_border, product[:, width:], atol=1e-10)


def test_nested_levels_fill_nothing_in():
    pupils = np.arange(20_000, dtype=np.int32)

    pattern = Pattern.of(np.column_stack([pupils, 20_000 + pupils // 2]), 30_000, 0)

    assert (pattern.ends - pattern.starts).sum() == 30_000 + 20_000


def test_a_factor_that_would_not_fit_is_refused():
    crossed = np.random.default_rng(0).integers(9000, size=(90_000, 2)) + [0, 9000]

    with pytest.raises(ba.InputError, match="fills in.*method='nuts'"):
        Pattern.of(crossed.astype(np.int32), 18_000, 0)
