import numpy as np
import pytest

from bayesaudit.inference.diagnostics.uniformity import EcdfDifference


@pytest.mark.parametrize("count", [20, 200, 2000])
def test_the_band_holds_99_in_100_uniform_samples(count):
    samples = np.random.default_rng(1).random((2000, count))

    inside = np.array([not EcdfDifference.of(sample).leaves_band for sample in samples])

    # The band's own 1,000 simulations and these samples give a standard error of 0.004.
    assert 0.978 < inside.mean() < 0.999
