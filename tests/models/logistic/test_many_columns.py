import numpy as np
from scipy.special import expit

from bayesaudit.models.logistic.likelihood import Likelihood


def test_curvature_from_held_features_is_the_textbook_hessian():
    rng = np.random.default_rng(0)
    predictors, basis = rng.standard_normal((5000, 120)), rng.standard_normal((121, 121))
    likelihood = Likelihood(predictors, rng.integers(2, size=5000), 1, np.zeros(120), basis)
    features = np.column_stack([np.ones(5000), predictors]) @ basis
    for point in rng.standard_normal((2, 121)) / 100:
        shares = expit(features @ point)
        expected = features.T * shares * (1 - shares) @ features
        np.testing.assert_allclose(likelihood.curvature(point), expected, atol=1e-7)
