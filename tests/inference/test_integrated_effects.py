"""Leave-one-out scores with a row's own effects integrated out."""

import numpy as np
import pytest
from scipy import stats

from bayesaudit.inference.loo.effects import LatentDraws
from bayesaudit.models.glm.likelihood import RowLikelihood
from bayesaudit.models.glm.predictor import GroupTerm, LatentValues, LinearPredictor


def test_one_line_integrates_out_correlated_slopes_and_a_second_term_for_gaussian_rows():
    rng, n = np.random.default_rng(0), 5
    x, y, frequencies = rng.normal(size=n), 3 * rng.normal(size=n), np.array([1.0, 2, 1, 3, 1])
    slopes = GroupTerm(np.zeros(n, dtype=int), np.column_stack([np.ones(n), x]), 1)
    plain = GroupTerm(np.zeros(n, dtype=int), 1 + x[:, None] ** 2, 1)  # Every row bears on it.
    loading = np.array([[2.0, 0.0], [-1.0, 0.7]])
    draws = LatentDraws(
        RowLikelihood("gaussian", "identity", y, np.ones(n), frequencies),
        LinearPredictor(np.zeros(n), np.ones((n, 1)), (slopes, plain)),
        LatentValues(
            np.full((6, 1), 0.4),
            np.full((6, 1), 0.3),
            [np.tile(loading, (6, 1, 1)), np.full((6, 1, 1), 1.5)],
            [rng.normal(size=(6, 2, 1)), rng.normal(size=(6, 1, 1))],
        ),
    )
    root = np.column_stack([slopes.covariates @ loading, 1.5 * plain.covariates])

    def log_marginal(counts):
        copies = np.repeat(np.arange(n), counts.astype(int))
        cov = root[copies] @ root[copies].T + 0.09 * np.eye(len(copies))
        return stats.multivariate_normal(cov=cov).logpdf(y[copies] - 0.4)

    expected = [log_marginal(frequencies) - log_marginal(frequencies - one) for one in np.eye(n)]
    assert draws.integrated_scores(np.arange(n)) == pytest.approx(np.tile(expected, (6, 1)), 1e-5)
