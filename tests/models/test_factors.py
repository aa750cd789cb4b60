import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesaudit.numerics import linear_algebra as factors
from bayesaudit.numerics.deflation import Deflation
from bayesaudit.numerics.singular_values import right_singular, singular
from bayesaudit.numerics.sparse import contrasts_if_faster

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
    rotated, values, right = singular(matrix, shape[0], response)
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


@pytest.mark.parametrize("extra", [0, 3, 700])
def test_a_large_triangle_takes_more_rows(extra):
    rng = np.random.default_rng(0)
    parts = np.triu(rng.normal(size=(520, 520))), rng.normal(size=(extra, 520))
    for stacked in (parts, [part[:, 1:] for part in parts]):
        factor = factors.triangular(*stacked)
        assert not np.tril(factor, -1).any()
        np.testing.assert_allclose(factor.T @ factor, sum(p.T @ p for p in stacked), atol=1e-10)


@pytest.mark.parametrize("repeats_a_column", [False, True])
def test_tied_singular_values_are_taken_out_exactly(repeats_a_column):
    rng = np.random.default_rng(0)
    levels = np.repeat(np.eye(300), rng.integers(1, 4, 300), axis=0)
    numbers = rng.normal(size=(len(levels), 3)) * [1e4, 1, 1e-2]
    matrix = np.hstack([numbers, levels, *[numbers[:, 1:2]] * repeats_a_column])
    assert len(Deflation.of(matrix, factors.column_norms(matrix)).values) > 250
    response = rng.normal(size=len(matrix))
    rotated, values, right = singular(matrix, 303, response)
    expected = np.linalg.svd(matrix, compute_uv=False)[:303]
    np.testing.assert_allclose(np.sort(values[:303])[::-1], expected, rtol=1e-8)
    np.testing.assert_allclose(right.T @ right, np.eye(len(right)), atol=1e-12)
    fitted = matrix @ right[:, :303] @ (rotated[:303] / values[:303])
    np.testing.assert_allclose(fitted, matrix @ np.linalg.lstsq(matrix, response)[0], atol=1e-8)
    assert rotated @ rotated == pytest.approx(response @ response, rel=1e-10)


@pytest.mark.parametrize(
    ("wanted", "zeros"),
    [(np.geomspace(1, 1e-5, 500), 30), (np.append(1, np.geomspace(5e-4, 1e-5, 519)), 0)],
)
def test_large_matrices_keep_their_small_singular_values_and_their_rank(wanted, zeros):
    matrix, rank = with_singular_values(np.append(wanted, np.zeros(zeros))), len(wanted)
    values, right = right_singular(matrix)
    np.testing.assert_allclose(values, np.append(wanted, np.zeros(zeros)), rtol=1e-9, atol=2e-15)
    np.testing.assert_allclose(right @ right.T, np.eye(len(right)), atol=1e-9)
    response = matrix @ np.random.default_rng(1).normal(size=len(matrix))
    rotated, values, axes = singular(matrix, rank, response)
    fitted = matrix @ axes[:, :rank] @ (rotated[:rank] / values[:rank])
    np.testing.assert_allclose(fitted, response, atol=1e-14)
    assert np.linalg.norm(rotated[rank:]) < 1e-14 * np.linalg.norm(response)


def test_hundreds_of_empty_columns_have_no_singular_value():
    matrix = np.pad(np.random.default_rng(0).normal(size=(600, 20)), ((0, 0), (0, 560)))
    wanted = np.linalg.svd(matrix, compute_uv=False)
    np.testing.assert_allclose(right_singular(matrix)[0], wanted, atol=1e-12)


def test_columns_of_equal_length_alone_are_not_taken_for_ties():
    matrix = np.random.default_rng(0).normal(size=(400, 300))
    assert Deflation.of(matrix / factors.column_norms(matrix), np.ones(300)) is None


def test_products_with_contrasts_keep_the_digits_of_small_columns():
    rng = np.random.default_rng(0)
    root = np.eye(800)
    root[2:, 2:] += 0.03
    root[0] = rng.normal(size=800)
    quick, other = contrasts_if_faster(root), rng.normal(size=(70, 800))
    assert not isinstance(quick, np.ndarray)
    other[:, 1] *= 1e12
    np.testing.assert_allclose(other @ quick, other @ root, rtol=1e-13, atol=1e-12)
    np.testing.assert_allclose(quick @ other[:, ::-1].T, root @ other[:, ::-1].T, rtol=1e-10)
