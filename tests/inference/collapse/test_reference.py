"""Every published Gaussian regression, written by hand in PyMC."""

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, stats

import bayesaudit as ba


def flat(name):
    return pm.Flat(name)


POSTERIORDB = {
    "earnings-height": (flat, pm.HalfFlat),
    "earnings-log-height-male": (flat, pm.HalfFlat),
    "kidiq-interaction": (flat, lambda name: pm.HalfCauchy(name, 2.5)),
    "kidiq-momhsiq": (flat, lambda name: pm.HalfCauchy(name, 2.5)),
    "kidiq-momiq": (flat, lambda name: pm.HalfCauchy(name, 2.5)),
    "kilpisjarvi": (
        lambda name: pm.Normal(name, *((0, 1 / 30) if name == "b_x" else (9.31290322580645, 100))),
        pm.HalfFlat,
    ),
    "mesquite": (flat, pm.HalfFlat),
    "mesquite-log": (flat, pm.HalfFlat),
    "sblrc": (lambda name: pm.Normal(name, 0, 10), lambda name: pm.HalfNormal(name, 10)),
    "sblri": (lambda name: pm.Normal(name, 0, 10), lambda name: pm.HalfNormal(name, 10)),
}
NIST = ["filip", "longley", "noint1", "noint2", "norris", "pontius"]
NIST += ["wampler3", "wampler4", "wampler5"]


def exact_fit(model):
    fit = ba.fit(model, seed=0)
    assert fit.method == "exact", fit.plan
    return fit


def assert_matches(summary, expected):
    for name, published in expected["reference"].items():
        mean, sd = summary.loc[name, ["mean", "sd"]]
        assert abs(mean - published["mean"]) < 3 * published["mcse_mean"]
        assert sd == pytest.approx(published["sd"], rel=0.02)
        assert mean == pytest.approx(expected["recomputed"][name]["mean"], abs=1e-5 * sd)
        assert sd == pytest.approx(expected["recomputed"][name]["sd"], rel=1e-4)


@pytest.mark.parametrize("name", POSTERIORDB)
def test_posteriordb_regressions(reference, name):
    data, expected = reference(f"pdb-{name}")
    coefficient, noise = POSTERIORDB[name]
    with pm.Model() as model:
        mean = sum(coefficient(f"b_{x}") * data[x].to_numpy() for x in expected["predictors"])
        mean += coefficient("intercept") if expected["intercept"] else 0
        pm.Normal("y", mean, noise("sigma"), observed=data[expected["response"]])

    assert_matches(exact_fit(model).summary(), expected)


def eight_schools(effects, errors):
    with pm.Model(coords={"school": range(1, 9)}) as model:
        theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), dims="school")
        pm.Normal("y", theta, errors, observed=effects, dims="school")
    return model


def test_centred_eight_schools_matches_its_reference(reference):
    data, expected = reference("pdb-eight-schools")
    fit = exact_fit(eight_schools(data["y"], data["sigma"].to_numpy()))

    assert_matches(fit.summary().rename(lambda row: row.replace("[", "_").rstrip("]")), expected)
    assert fit.log_evidence().value == pytest.approx(expected["recomputed_log_evidence"], abs=1e-6)


def test_centred_eight_schools_matches_adaptive_quadrature():
    # Rubin (1981), Estimation in parallel randomized experiments.
    effects, errors = [28.0, 8, -3, 7, -1, 1, 18, 12], np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    fit = exact_fit(eight_schools(effects, errors))

    def density(tau):
        covariance = 25 + np.diag(tau**2 + errors**2)
        return stats.multivariate_normal.pdf(effects, cov=covariance) * stats.halfcauchy.pdf(
            tau, 0, 5
        )

    def mass(end):
        return integrate.quad(density, 0, end, epsabs=0, epsrel=1e-9)[0]

    whole, tau = mass(np.inf), fit.summary().loc["tau"]
    assert fit.log_evidence().value == pytest.approx(np.log(whole), abs=1e-7)
    assert [mass(tau["lower"]) / whole, mass(tau["upper"]) / whole] == pytest.approx(
        [0.025, 0.975], abs=1e-5
    )
    assert "funnel" in fit.plan


