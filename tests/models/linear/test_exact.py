"""The closed forms against dense algebra, adaptive quadrature, refits and published values."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import bayesaudit as ba
from bayesaudit.inference.methods import methods_for
from bayesaudit.models import priors

MEAN = np.array([0.5, 1.0, -1.0])
COV = np.array([[4.0, 0.5, 0.0], [0.5, 2.0, -0.3], [0.0, -0.3, 1.0]])
NOISES = {
    "inverse gamma": (
        priors.InverseGamma(3, 2),
        lambda sd: stats.invgamma.pdf(sd**2, 3, scale=2) * 2 * sd,
    ),
    "half normal": (priors.HalfNormal(2), lambda sd: stats.halfnorm.pdf(sd, scale=2)),
    "half Cauchy": (priors.HalfCauchy(0.7), lambda sd: stats.halfcauchy.pdf(sd, scale=0.7)),
    "exponential": (priors.Exponential(0.5), lambda sd: stats.expon.pdf(sd, scale=2)),
}
MODELS = {
    "default": {},
    "known noise": {"prior": priors.Normal(MEAN, COV), "noise_sd": 0.8},
    "conjugate": {"prior": priors.NormalInverseGamma(MEAN, COV, 2, 1.5)},
    "g": {"prior": priors.ZellnerG()},
    "flat": {"prior": priors.Flat()},
    "flat, half Cauchy": {"prior": priors.Flat(priors.HalfCauchy(1))},
    **{name: {"prior": priors.Normal(MEAN, COV, noise)} for name, (noise, _) in NOISES.items()},
}


def table(rows=12, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(3, 2, rows), "z": rng.normal(size=rows)})
    return frame.assign(y=1 + 2 * frame.x - frame.z + rng.normal(size=rows))


def design(frame):
    return np.column_stack([np.ones(len(frame)), frame.x, frame.z])


class Dense:
    """y ~ N(Φ·mean, Φ·cov·Φᵀ + σ²I), with σ integrated by adaptive quadrature."""

    def __init__(self, matrix, y, mean, cov, noise_density):
        self.matrix, self.y, self.mean, self.cov = matrix, np.asarray(y), mean, cov
        self.noise_density = noise_density
        grid = np.linspace(-6, 8, 57)
        self.peak = grid[np.argmax([self.log_joint(u) for u in grid])]
        self.level = self.log_joint(self.peak)
        self.mass = self.integral(lambda sd: 1.0)
        self.log_evidence = self.level + np.log(self.mass)

    def spread(self, sd):
        return self.matrix @ self.cov @ self.matrix.T + sd**2 * np.eye(len(self.y))

    def log_joint(self, log_sd):
        sd = np.exp(log_sd)
        spread, error = self.spread(sd), self.y - self.matrix @ self.mean
        fit = np.linalg.slogdet(2 * np.pi * spread)[1] + error @ np.linalg.solve(spread, error)
        return np.log(max(self.noise_density(sd), 1e-300)) + log_sd - fit / 2

    def integral(self, function, upper=12):
        def integrand(u):
            return np.exp(self.log_joint(u) - self.level) * function(np.exp(u))

        return integrate.quad_vec(
            integrand, -6, upper, epsrel=1e-11, points=[min(self.peak, upper)]
        )[0]

    def given(self, sd):
        gain = np.linalg.solve(self.spread(sd), self.matrix @ self.cov).T
        mean = self.mean + gain @ (self.y - self.matrix @ self.mean)
        return mean, self.cov - gain @ self.matrix @ self.cov

    def expectation(self, function):
        return self.integral(lambda sd: function(sd, *self.given(sd))) / self.mass


@pytest.mark.parametrize("name", NOISES)
def test_an_independent_prior_equals_adaptive_quadrature(name):
    noise, density = NOISES[name]
    frame, new = table(), table(1, seed=1)
    dense = Dense(design(frame), frame.y, MEAN, COV, density)
    fit = ba.fit(ba.LinearRegression("y ~ x + z", **MODELS[name]), frame)
    summary, predicted, row = fit.summary(0.9), fit.predict(new, 0.9).iloc[0], design(new)[0]

    def everything(sd, mean, cov):
        predictive = stats.norm(row @ mean, np.sqrt(row @ cov @ row + sd**2))
        below = stats.norm.cdf(summary["lower"].iloc[:3], mean, np.sqrt(np.diag(cov)))
        of_the_row = [predictive.cdf(predicted["upper"]), predictive.pdf(new.y.iloc[0])]
        return np.array([*mean, sd, *(mean**2 + np.diag(cov)), sd**2, *below, *of_the_row])

    means, squares, below, (predictive_below, density) = np.split(
        dense.expectation(everything), [4, 8, 11]
    )
    noise_below = dense.integral(lambda sd: 1.0, np.log(summary["upper"].iloc[3])) / dense.mass
    assert fit.log_evidence().value == pytest.approx(dense.log_evidence, abs=1e-9)
    assert summary["mean"].to_numpy() == pytest.approx(means, rel=1e-8)
    assert summary["sd"].to_numpy() == pytest.approx(np.sqrt(squares - means**2), rel=1e-8)
    assert [*below, predictive_below, noise_below] == pytest.approx(
        [0.05] * 3 + [0.95] * 2, abs=1e-8
    )
    assert fit.log_density(new).iloc[0] == pytest.approx(np.log(density), abs=1e-8)


@given(rows=st.integers(1, 30), seed=st.integers(0, 1000), shape=st.floats(0.01, 20))
@pytest.mark.filterwarnings("ignore:Caution")
def test_the_conjugate_evidence_is_a_multivariate_t_density(rows, seed, shape):
    frame = table(rows, seed)
    matrix, prior = design(frame), priors.NormalInverseGamma(MEAN, COV, shape, 1.5)
    spread = 1.5 / shape * (np.eye(rows) + matrix @ COV @ matrix.T)

    fit = ba.fit(ba.LinearRegression("y ~ x + z", prior=prior), frame)

    expected = stats.multivariate_t.logpdf(frame.y, matrix @ MEAN, spread, df=2 * shape)
    assert fit.log_evidence().value == pytest.approx(expected, abs=1e-8)


def test_a_conflict_between_prior_and_data_gives_two_modes_and_both_count():
    y = np.random.default_rng(0).normal(14.2, 0.5, 30)
    noise, density = NOISES["half Cauchy"]
    dense = Dense(np.ones((30, 1)), y, np.zeros(1), np.eye(1), density)
    heights = np.array([dense.log_joint(u) for u in np.linspace(-3, 5, 200)])
    peaks = heights[1:-1][(heights[1:-1] > heights[2:]) & (heights[1:-1] > heights[:-2])]
    assert len(peaks) == 2
    assert np.ptp(peaks) < 10

    fit = ba.fit(ba.GaussianMean(prior=priors.Normal(0, 1, noise)), y)

    assert fit.log_evidence().value == pytest.approx(dense.log_evidence, abs=1e-8)


def test_a_far_outlier_is_scored_with_the_noise_that_it_would_need():
    frame, (noise, density) = table(40), NOISES["half Cauchy"]
    both = pd.concat([frame, table(1, seed=1).assign(y=500.0)])
    joint, alone = (Dense(design(each), each.y, MEAN, COV, density) for each in (both, frame))

    fit = ba.fit(ba.LinearRegression("y ~ x + z", prior=priors.Normal(MEAN, COV, noise)), frame)

    expected = joint.log_evidence - alone.log_evidence
    assert fit.log_density(both.tail(1)).iloc[0] == pytest.approx(expected, abs=1e-8)


def refitted_scores(fit):
    problem, rows = fit.problem, fit.problem.rows
    return [
        methods_for(problem.without(is_row)).exact.log_density(rows.take(is_row))[0]
        for is_row in np.eye(len(rows), dtype=bool)
    ]


@pytest.mark.parametrize("outlier", [0, 30, 1e9])
@pytest.mark.parametrize("name", MODELS)
def test_loo_equals_refitting_without_each_row(name, outlier):
    frame = table()
    frame.loc[3, "y"] += outlier

    fit = ba.fit(ba.LinearRegression("y ~ x + z", **MODELS[name]), frame)

    assert fit.loo().elpd_i.to_numpy() == pytest.approx(refitted_scores(fit), rel=1e-9, abs=1e-8)


def test_loo_equals_a_ratio_of_dense_evidences():
    frame, (_, density) = table(), NOISES["exponential"]
    whole, rest = (Dense(design(each), each.y, MEAN, COV, density) for each in (frame, frame[1:]))

    fit = ba.fit(ba.LinearRegression("y ~ x + z", **MODELS["exponential"]), frame)

    assert float(fit.loo().elpd_i[0]) == pytest.approx(
        whole.log_evidence - rest.log_evidence, abs=1e-8
    )


@pytest.mark.filterwarnings("ignore:Caution")
@pytest.mark.parametrize(("rows", "columns"), [(10, 30), (6, 5), (7, 5), (2, 1), (300, 3)])
def test_loo_equals_refitting_at_any_shape(rows, columns):
    rng = np.random.default_rng(rows)
    fit = ba.fit(ba.LinearRegression(), (rng.normal(size=(rows, columns)), rng.normal(size=rows)))

    assert fit.loo().elpd_i.to_numpy() == pytest.approx(refitted_scores(fit), abs=1e-8)


@pytest.mark.parametrize("noise", [1, 1e-6])
def test_loo_of_a_categorys_only_row(noise):
    frame = table(15).assign(group=["a"] * 7 + ["b"] * 7 + ["c"])
    frame["y"] = 2 * frame.x + noise * frame.z

    fit = ba.fit(ba.LinearRegression("y ~ x + group"), frame)

    assert fit.loo().elpd_i.to_numpy() == pytest.approx(refitted_scores(fit), abs=1e-7)


def test_a_flat_prior_gives_the_classical_intervals_and_no_evidence():
    import statsmodels.formula.api as smf

    frame, new = table(), table(4, seed=2)
    classical = smf.ols("y ~ x + z", frame).fit()

    fit = ba.fit(ba.LinearRegression("y ~ x + z", prior=priors.Flat()), frame)

    limits = ["lower", "upper"]
    assert fit.summary()[limits].to_numpy()[:3] == pytest.approx(classical.conf_int().to_numpy())
    expected = classical.get_prediction(new).conf_int(obs=True)
    assert fit.predict(new)[limits].to_numpy() == pytest.approx(expected)
    with pytest.raises(ba.InputError, match="improper"):
        fit.log_evidence()


def test_zellners_bayes_factor_follows_from_r_squared():
    frame = table(25)
    residual = np.linalg.lstsq(design(frame), frame.y)[1][0] / (24 * frame.y.var())
    full, null = (
        ba.fit(ba.LinearRegression(formula, prior=priors.ZellnerG()), frame).log_evidence().value
        for formula in ("y ~ x + z", "y ~ 1")
    )

    assert full - null == pytest.approx(11 * np.log(26) - 12 * np.log(1 + 25 * residual), abs=1e-9)


def test_a_gaussian_mean_counts_its_prior_in_pseudo_observations():
    y = np.array([1.0, 2.0, 6.0])

    fit = ba.fit(ba.GaussianMean(prior=priors.Normal(10, 0.25), noise_sd=2), y)

    assert fit.pseudo_observations == pytest.approx(16)
    assert list(fit.summary().index) == ["mean"]
    assert fit.summary().loc["mean", ["mean", "sd"]].tolist() == pytest.approx(
        [169 / 19, 2 / 19**0.5]
    )


@pytest.mark.parametrize("name", ["default", "conjugate", "flat, half Cauchy"])
def test_independent_draws_follow_the_marginals(name):
    fit = ba.fit(ba.LinearRegression("y ~ x + z", **MODELS[name]), table())
    draws, summary = fit.sample(100_000, seed=0), fit.summary(0.8)

    shares = [*(draws < summary["lower"]).mean(), *(draws > summary["upper"]).mean()]

    assert shares == pytest.approx([0.1] * 8, abs=4 * np.sqrt(0.09 / 100_000))


def test_a_vague_prior_on_a_far_offset_column_keeps_its_digits():
    import mpmath

    frame = table().assign(x=lambda each: each.x + 1e9)
    with mpmath.workdps(80):
        matrix, y = mpmath.matrix(design(frame).tolist()), mpmath.matrix(frame.y.tolist())
        spread = mpmath.mpf(10) ** 20 * matrix * matrix.T + mpmath.eye(len(frame))
        fit_term = (y.T * mpmath.lu_solve(spread, y))[0]
        expected = float(-(mpmath.log(mpmath.det(2 * mpmath.pi * spread)) + fit_term) / 2)

    model = ba.LinearRegression("y ~ x + z", prior=priors.Normal(0, 1e20), noise_sd=1)

    assert ba.fit(model, frame).log_evidence().value == pytest.approx(expected, abs=1e-8)


def test_the_noise_interval_is_right_for_a_million_rows():
    y = np.random.default_rng(0).normal(size=1_000_000)
    conjugate, lattice = (
        ba.fit(ba.GaussianMean(prior=priors.Flat(noise)), y).summary()
        for noise in (priors.InverseGamma(1e-9, 1e-9), priors.HalfCauchy(1.0))
    )
    # At σ = 1 the half-Cauchy's slope in ln σ is zero too, so the two posteriors all but coincide.
    assert lattice.to_numpy() == pytest.approx(conjugate.to_numpy(), rel=1e-5)


@pytest.mark.parametrize(
    ("case", "prior"),
    [
        ("friel-wyse", priors.NormalInverseGamma([3000, 185], [1 / 0.06, 1 / 6], 3, 180000)),
        ("han-carlin", priors.Normal([3000, 185], [1e6, 1e4], priors.InverseGamma(3, 180000))),
    ],
)
def test_radiata_pine(reference, case, prior):
    data, expected = reference(f"radiata-pine-{case}")

    first, second = (
        ba.fit(ba.LinearRegression(f"y ~ center({column})", prior=prior), data).log_evidence().value
        for column in "xz"
    )

    recomputed = [expected["recomputed"][f"model_{at}"]["log_evidence"] for at in (1, 2)]
    assert [first, second] == pytest.approx(recomputed, abs=1e-8)
    published = expected["published"]["bayes_factor_21"]
    assert round(np.exp(second - first), 2 if case == "friel-wyse" else 0) == published


def test_michelsons_interval(reference):
    data, expected = reference("michelson")

    mean = ba.fit(ba.GaussianMean("y", prior=priors.Flat()), data).summary().loc["mean"]

    assert [mean.lower, mean.upper] == pytest.approx(
        expected["recomputed"]["mu_interval_95"], rel=1e-13
    )


def test_an_exact_fit_imports_no_heavy_library():
    script = """
import sys, bayesaudit as ba
data = ba.example("penguins").dropna()
fit = ba.fit(ba.LinearRegression("body_mass_g ~ flipper_length_mm + species"), data)
for prior in (ba.priors.EmpiricalBayes(), ba.priors.Lasso(1)):
    ba.fit(ba.LinearRegression("body_mass_g ~ flipper_length_mm", prior=prior), data)
ba.fit(ba.GaussianMean(["body_mass_g", "flipper_length_mm"]), data)
fit.summary(), fit.log_evidence(), fit.predict(data), fit.leave_one_out
print(sorted({"pymc", "pytensor", "arviz", "numba", "matplotlib"} & set(sys.modules)))
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)

    assert run.stdout.strip() == "[]"
