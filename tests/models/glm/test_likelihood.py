"""The compiled likelihoods and their elementary functions, against SciPy."""

import numpy as np
import pytest
from scipy import special, stats

from bayesaudit.models.glm.likelihood import KERNELS, RowLikelihood
from bayesaudit.numerics import elementary

INVERSE_LINKS = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
}
SHAPES = {
    "gaussian": [1.3],
    "student_t": [0.7, 4.5],
    "negative_binomial": [2.2],
    "zero_inflated_poisson": [0.3],
    "gamma": [3.1],
    "beta": [17.0],
    "ordinal": [-1.0, 0.2, 1.5],
}


def by_scipy(rows, eta, shapes):
    y, sizes, inverse = rows.response, rows.sizes, INVERSE_LINKS[rows.link]
    mean, first = inverse(eta), shapes[0] if len(shapes) else None
    match rows.family:
        case "gaussian":
            return stats.norm.logpdf(y, mean, first / sizes)
        case "student_t":
            return stats.t.logpdf(y, shapes[1], mean, first / sizes)
        case "binomial":
            return stats.binom.logpmf(y, sizes, mean)
        case "poisson":
            return stats.poisson.logpmf(y, mean)
        case "negative_binomial":
            return stats.nbinom.logpmf(y, first, first / (first + mean))
        case "zero_inflated_poisson":
            return np.log(first * (y == 0) + (1 - first) * stats.poisson.pmf(y, mean))
        case "gamma":
            return stats.gamma.logpdf(y, first, scale=mean / first)
        case "beta":
            return stats.beta.logpdf(y, mean * first, (1 - mean) * first)
    bounds, k = np.array([-np.inf, *shapes, np.inf]), y.astype(int)
    return np.log(inverse(bounds[k + 1] - eta) - inverse(bounds[k] - eta))


@pytest.mark.parametrize(("family", "link"), KERNELS)
def test_values_and_derivatives_are_scipys(family, link):
    rng, n = np.random.default_rng(0), 61
    y = rng.uniform(size=n) if family in ("gamma", "beta") else rng.integers(0, 4, n) * 1.0
    sizes = rng.integers(3, 6, n) * 1.0
    rows = RowLikelihood(family, link, y, sizes, rng.integers(1, 4, n) * 1.0)
    eta, shapes, step = rng.uniform(-3, 2, n), np.array(SHAPES.get(family, [])), 1e-5

    values, scores, shape_scores = rows.evaluate(eta, shapes)

    def weighted(by_eta, by_shapes=0.0):
        return rows.frequencies * by_scipy(rows, eta + by_eta, shapes + by_shapes)

    slopes = [(weighted(0, e) - weighted(0, -e)).sum() / 2 for e in step * np.eye(len(shapes))]
    second = (2 * weighted(0) - weighted(1e-3) - weighted(-1e-3)) / 1e-6
    assert values == pytest.approx(by_scipy(rows, eta, shapes), rel=1e-10, abs=1e-11)
    assert scores == pytest.approx((weighted(step) - weighted(-step)) / 2 / step, 1e-6, 1e-6)
    assert shape_scores == pytest.approx(np.array(slopes) / step, 1e-6, 1e-6)
    assert rows.curvatures(eta, shapes)[0] == pytest.approx(second, 1e-3, 1e-3)


def test_elementary_functions_keep_their_digits_over_the_whole_range():
    positive = np.geomspace(1e-300, 1e300, 601) * 1.2345
    signed = np.concatenate([np.linspace(-700, 700, 501), np.linspace(-40, 9, 200)])

    def ours(function, values):
        return np.array([function(value) for value in values]).T

    assert ours(elementary.exp, signed) == pytest.approx(np.exp(signed), rel=1e-15, abs=0)
    assert ours(elementary.log, positive) == pytest.approx(np.log(positive), rel=1e-15, abs=0)
    assert ours(elementary.log1p, positive) == pytest.approx(np.log1p(positive), rel=1e-15, abs=0)
    expected = [special.gammaln(positive), special.digamma(positive)]
    assert ours(elementary.log_gamma, positive) == pytest.approx(np.array(expected), 1e-13, 1e-13)
    assert ours(elementary.log_normal_cdf, signed)[0] == pytest.approx(
        special.log_ndtr(signed), rel=1e-12, abs=1e-300
    )
    assert [elementary.exp(x) for x in (-np.inf, 1e4)] == [0, np.inf]
    assert np.isnan([elementary.exp(np.nan), elementary.log(np.nan)]).all()
