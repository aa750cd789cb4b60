import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesaudit.inference.linear.lq import PenalisedSquares


def squares(seed, rows, columns, spread=0.0):
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=(rows, columns)) + 3 * rng.normal(size=(rows, 1))
    rotated = factor @ rng.normal(size=columns) + rng.normal(size=rows)
    axes, triangle = np.linalg.qr(factor * 10 ** rng.uniform(-spread, spread, columns))
    return PenalisedSquares(triangle, rotated @ axes)


@settings(derandomize=True, max_examples=120, deadline=None)
@given(
    seed=st.integers(0, 1000),
    shape=st.sampled_from([(8, 8), (5, 12), (20, 6)]),
    spread=st.sampled_from([0.0, 3.0]),
    lam=st.sampled_from([1e-2, 1.0, 30.0, 1e4]),
    q=st.sampled_from([0.1, 0.5, 0.9, 1.0, 1.05, 1.5, 2.0, 4.0, 12.0]),
)
def test_the_solution_meets_the_conditions_for_a_minimum(seed, shape, spread, lam, q):
    problem = squares(seed, *shape, spread)
    slopes, converged = problem.solve(lam, q)
    assert converged
    push = problem.factor.T @ (problem.rotated - problem.factor @ slopes)
    slack = 1e-7 * problem.lengths * np.linalg.norm(problem.rotated)
    free = slopes != 0
    pull = lam * q / 2 * np.abs(slopes[free]) ** (q - 1) * np.sign(slopes[free])
    assert (np.abs(push[free] - pull) <= slack[free]).all()
    if q >= 1:
        assert (np.abs(push[~free]) <= lam / 2 + slack[~free]).all()


@pytest.mark.parametrize("lam", [0.5, 5.0, 50.0])
def test_a_concave_penalty_beats_every_point_of_a_grid(lam):
    problem = squares(3, 6, 2)
    axis = np.linspace(-4, 4, 801).round(10)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    values = ((problem.rotated - grid @ problem.factor.T) ** 2).sum(1)
    values += lam * np.sqrt(np.abs(grid)).sum(1)
    assert problem.objective(problem.solve(lam, 0.5)[0], lam, 0.5) <= values.min() / 2 + 1e-12


@pytest.mark.parametrize("q", [0.5, 1.0, 1.5, 2.0, 4.0])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_change_nothing_when_the_penalty_follows_them(q, unit):
    problem = squares(1, 8, 5)
    rescaled = PenalisedSquares(problem.factor * unit, problem.rotated)
    expected = problem.solve(3.0, q)[0]
    np.testing.assert_allclose(rescaled.solve(3.0 * unit**q, q)[0] * unit, expected, atol=1e-9)


@pytest.mark.parametrize("seed", [392, 399, 430])
def test_a_power_just_above_one_converges_on_columns_of_very_different_sizes(seed):
    assert squares(seed, 5, 12, 3.0).solve(0.01, 1.05)[1]
