"""Expectation propagation with shapes, offsets and frequencies, against sums over a grid."""

import numpy as np
import pytest
from scipy.special import logsumexp

import bayesaudit as ba
from bayesaudit.models.glm.predictor import LatentValues
from benchmarks.glm_calibration import model, table

pytestmark = pytest.mark.filterwarnings("ignore::bayesaudit.errors.InferenceWarning")


def on_a_grid(fit, nodes=21):
    """The evidence, the means and the LOO score, with a grid along the parameters themselves."""
    problem = fit.problem
    values = problem.layout.flatten(fit.posterior.draws)
    size, width = values.shape[1], len(problem.parameters.coefficients)
    is_positive = (np.arange(size) >= width) & (problem.family.name != "ordinal")
    least = np.array([label == "df" for label in problem.layout.labels])  # Its prior begins at 1.
    values[:, is_positive] = np.log((values - least)[:, is_positive])
    axis, step = np.linspace(-6, 6, nodes, retstep=True)
    factor = np.linalg.cholesky(np.cov(values.T))
    normals = np.stack(np.meshgrid(*[axis] * size), -1).reshape(-1, size)
    points = values.mean(axis=0) + normals @ factor.T
    log_jacobians = points[:, is_positive].sum(axis=1)
    points[:, is_positive] = np.exp(points[:, is_positive]) + least[is_positive]
    draws = problem.parameters.draws_of(LatentValues(points[:, :width], points[:, width:]))
    with np.errstate(all="ignore"):
        by_row = problem.log_likelihood(draws, problem.rows)
        joint = by_row.sum(axis=1) + problem.log_prior(draws) + log_jacobians
    kept = np.isfinite(joint)
    total, joint = logsumexp(joint[kept]), joint[kept]
    elpd = (total - logsumexp(joint[:, None] - by_row[kept], axis=0)).sum()
    mean = np.exp(joint - total) @ points[kept]
    return total + np.log(step**size * np.linalg.det(factor)), mean, elpd


@pytest.mark.parametrize(
    ("family", "terms"),
    [
        ("poisson", "x + offset(x)"),
        ("binomial", "x"),
        ("negative_binomial", "x"),
        ("zero_inflated_poisson", "x"),
        ("gamma", "x"),
        ("beta", "x"),
        ("student_t", "1"),
        ("ordinal", "1"),
        ("ordinal", "x"),
    ],
)
def test_the_evidence_means_and_loo_are_those_of_a_grid(family, terms):
    fit = ba.fit(model(family, terms), table(80), method="ep", seed=0)

    evidence, mean, elpd = on_a_grid(fit, 13 if len(fit.summary()) > 3 else 21)

    assert fit.log_evidence().value == pytest.approx(evidence, abs=0.02)
    assert (np.abs(fit.summary()["mean"] - mean) < 0.1 * fit.summary()["sd"]).all()
    assert fit.loo().elpd == pytest.approx(elpd, abs=0.05 * fit.loo().p)


def test_counts_of_millions_give_the_evidence_of_a_grid():
    data = table(20)
    data["poisson"] = np.random.default_rng(0).poisson(1e7 * np.exp(data["x"]))

    fit = ba.fit(model("poisson", "x"), data, method="ep", seed=0)

    assert fit.verdict == "trust"
    assert fit.log_evidence().value == pytest.approx(on_a_grid(fit)[0], abs=1e-3)


def test_frequencies_give_the_fit_of_the_expanded_rows():
    data = table()
    counted = ba.fit(model("gamma", "x", frequencies="poisson"), data, method="ep", seed=0)
    expanded = data.loc[data.index.repeat(data["poisson"])]

    fit = ba.fit(model("gamma", "x"), expanded, method="ep", seed=0)

    assert counted.log_evidence().value == pytest.approx(fit.log_evidence().value, abs=1e-4)
    np.testing.assert_allclose(counted.loo().elpd_i, fit.loo().elpd_i, atol=1e-3)


@pytest.mark.parametrize("terms", ["x + (1 | group)", "s(x)"])
def test_effects_are_refused(terms):
    with pytest.raises(ba.InputError, match="takes no group terms, splines"):
        ba.fit(model("poisson", terms), table(), method="ep")
