"""Well-conditioned designs take quicker routes to the same answers."""

import numpy as np
import pytest

from bayesaudit.models.linear.lq import PenalisedSquares


@pytest.fixture(params=[0.0, 1e5], ids=["well conditioned", "nearly collinear"])
def squares(request):
    rng = np.random.default_rng(0)
    columns = rng.standard_normal((600, 220)) + request.param * rng.standard_normal((600, 1))
    response = columns @ rng.standard_normal(220) + rng.standard_normal(600)
    axes, factor = np.linalg.qr(columns)
    return PenalisedSquares(factor, response @ axes)


def test_ridge_agrees_with_the_singular_values(squares):
    left, values, right = np.linalg.svd(squares.factor)
    slopes = squares.ridge(30.0)
    expected = (squares.rotated @ left * values / (values**2 + 30)) @ right
    assert slopes == pytest.approx(expected, abs=1e-7)
    assert squares.determined(slopes, 30.0, 2) == pytest.approx(sum(values**2 / (values**2 + 30)))


@pytest.mark.parametrize("squares", [0.0], indirect=True)
@pytest.mark.parametrize("lam", [1.0, 300.0, 1e9])
def test_lasso_meets_its_optimality_conditions(squares, lam):
    slopes = squares.lasso(lam)
    pulls = (squares.rotated - squares.factor @ slopes) @ squares.factor / (lam / 2)
    assert pulls[slopes != 0] == pytest.approx(np.sign(slopes[slopes != 0]), abs=1e-8)
    assert np.abs(pulls).max() <= 1 + 1e-8
