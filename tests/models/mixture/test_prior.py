import numpy as np
import pytest

import bayesaudit as ba
from bayesaudit.models.mixture.default_prior import isolated_groups
from tests.models.mixture.samples import quiet_fit


def scattered(rng):
    """Thirty clusters on a turned grid, so that neither column shows a gap."""
    grid = 12.0 * np.indices((5, 6)).reshape(2, -1).T @ [[0.9, 0.37], [-0.37, 0.9]]
    return [centre + rng.normal(size=(30, 2)) for centre in grid]


def tight_beside_broad(rng):
    return [rng.normal(size=(200, 1)), rng.normal(20, 0.05, (20, 1))]


def thin_lines(rng):
    shape = [[10, 10], [0, 0.1]]
    return [rng.normal(size=(60, 2)) @ shape, rng.normal(size=(60, 2)) @ shape * [1, -1] + [0, 150]]


@pytest.mark.parametrize("make", [scattered, tight_beside_broad, thin_lines])
def test_the_default_prior_leaves_separate_clusters_their_own_widths(make):
    clusters = make(np.random.default_rng(0))

    fit = ba.fit(ba.GaussianMixture(len(clusters)), np.vstack(clusters), method="vb", seed=1)

    for rows in clusters:
        nearest = np.abs(fit.means - rows.mean(axis=0)).sum(axis=1).argmin()
        own = np.atleast_2d(np.cov(rows.T))
        ratios = np.linalg.eigvals(np.linalg.solve(own, fit.covariances[nearest])).real
        assert np.sqrt(ratios) == pytest.approx(1, abs=0.07)


def test_clusters_far_apart_in_fifty_columns_are_not_merged():
    rng = np.random.default_rng(0)
    data = rng.normal(0, 4, (3, 50))[np.arange(900) % 3] + rng.normal(size=(900, 50))

    fit = quiet_fit(ba.GaussianMixture(3), data, method="vb", restarts=3)

    assert fit.weights == pytest.approx(1 / 3, abs=0.01)


@pytest.mark.parametrize("columns", [1, 2, 6])
def test_chance_cuts_no_island_from_one_cloud(columns):
    clouds = np.random.default_rng(0).normal(size=(20, 300, columns))

    assert {len(isolated_groups(cloud)) for cloud in clouds} == {1}


@pytest.mark.parametrize("method", ["gibbs", "vb", "em", "map", "laplace"])
def test_a_width_that_the_default_prior_sets_is_reported(method, monkeypatch):
    monkeypatch.setattr("bayesaudit.models.mixture.default_prior.PILOT_COMPONENTS", ())
    rng = np.random.default_rng(0)
    crossing = [rng.normal(size=(100, 2)) @ [[10, slope], [0, 0.1]] for slope in (10, -10)]

    fit = quiet_fit(ba.GaussianMixture(2), np.vstack(crossing), method=method)

    assert fit.verdict == "caution"
    assert "thinner than the default prior expects" in " ".join(fit.reasons)


@pytest.mark.parametrize("method", ["gibbs", "vb"])
@pytest.mark.parametrize(
    ("broad", "thin", "root"),
    [
        (500, 60, [[0.02]]),
        (500, 40, [[0.02, 0], [0, 0.02]]),
        (500, 200, [[1, 1], [0, 0.02]]),
        (500, 200, [[1, 1], [0, 0.1]]),
        (500, 200, [[1, 1, 0, 0], [0, 0.1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]),
    ],
)
def test_a_thin_cluster_inside_a_broad_one_keeps_its_width(broad, thin, root, method):
    rng = np.random.default_rng(0)
    inner = 0.5 + rng.normal(size=(thin, len(root))) @ root
    rows = np.vstack([rng.normal(size=(broad, len(root))), inner])

    fit = quiet_fit(ba.GaussianMixture(2), rows, method=method)

    truth = np.linalg.eigvalsh(np.atleast_2d(np.cov(inner.T)))[0]
    assert np.sqrt(np.linalg.eigvalsh(fit.covariances).min() / truth) == pytest.approx(1, abs=0.25)
    assert fit.weights.min() == pytest.approx(thin / len(rows), rel=0.25)


@pytest.mark.parametrize("covariance", ["diagonal", "spherical"])
def test_a_thin_round_cluster_keeps_its_width_without_correlations(covariance):
    rng = np.random.default_rng(0)
    rows = 100 * np.vstack([rng.normal(size=(500, 2)), rng.normal(0.5, 0.05, size=(50, 2))])

    fit = quiet_fit(ba.GaussianMixture(2, covariance=covariance), rows, method="vb")

    assert np.sqrt(np.linalg.eigvalsh(fit.covariances).min()) == pytest.approx(5, rel=0.25)


@pytest.mark.parametrize("columns", [1, 2, 4])
def test_chance_clumps_in_one_cloud_do_not_narrow_the_default_prior(columns):
    clouds = np.random.default_rng(0).normal(size=(10, 1000, columns))

    assert not any(ba.GaussianMixture(2).on(cloud).thin_clusters for cloud in clouds)
