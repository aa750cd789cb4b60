import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bayesaudit.inference.loo.stacking import stacking_weights


@given(
    rows=st.sampled_from([1, 3, 50, 2000]),
    count=st.integers(1, 12),
    spread=st.sampled_from([1e-3, 1.0, 300.0]),
    seed=st.integers(0, 999),
)
def test_no_model_would_gain_from_more_weight(rows, count, spread, seed):
    scores = spread * np.random.default_rng(seed).normal(size=(rows, count)) - 1e4
    weights = stacking_weights(scores)
    densities = np.exp(scores - scores.max(axis=1, keepdims=True))
    # The problem is concave, so these slopes bound the distance from the optimum.
    slopes = (densities / (densities @ weights)[:, None]).mean(axis=0)
    assert weights.min() >= 0
    assert abs(weights.sum() - 1) < 1e-12
    assert slopes.max() < 1 + 1e-6


def test_models_that_each_explain_their_own_rows_share_by_count():
    scores = np.where(np.eye(2)[[0, 0, 0, 1]] > 0, 0.0, -np.inf)
    np.testing.assert_allclose(stacking_weights(scores), [0.75, 0.25])


def test_copies_share_equally_and_rows_that_no_model_scores_are_passed_over():
    scores = np.random.default_rng(0).normal(size=(40, 2))
    first, second = stacking_weights(scores)
    padded = np.vstack([scores[:, [0, 0, 1]], np.full(3, np.nan), np.full(3, -np.inf)])
    np.testing.assert_allclose(stacking_weights(padded), [first / 2, first / 2, second], atol=1e-5)
