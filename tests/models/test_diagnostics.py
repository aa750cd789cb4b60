import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from bayesaudit.inference.diagnostics import convergence as diagnostics


@given(
    chains=st.integers(2, 4),
    draws=st.integers(100, 401),
    correlation=st.floats(-0.6, 0.97),
    decimals=st.sampled_from([1, 12]),
    seed=st.integers(0, 100),
)
def test_diagnostics_equal_arvizs(chains, draws, correlation, decimals, seed):
    noise = np.random.default_rng(seed).normal(size=(chains, draws, 3))
    values = lfilter([1], [1, -correlation], noise, axis=1).round(decimals)
    values[0, :, 2] += 1
    axes = {"chain_axis": 0, "draw_axis": 1}

    assert diagnostics.ChainDiagnostics.of(values).r_hat == pytest.approx(
        array_stats.rhat(values, **axes), rel=1e-3
    )
    assert diagnostics.ChainDiagnostics.of(values).ess_bulk == pytest.approx(
        array_stats.ess(values, **axes), rel=1e-2
    )
    expected = array_stats.ess(values, method="mean", **axes)
    assert diagnostics.ess_mean(values) == pytest.approx(expected, rel=1e-2)


def test_a_constant_has_no_diagnostics():
    found = diagnostics.ChainDiagnostics.of(np.full((4, 100, 1), 0.1))

    assert np.isnan([found.r_hat, found.ess_bulk]).all()
