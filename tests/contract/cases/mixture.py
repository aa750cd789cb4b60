import bayesaudit as ba
from tests.models.mixture.samples import two_clusters


def case(components, rows=60, columns=("a", "b"), **settings):
    # Shuffled, so that any part of the rows holds both clusters.
    data = two_clusters(rows, gap=9).sample(frac=1, random_state=0, ignore_index=True)
    return lambda: (ba.GaussianMixture(components, columns, **settings), data.copy())


CASES = {
    "one component": case(1),
    "a few rows": case(2, rows=12),
    "full": case(2),
    "diagonal": case(2, covariance="diagonal"),
    "spherical": case(2, covariance="spherical"),
    "tied": case(2, covariance="tied", prior=ba.priors.NormalInverseWishart(0, 0.01, 4, 1)),
    "inverse-gamma variances": case(
        2, columns="a", prior=ba.priors.Normal(0, 100, noise=ba.priors.InverseGamma(3, 3))
    ),
    "half-normal sds": case(2, prior=ba.priors.Normal(0, 100, noise=ba.priors.HalfNormal(2))),
}
