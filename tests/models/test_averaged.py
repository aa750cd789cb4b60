import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bayesaudit.models.distributions.averaged import Averaged
from bayesaudit.models.distributions.scale_mixture import ScaleMixture


def student(location, scale, df):
    return ScaleMixture(len(location), lambda at: (location[at], scale[at]), np.ones(1), df)


@given(
    gap=st.sampled_from([0.0, 1.0, 1e4]),
    df=st.sampled_from([1.5, 5.0, np.inf]),
    probability=st.sampled_from([1e-6, 0.025, 0.5, 0.9]),
    seed=st.integers(0, 99),
)
def test_quantiles_are_right_for_near_far_and_heavy_tailed_parts(gap, df, probability, seed):
    rng = np.random.default_rng(seed)
    locations, scales = gap * rng.normal(size=(3, 20, 1)), np.exp(rng.normal(0, 2, (3, 20, 1)))
    weights = rng.dirichlet(np.ones(3))
    parts = [student(*each, df) for each in zip(locations, scales, strict=True)]
    quantile = Averaged(parts, weights).quantile(probability)
    reached = weights @ stats.t.cdf(quantile, df, locations, scales)[:, :, 0]
    np.testing.assert_allclose(reached, probability, rtol=1e-7)
