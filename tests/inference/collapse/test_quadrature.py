import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from bayesaudit.inference.collapse import Obstacle
from bayesaudit.inference.collapse.posterior import function_marginals
from bayesaudit.inference.collapse.quadrature import integrate
from tests.inference.collapse.oracles import log_normal


def grid_of(log_density, dimensions):
    return integrate(log_density, np.zeros(dimensions), 200_000, lambda mode: None)


@given(
    st.tuples(st.floats(-20, 20), st.floats(-20, 20)),
    st.tuples(st.floats(2, 15), st.floats(-15, 15)),
    st.tuples(st.floats(-5, 0), st.floats(-5, 0)),
    st.floats(0.01, 0.99),
)
def test_two_peaks_of_any_place_and_width_are_both_weighed(centre, gap, log_sds, share):
    centres, sds = np.array([centre, np.add(centre, gap)]), np.exp(log_sds)

    def log_density(points):
        each = log_normal(points[:, None], centres, sds).sum(axis=2)
        return special.logsumexp(each + np.log([share, 1 - share]), axis=1)

    grid = grid_of(log_density, 2)

    assert grid.log_integral == pytest.approx(0, abs=1e-6)
    np.testing.assert_allclose(grid.weights @ grid.nodes, [share, 1 - share] @ centres, atol=1e-5)


def diagonal_ridge(correlation):
    ridge = stats.multivariate_normal([3, -2], [[1, correlation], [correlation, 1]])
    return grid_of(lambda points: np.atleast_1d(ridge.logpdf(points)), 2)


def test_a_diagonal_ridge_is_followed():
    grid = diagonal_ridge(0.99)

    assert grid.log_integral == pytest.approx(0, abs=1e-6)
    draws = grid.draw(np.random.default_rng(0), 20_000)
    assert np.std(draws[:, 0] - draws[:, 1]) == pytest.approx(0.02**0.5, rel=0.03)


def test_a_ridge_too_thin_to_resolve_is_refused():
    with pytest.raises(Obstacle, match="too many points"):
        diagonal_ridge(0.9999)


@pytest.mark.parametrize("shape", [0.5, 1.5, 2, 3, 50])
def test_a_heavy_tail_has_its_true_moments_or_infinite_ones(shape):
    truth = stats.invgamma(shape)
    grid = grid_of(lambda u: truth.logpdf(np.exp(u[:, 0])) + u[:, 0], 1)

    found = function_marginals(grid, np.exp, np.array([True]), 0.025)[:, 0]

    np.testing.assert_allclose(found, [truth.mean(), truth.std(), *truth.interval(0.95)], rtol=1e-4)
