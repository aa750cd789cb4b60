import numpy as np
import pytest
from scipy import stats

from bayesaudit.models.distributions.scale_mixture import ScaleMixture


@pytest.mark.parametrize("interval", [0.2, 0.95, 1 - 1e-9])
@pytest.mark.parametrize(
    ("count", "apart", "unlike"),
    [(6, 0.001, 0.01), (400, 0.2, 0.05), (40, 3, 1), (3, 50, 2), (20, 0.01, 4), (1, 1, 1)],
)
def test_statistics_are_those_of_the_mixture(count, apart, unlike, interval):
    rng = np.random.default_rng(0)
    locations = apart * rng.standard_normal((300, count))
    scales = np.exp(unlike * rng.standard_normal((300, count)))
    weights = rng.dirichlet(np.ones(count))
    mixture = ScaleMixture(300, lambda at: (locations[at], scales[at]), weights)
    mean, sd, lower, upper = mixture.statistics(interval).T

    assert mean == pytest.approx(locations @ weights)
    assert sd**2 == pytest.approx((locations**2 + scales**2) @ weights - mean**2)
    tail, components = (1 - interval) / 2, stats.norm(locations, scales)
    assert components.cdf(lower[:, None]) @ weights == pytest.approx(tail, rel=1e-8, abs=0)
    above = 1 - (1 + interval) / 2
    assert components.sf(upper[:, None]) @ weights == pytest.approx(above, rel=1e-8, abs=0)


def test_components_may_be_student_t():
    rng, weights = np.random.default_rng(0), np.array([0.2, 0.5, 0.3])
    locations, scales = rng.standard_normal((50, 3)), rng.uniform(0.5, 2, (50, 3))
    mixture = ScaleMixture(50, lambda at: (locations[at], scales[at]), weights, df=5.0)
    mean, sd, lower, upper = mixture.statistics(0.9).T

    components = stats.t(5, locations, scales)
    assert sd**2 == pytest.approx((locations**2 + components.var()) @ weights - mean**2)
    assert components.cdf(lower[:, None]) @ weights == pytest.approx(0.05, rel=1e-8)
    assert components.sf(upper[:, None]) @ weights == pytest.approx(0.05, rel=1e-8)


def test_statistics_make_each_block_of_components_once():
    made = []

    def components(block):
        made.append(block)
        return np.zeros((5, 2)), np.array([1.0, 2.0])

    ScaleMixture(5, components, np.array([0.5, 0.5])).statistics(0.9)
    assert made == [slice(0, 5)]
