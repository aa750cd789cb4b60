import numpy as np
import pytest
from scipy import stats

from bayesaudit.models.distributions import inverse_wishart as iw
from bayesaudit.models.distributions import normal_inverse_wishart as niw

SCALE = np.array([[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 0.5]])
ROOT = np.linalg.cholesky(SCALE)


def test_the_normaliser_is_scipys():
    kernel_at_identity = -np.trace(SCALE) / 2
    expected = kernel_at_identity - stats.invwishart(4.5, SCALE).logpdf(np.eye(3))
    assert iw.log_normaliser(4.5, iw.log_determinant(ROOT), 3) == pytest.approx(expected)


def test_batched_draws_have_the_known_marginals():
    df = np.array([3.5, 12.0])
    roots = iw.draw_roots(np.random.default_rng(0), df, ROOT, 20_000)
    assert not np.triu(roots, 1).any()
    draws, direction = roots @ roots.mT, np.array([1.0, -2.0, 0.7])
    for which in range(2):
        # Any quadratic form of an inverse-Wishart matrix is inverse gamma.
        exact = stats.invgamma((df[which] - 2) / 2, scale=direction @ SCALE @ direction / 2)
        assert stats.kstest(draws[:, which] @ direction @ direction, exact.cdf).pvalue > 1e-3


@pytest.mark.parametrize("batch", [(), ("component",)])
def test_the_declaration_has_scipys_density_and_can_be_drawn(batch):
    import pymc as pm

    with pm.Model(coords={"component": [0, 1], "row": list("abc"), "other": list("abc")}) as model:
        covariance = iw.declare("covariance", 4.5, SCALE, (*batch, "row", "other"))
    value = pm.draw(covariance, random_seed=0, mode="FAST_COMPILE")
    assert value.shape == (2,) * len(batch) + (3, 3)
    free = model.rvs_to_transforms[covariance].forward(value).eval(mode="FAST_COMPILE")
    point = {model.value_vars[0].name: free}
    expected = sum(stats.invwishart(4.5, SCALE).logpdf(one) for one in value.reshape(-1, 3, 3))
    assert model.compile_logp(jacobian=False, mode="FAST_COMPILE")(point) == pytest.approx(expected)
    assert np.isfinite(model.compile_dlogp(mode="FAST_COMPILE")(point)).all()
    assert model.initial_point()[model.value_vars[0].name].shape == free.shape


def test_a_batch_too_long_for_the_cache_is_drawn_and_inverted_in_parts():
    roots = iw.draw_roots(np.random.default_rng(0), np.array([80.0, 120.0]), np.eye(40), 800)
    variances = (roots**2).sum(axis=-1).mean(axis=-1)
    assert variances[-100:].mean(axis=0) == pytest.approx([1 / 39, 1 / 79], rel=0.02)
    assert np.abs(iw.triangular_inverse(roots) @ roots - np.eye(40)).max() < 1e-12


def test_the_predictive_is_scipys_student_t():
    points = np.random.default_rng(1).normal(size=(5, 3))
    distances = iw.squared_distances(points, ROOT)
    ours = niw.log_predictive(distances, 1.25, 5.3, iw.log_determinant(ROOT), 3)
    expected = stats.multivariate_t(None, SCALE * 1.25 / 3.3, df=3.3).logpdf(points)
    np.testing.assert_allclose(ours, expected)


def test_columns_that_share_one_variance_have_a_spherical_predictive():
    points = np.random.default_rng(1).normal(size=(5, 3))
    ours = niw.log_predictive((points**2).sum(axis=1) / 2, 1.25, 3.3, np.log(2), 1, copies=3)
    expected = stats.multivariate_t(None, np.eye(3) * 2 * 1.25 / 3.3, df=3.3).logpdf(points)
    np.testing.assert_allclose(ours, expected)


def test_leaving_a_row_out_undoes_learning_from_it():
    row, kappa = np.array([0.4, -1.0, 2.0]), 2.5
    scale = SCALE + kappa / (kappa + 1) * np.outer(row, row)
    residual = row * kappa / (kappa + 1)
    fitted = residual @ np.linalg.solve(scale, residual)
    distance, kept = niw.without_row(fitted, 1.0, (kappa + 1) / kappa)
    assert distance == pytest.approx(row @ np.linalg.solve(SCALE, row))
    assert kept == pytest.approx(np.linalg.det(SCALE) / np.linalg.det(scale))
