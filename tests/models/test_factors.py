import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesaudit.numerics import linear_algebra as factors

quickly = settings(derandomize=True, max_examples=25, deadline=None)


def with_singular_values(values, columns=None, seed=0):
    rng = np.random.default_rng(seed)
    left = np.linalg.qr(rng.normal(size=(len(values),) * 2))[0]
    right = np.linalg.qr(rng.normal(size=(columns or len(values), len(values))))[0]
    return left * values @ right.T


@quickly
@given(height=st.integers(1, 30), width=st.integers(1, 150))
def test_a_factor_is_triangular_and_keeps_the_cross_product(height, width):
    matrix = np.random.default_rng(0).normal(size=(height, width))
    factor = factors.triangular(matrix)
    assert not np.tril(factor, -1).any()
    assert (factor.diagonal() > 0).all()
    np.testing.assert_allclose(factor.T @ factor, matrix.T @ matrix, atol=1e-12)


@quickly
@given(size=st.sampled_from([1, 5, 64, 260]), batch=st.sampled_from([(), (2,), (20,)]))
def test_triangles_are_inverted_in_any_units(size, batch):
    rng = np.random.default_rng(0)
    plain = np.tril(rng.normal(size=(*batch, size, size))) / size + 3 * np.eye(size)
    units = 10 ** rng.uniform(-9, 9, size)
    inverse = factors.triangular_inverse(units[:, None] * plain)
    assert not np.triu(inverse, 1).any()
    assert np.abs(inverse * units @ plain - np.eye(size)).max() < 1e-14


@pytest.mark.parametrize("size", [20, 300])
@pytest.mark.parametrize(("smallest", "is_safe"), [(4e-3, True), (3e-4, False), (0.0, False)])
def test_one_weak_direction_among_many_makes_a_cross_product_unsafe(size, smallest, is_safe):
    matrix = with_singular_values(np.append(np.ones(size - 1), smallest))
    matrix *= np.geomspace(1e-9, 1e9, size)
    assert (factors.safe_cholesky(matrix.T @ matrix) is not None) == is_safe


def test_a_stack_of_cross_products_may_have_columns_of_zeros():
    matrices = np.random.default_rng(0).normal(size=(3, 9, 4))
    matrices[1, :, 2] = 0.0
    found = factors.safe_cholesky(matrices.mT @ matrices)
    np.testing.assert_allclose(found.mT @ found, matrices.mT @ matrices, atol=1e-13)
    matrices[2, :, 0] = matrices[2, :, 1]
    assert factors.safe_cholesky(matrices.mT @ matrices) is None


@pytest.mark.parametrize("shape", [(5, 5), (5, 9), (70, 70), (70, 200)])
@pytest.mark.parametrize("smallest", [0.1, 1e-5, 1e-8])
def test_singular_values_and_the_shortest_solution(shape, smallest):
    wanted = np.geomspace(1, smallest, shape[0])
    matrix, response = with_singular_values(wanted, shape[1]), np.ones(shape[0])
    rotated, values, right = factors.singular(matrix, shape[0], response)
    np.testing.assert_allclose(values, wanted, rtol=1e-14 / smallest)
    shortest = np.linalg.pinv(matrix) @ response
    for found in (right @ (rotated / values), factors.least_norm(matrix, response)):
        assert np.linalg.norm(found - shortest) < 1e-13 / smallest * np.linalg.norm(shortest)


@quickly
@given(size=st.integers(1, 30), count=st.integers(0, 30), sign=st.sampled_from([0, 1, -1]))
def test_axes_are_completed_to_a_rotation(size, count, sign):
    whole = sign * np.eye(size)[::sign] if sign else with_singular_values(np.ones(size))
    out = np.empty((size, size))
    factors.complete(whole[:, :count], out)
    assert (out[:, :count] == whole[:, :count]).all()
    np.testing.assert_allclose(out.T @ out, np.eye(size), atol=1e-14)
