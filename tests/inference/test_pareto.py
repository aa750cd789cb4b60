import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st

from bayesaudit.inference.loo.psis import smoothed_weights


@given(st.floats(0.05, 1.5), st.integers(100, 4000), st.integers(0, 1000))
def test_weights_and_k_are_those_of_arviz(shape, size, seed):
    log_ratios = np.random.default_rng(seed).exponential(shape, size)

    weights, k = smoothed_weights(log_ratios)

    their_logs, their_k = array_stats.psislw(-log_ratios)
    assert k == pytest.approx(their_k, abs=1e-3)
    assert weights == pytest.approx(np.exp(their_logs), rel=5e-3)


def test_equal_ratios_have_no_tail_and_one_dominant_ratio_has_an_endless_one():
    assert smoothed_weights(np.full(1000, -3.0))[1] == 0
    assert smoothed_weights(np.append(np.full(999, -np.inf), 0.0))[1] == np.inf