def least_squares(design, response):
    with pm.Model() as model:
        mean = design @ pm.Flat("w", shape=design.shape[1])
        pm.Normal("y", mean, pm.math.exp(pm.Flat("log_sigma")), observed=response)
    return model


def nist_model(data, expected):
    if "degree" in expected:
        powers = np.arange(0 if expected["intercept"] else 1, expected["degree"] + 1)
        design = data["x"].to_numpy(float)[:, None] ** powers
    else:
        design = np.column_stack([np.ones(len(data)), data[expected["predictors"]]])
    return least_squares(design, data[expected["response"]].to_numpy(float))


@pytest.mark.parametrize("name", NIST)
def test_flat_priors_give_nist_s_certified_least_squares(reference, name):
    data, expected = reference(f"nist-{name}")
    summary = exact_fit(nist_model(data, expected)).summary().drop("log_sigma")

    df, errors = expected["residual_df"], np.array(expected["coef_sd"], dtype=float)
    np.testing.assert_allclose(
        (summary["mean"] - np.array(expected["coef"], dtype=float)) / errors, 0, atol=1e-5
    )
    half_width = (summary["upper"] - summary["lower"]) / 2
    np.testing.assert_allclose(half_width, stats.t.ppf(0.975, df) * errors, rtol=1e-5)
    np.testing.assert_allclose(summary["sd"], stats.t.std(df) * errors, rtol=1e-5)


@pytest.mark.parametrize("name", ["wampler1", "wampler2"])
def test_a_perfect_fit_under_flat_priors_has_no_posterior_and_is_rejected(reference, name):
    with pytest.warns(ba.InferenceWarning, match="improper"):
        fit = ba.fit(nist_model(*reference(f"nist-{name}")), seed=0, draws=50, tune=50)

    assert fit.verdict == "reject"


def test_prostate(reference):
    data, expected = reference("esl-prostate")
    design = np.column_stack([np.ones(len(data)), data[expected["predictors"]]])
    response = data[expected["response"]].to_numpy()

    means = exact_fit(least_squares(design, response)).summary()["mean"][:-1]

    np.testing.assert_allclose(means, np.linalg.lstsq(design, response)[0], rtol=1e-9)


@pytest.mark.parametrize(("number", "column"), [(1, "x"), (2, "z")])
def test_radiata_pine_with_the_conjugate_prior(reference, number, column):
    data, expected = reference("radiata-pine-friel-wyse")
    with pm.Model() as model:
        precision = pm.Gamma("precision", 3, 180_000)
        alpha = pm.Normal("alpha", 3000, tau=0.06 * precision)
        beta = pm.Normal("beta", 185, tau=6 * precision)
        centred = (data[column] - data[column].mean()).to_numpy()
        pm.Normal("y", alpha + beta * centred, tau=precision, observed=data["y"])
    fit, truth = exact_fit(model), expected["recomputed"][f"model_{number}"]

    published = expected["published"][f"log_evidence_{number}"]
    assert fit.log_evidence().value == pytest.approx(published, abs=5e-4)
    assert fit.loo().elpd == pytest.approx(truth["exact_elpd_loo"], abs=1e-6)


def test_radiata_pine_with_independent_priors(reference):
    data, expected = reference("radiata-pine-han-carlin")
    evidences = []
    for column in "xz":
        with pm.Model() as model:
            slope = pm.Normal("beta", 185, 100) * (data[column] - data[column].mean()).to_numpy()
            sigma = pm.math.sqrt(pm.InverseGamma("variance", 3, 180_000))
            pm.Normal("y", pm.Normal("alpha", 3000, 1000) + slope, sigma, observed=data["y"])
        evidences.append(exact_fit(model).log_evidence().value)

    assert np.exp(evidences[1] - evidences[0]) == pytest.approx(4862, abs=0.5)
