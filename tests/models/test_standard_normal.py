import numpy as np
import pytest
from scipy.special import ndtr, ndtri

from bayesaudit.numerics.standard_normal import normal_cdf, normal_quantile


@pytest.mark.parametrize("size", [0, 75, 5000])
def test_the_cdf_and_its_inverse_equal_scipys_far_into_the_tails(size):
    scores = np.linspace(-37, 8, size).reshape(-1, 5)

    np.testing.assert_allclose(normal_cdf(scores), ndtr(scores), rtol=1e-12)
    np.testing.assert_allclose(normal_quantile(ndtr(scores)), ndtri(ndtr(scores)), rtol=1e-13)


def test_certain_and_unknown_probabilities_have_no_finite_score():
    np.testing.assert_array_equal(normal_quantile([0, 1, np.nan]), [-np.inf, np.inf, np.nan])
