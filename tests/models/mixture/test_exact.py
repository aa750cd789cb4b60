import functools
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import gammaln, logsumexp

import bayesaudit as ba
from tests.models.mixture.samples import evidence, two_clusters

MEAN, KAPPA, DF, SCALE = np.array([1.0, -0.5]), 0.3, 4.5, np.array([[2.0, 0.4], [0.4, 1.2]])
PRIOR = ba.priors.NormalInverseWishart(MEAN, KAPPA, DF, SCALE)


def log_marginal(rows, covariance):
    """One component's evidence, as a matrix-t or a Student-t of all its numbers at once."""
    if not len(rows):
        return 0.0
    gaps, between = rows - MEAN, np.eye(len(rows)) + 1 / KAPPA
    if covariance == "full":
        return stats.matrix_t(0 * gaps, between, SCALE, DF - 1).logpdf(gaps)
    if covariance == "diagonal":
        shapes = [between * variance / (DF - 1) for variance in np.diag(SCALE)]
        parts = zip(shapes, gaps.T, strict=True)
        return sum(stats.multivariate_t(None, shape, DF - 1).logpdf(gap) for shape, gap in parts)
    shape = np.kron(between, np.eye(2)) * np.diag(SCALE).mean() / (DF - 1)
    return stats.multivariate_t(None, shape, DF - 1).logpdf(gaps.ravel())


def brute_force(rows, count, covariance="full", alpha=1.0):
    """The log joint of the rows and each of the Kⁿ labellings."""
    of_set = functools.cache(lambda members: log_marginal(rows[list(members)], covariance))
    joints = {}
    for labels in itertools.product(range(count), repeat=len(rows)):
        sizes = np.bincount(labels, minlength=count)
        joint = gammaln(count * alpha) - gammaln(count * alpha + len(rows))
        joint += (gammaln(alpha + sizes) - gammaln(alpha)).sum()
        sets = (tuple(np.flatnonzero(np.equal(labels, k))) for k in range(count))
        joints[labels] = joint + sum(map(of_set, sets))
    return joints


def brute_evidence(*arguments):
    return logsumexp(list(brute_force(*arguments).values()))


@pytest.mark.parametrize("covariance", ["full", "diagonal", "spherical"])
@pytest.mark.parametrize(("count", "rows"), [(1, 6), (2, 7), (3, 6), (4, 4)])
def test_evidence_density_and_loo_equal_brute_force(covariance, count, rows):
    data = two_clusters(rows + 1, gap=3).to_numpy()
    old, new = data[:-1], data[-1:]
    model = ba.GaussianMixture(count, covariance=covariance, prior=PRIOR, concentration=0.7)

    fit = ba.fit(model, old, seed=0, draws=100)

    whole, more, fewer = (brute_evidence(x, count, covariance, 0.7) for x in (old, data, old[1:]))
    assert (fit.method, fit.log_evidence().se) == ("exact", 0)
    assert fit.log_evidence().value == pytest.approx(whole, abs=1e-10)
    assert fit.log_density(new).item() == pytest.approx(more - whole, abs=1e-10)
    assert fit.leave_one_out.log_density[0] == pytest.approx(whole - fewer, abs=1e-10)


def test_draws_have_the_posterior_of_the_labellings():
    rows = two_clusters(6, gap=3).to_numpy()
    joints = brute_force(rows, 3)
    chances = np.exp(list(joints.values()) - logsumexp(list(joints.values())))
    alphas = 1 + np.array([np.bincount(labels, minlength=3) for labels in joints])
    expected = chances @ (alphas * (alphas + 1)).sum(axis=1) / (9 * 10)

    fit = ba.fit(ba.GaussianMixture(3, prior=PRIOR), rows, seed=0)

    squares = (fit.posterior.draws["weight"] ** 2).sum(axis=1)
    assert squares.mean() == pytest.approx(expected, abs=4 * squares.std() / 100)


def test_one_component_is_the_conjugate_gaussian():
    rows = two_clusters(40).to_numpy()
    kappa, df, gap = KAPPA + 40, DF + 40, rows.mean(axis=0) - MEAN
    centre = MEAN + 40 / kappa * gap
    scale = SCALE + 39 * np.cov(rows.T) + KAPPA * 40 / kappa * np.outer(gap, gap)
    mean = stats.t(df - 1, centre[1], np.sqrt(scale[1, 1] / kappa / (df - 1)))
    variance = stats.invgamma((df - 1) / 2, scale=scale[0, 0] / 2)

    fit = ba.fit(ba.GaussianMixture(1, prior=PRIOR), rows)

    summary, sd = fit.summary(), variance.expect(np.sqrt)
    assert fit.log_evidence().value == pytest.approx(log_marginal(rows, "full"), abs=1e-9)
    assert fit.covariances[0] == pytest.approx(scale / (df - 3))
    assert list(summary.loc["mean[0, x1]"]) == pytest.approx(
        [centre[1], mean.std(), *mean.interval(0.95)]
    )
    assert list(summary.loc["sd[0, x0]"]) == pytest.approx(
        [sd, np.sqrt(variance.mean() - sd**2), *np.sqrt(variance.interval(0.95))]
    )


@given(st.integers(0, 1000), st.integers(-9, 9), st.integers(2, 3))
def test_the_evidence_ignores_row_order_and_follows_units(seed, power, count):
    rows = two_clusters(7, gap=2, seed=seed).to_numpy()
    model = ba.GaussianMixture(count)

    plain = evidence(model, rows, draws=10).value
    changed = evidence(model, rows[::-1] * [10.0**power, 1], draws=10).value

    assert changed == pytest.approx(plain - 7 * power * np.log(10), abs=1e-8)


@pytest.mark.parametrize(
    ("settings", "rows", "reason"),
    [
        ({}, 17, "limit is 16 rows"),
        ({"covariance": "tied"}, 8, "tied"),
        ({"prior": ba.priors.Normal(0, 9, noise=ba.priors.HalfNormal(1))}, 8, "conjugate"),
    ],
)
def test_what_has_no_exact_answer_is_refused_with_the_reason(settings, rows, reason):
    with pytest.raises(ba.InputError, match=f"(?s)(?=.*gibbs).*{reason}"):
        ba.fit(ba.GaussianMixture(2, **settings), two_clusters(rows), method="exact")
