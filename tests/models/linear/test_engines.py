"""The kernel against the declaration, and each engine against the exact answer."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesaudit as ba
from bayesaudit.inference.linear.target import CompressedTarget
from bayesaudit.inference.methods import methods_for
from bayesaudit.models import priors
from tests.models.linear.declared import check_target, declared_log_density
from tests.models.linear.test_exact import MODELS, table

pytestmark = pytest.mark.filterwarnings("ignore::bayesaudit.errors.InferenceWarning")

DECLARED = {
    **{name: ba.LinearRegression("y ~ x + z", **options) for name, options in MODELS.items()},
    "interaction": ba.LinearRegression("y ~ x * z"),
    "no intercept": ba.LinearRegression("y ~ 0 + x + z"),
    "large slopes": ba.LinearRegression("y ~ z + I(z + x / 100)"),
    "weights": ba.LinearRegression("y ~ x", weights="w"),
    "mean": ba.GaussianMean("y"),
    "conjugate mean": ba.GaussianMean("y", prior=priors.NormalInverseGamma(1, 4, 2, 3)),
}


@pytest.mark.parametrize("name", DECLARED)
def test_the_kernel_and_the_closed_form_equal_the_declaration(name):
    frame = table().assign(w=np.linspace(0.5, 3, 12))
    problem = DECLARED[name].on(frame)
    check_target(problem)
    target, exact = methods_for(problem).target(), methods_for(problem).exact
    points = np.random.default_rng(0).normal(size=(3, len(target.start)))
    draws = target.constrain(points)

    declared = declared_log_density(DECLARED[name].to_pymc(frame), draws)

    compressed = target.log_density(points)
    assert compressed == pytest.approx(declared + target.log_jacobian(points)[0], abs=1e-9)
    # The declared joint less the exact posterior is the evidence, wherever it is taken.
    size = len(target.centres)
    sds = problem.parameters.split(draws)[1]
    z = target.centres + target.sds * points[:, :size]
    odds = exact.spectrum.by_width(sds**2) - exact.spectrum.log_likelihood(sds**2)
    for at, width in enumerate(problem.prior.widths.values):
        means, variances = exact.spectrum.given(sds**2, width)
        odds[at] += stats.norm.logpdf(z, means.T, np.sqrt(variances.T)).sum(axis=1)
    posterior = special.logsumexp(odds, axis=0)
    posterior += np.log(target.sds).sum()
    if len(target.start) > size:
        posterior += exact.noise.log_density(np.log(sds)) + np.log(target.scales[1])
    assert compressed - posterior == pytest.approx([exact.noise.log_evidence] * 3, abs=1e-9)


@pytest.mark.parametrize("follows_noise", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_the_gradient_equals_differences(name, follows_noise):
    problem = DECLARED[name].on(table())
    target = CompressedTarget(
        problem.parameters,
        methods_for(problem).exact.spectrum,
        problem.prior.noise,
        follows_scales=follows_noise,
    )
    point = np.random.default_rng(1).normal(size=len(target.start))
    steps = 1e-5 * np.eye(len(point))

    differences = (target.log_density(point + steps) - target.log_density(point - steps)) / 2e-5

    assert target.evaluate(point[None])[1][0] == pytest.approx(differences, abs=1e-6)


@pytest.fixture(scope="module")
def awkward():
    """Correlated predictors whose units differ by a factor of 1e9."""
    rng = np.random.default_rng(3)
    lags = np.abs(np.subtract.outer(np.arange(5), np.arange(5)))
    standard = rng.multivariate_normal(np.zeros(5), 0.95**lags, 400)
    columns = (standard + [0, 5, -3, 20, 1]) * [1e-4, 1, 1e5, 30, 0.01]
    return columns, 100 + standard @ [3, -2, 1, 0, 4] + rng.normal(size=400)


def test_an_audit_trusts_nuts_and_full_rank_advi_and_rejects_mean_field(awkward):
    table = ba.audit(ba.LinearRegression(), awkward, seed=0).table

    assert table["verdict"].to_dict() == {
        "nuts": "trust",
        "advi": "reject",
        "fullrank_advi": "trust",
        "laplace": "caution",
        "map": "caution",
    }
    assert abs(table.loc["nuts", "evidence_error"]) < 0.05
    assert -0.05 < table.loc["fullrank_advi", "evidence_error"] < 0.01
    assert table.loc["advi", "evidence_error"] < -3


def test_mean_field_advi_reaches_the_variances_of_theory_and_is_rejected_alone(awkward):
    matrix = np.column_stack([np.ones(400), awkward[0]])
    precision = matrix.T @ matrix + np.eye(6) / 1e12
    model = ba.LinearRegression(prior=priors.Normal(0, 1e12), noise_sd=1)

    with pytest.warns(ba.InferenceWarning, match="Reject .*correlated with"):
        fit = ba.fit(model, awkward, method="advi", seed=0)

    summary, exact = fit.summary(), ba.fit(model, awkward).summary()
    assert summary["sd"].to_numpy() == pytest.approx(np.diag(precision) ** -0.5, rel=1e-3)
    assert ((summary["mean"] - exact["mean"]) / exact["sd"]).abs().max() < 1e-3
    assert fit.verdict == "reject"
    assert fit.log_evidence().is_bound


def test_laplace_is_exact_for_a_gaussian_posterior():
    exact, laplace = (
        ba.fit(DECLARED["known noise"], table(), method=m) for m in ("exact", "laplace")
    )

    assert laplace.log_evidence().value == pytest.approx(exact.log_evidence().value, abs=1e-6)
    assert laplace.summary()["sd"].to_numpy() == pytest.approx(exact.summary()["sd"], rel=1e-3)


def test_map_leaves_out_the_jacobian():
    frame = table()
    least_squares = np.linalg.lstsq(np.column_stack([np.ones(12), frame.x, frame.z]), frame.y)

    point = ba.fit(DECLARED["flat"], frame, method="map").summary()["mean"]

    # p(σ) ∝ 1/σ counts as one more row.
    assert point.tolist() == pytest.approx([*least_squares[0], np.sqrt(least_squares[1][0] / 13)])


@pytest.mark.parametrize("name", [name for name in MODELS if "flat" not in name])
def test_nuts_finds_the_exact_evidence(name):
    exact, nuts = (ba.fit(DECLARED[name], table(), method=m, seed=1) for m in ("exact", "nuts"))

    evidence = nuts.log_evidence()

    assert nuts.verdict == "trust"
    assert abs(evidence.value - exact.log_evidence().value) < min(0.05, 4 * evidence.se)


def test_advi_finds_a_steep_slope_from_eight_rows():
    frame = pd.DataFrame({"x": np.arange(1, 9)})
    frame["y"] = 500 - 30 * frame.x + np.random.default_rng(0).normal(size=8)

    fit = ba.fit(ba.LinearRegression("y ~ x"), frame, method="advi", seed=0)

    assert fit.summary().loc["x", "mean"] == pytest.approx(
        np.polyfit(frame.x, frame.y, 1)[0], abs=0.02
    )
