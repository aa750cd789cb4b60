import numpy as np
import pytest

from bayesaudit.workflows.uniformity import chance_band


@pytest.mark.parametrize("count", [20, 200, 2000])
def test_the_band_holds_99_in_100_uniform_samples(count):
    grid, samples = np.linspace(0, 1, 101), 2000
    values = np.sort(np.random.default_rng(1).random((samples, count)))
    excess = np.array([np.searchsorted(row, grid) for row in values]) / count - grid

    lower, upper = chance_band(count, grid)

    inside = ((lower - 1e-12 <= excess) & (excess <= upper + 1e-12)).all(axis=1)
    # The band's own 1,000 simulations and these samples give a standard error of 0.004.
    assert 0.978 < inside.mean() < 0.999
