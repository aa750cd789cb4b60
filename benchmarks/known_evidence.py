"""Hand-written PyMC models whose evidence is known, one for each kind of transform.

Each function returns the model and its log evidence, in closed form or by one quadrature.
``python -m benchmarks.known_evidence`` holds the estimates, and their errors, against those.
"""

import sys
import warnings

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from scipy import integrate, special, stats

import bayesaudit as ba

VALUES = np.array([0.3, -1.2, 2.1, 0.8, 1.5, -0.4, 0.9, 1.1])
PAIRS = np.array([[0.5, 0.9], [-1.1, -0.6], [1.4, 0.7], [0.2, -0.5], [-0.7, -1.3], [1.0, 1.6]])


def _normal(values, covariance, mean=0.0):
    return stats.multivariate_normal(mean + np.zeros(len(values)), covariance).logpdf(values)


def _shared_mean(values, prior_sd):
    """The evidence of unit-variance values with one N(0, prior_sd²) mean."""
    return _normal(values, np.eye(len(values)) + prior_sd**2)


def regression(columns=3):
    """Unconstrained slopes and a positive variance, with coordinates and pm.Data."""
    rng = np.random.default_rng(0)
    predictors = rng.normal(size=(40, columns)) + rng.normal(size=(40, 1))
    response = predictors @ rng.normal(size=columns) + rng.normal(size=40)
    with pm.Model(coords={"column": [f"x{i}" for i in range(columns)]}) as model:
        x = pm.Data("x", predictors)
        variance = pm.InverseGamma("variance", 3, 2)
        sd = pm.Deterministic("sd", pt.sqrt(variance))
        slope = pm.Normal("slope", 0, 2 * sd, dims="column")
        pm.Normal("y", x @ slope, sd, observed=response)
    shape = 2 / 3 * (np.eye(40) + 4 * predictors @ predictors.T)
    return model, stats.multivariate_t(shape=shape, df=6).logpdf(response)


def positive_and_unit():
    """A rate and a probability, each with its own observed variable."""
    counts = np.array([0, 2, 1, 0, 3])
    with pm.Model() as model:
        pm.Poisson("counts", pm.Gamma("rate", 2, 1), observed=counts)
        pm.Binomial("hits", 12, pm.Beta("share", 1, 1), observed=2)
    total = counts.sum()
    poisson = (
        special.gammaln(2 + total) - (2 + total) * np.log(6) - special.gammaln(counts + 1).sum()
    )
    return model, poisson - np.log(13)


def interval():
    """A bounded mean, whose posterior leans on its upper bound."""
    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("mean", -2, 0.5), 1, observed=VALUES)
    mass = np.diff(stats.norm(VALUES.mean(), 8**-0.5).cdf([-2, 0.5]))[0]
    peak = stats.norm(VALUES.mean()).logpdf(VALUES).sum()
    return model, peak + np.log(np.sqrt(2 * np.pi / 8) * mass / 2.5)


def simplex():
    counts, concentration = np.array([7, 0, 3, 12]), np.array([1.0, 0.8, 2.0, 3.0])
    with pm.Model() as model:
        pm.Multinomial("y", 22, pm.Dirichlet("shares", concentration), observed=counts)
    return model, stats.dirichlet_multinomial(concentration, 22).logpmf(counts)


def ordered():
    """Exchangeable means in order: PyMC's prior integrates to 1 / 3!."""
    values = np.array([-20.0, 1.0, 25.0])
    with pm.Model() as model:
        means = pm.Normal("means", 0, 10, shape=3, transform=transforms.ordered)
        pm.Normal("y", means, 1, observed=values)
    return model, _normal(values, 101 * np.eye(3)) + np.log(6)


def ordered_unlike():
    """Means in order whose priors differ, so that the prior's mass is no factorial."""
    centres, values = np.array([1.0, 0.0]), np.array([0.2, 0.9])
    with pm.Model() as model:
        means = pm.Normal("means", centres, 1, transform=transforms.ordered, initval=[0, 1])
        pm.Normal("y", means, 1, observed=values)
    before = stats.norm.logcdf(np.diff(centres)[0] / np.sqrt(2))
    after = stats.norm.logcdf(np.diff(centres + values)[0] / 2)
    return model, _normal(values, 2 * np.eye(2), centres) + after - before


def constraint():
    """A potential that keeps a mean positive, and another that is the likelihood."""
    with pm.Model() as model:
        mean = pm.Normal("mean", 0, 2, initval=1)
        pm.Potential("positive", pt.switch(mean > 0, 0, -np.inf))
        pm.Potential("fit", pm.logp(pm.Normal.dist(mean, 1), VALUES + 1))
    after = stats.norm.logcdf((VALUES + 1).sum() / np.sqrt(8.25))
    return model, _shared_mean(VALUES + 1, 2) + after + np.log(2)


def zero_sum():
    with pm.Model() as model:
        pm.Normal("y", pm.ZeroSumNormal("effects", 1.5, shape=8), 1, observed=VALUES)
    return model, _normal(VALUES, np.eye(8) + 2.25 * (np.eye(8) - 1 / 8))


def wishart():
    """A precision matrix, on PyMC's Cholesky scale."""
    with pm.Model() as model:
        pm.MvNormal("y", np.zeros(2), tau=pm.Wishart("precision", 5, np.eye(2)), observed=PAIRS)
    gammas = special.multigammaln(5.5, 2) - special.multigammaln(2.5, 2)
    scatter = np.linalg.slogdet(np.eye(2) + PAIRS.T @ PAIRS)[1]
    return model, gammas - 6 * np.log(np.pi) - 5.5 * scatter


def cholesky():
    """An LKJ covariance of three columns. The data see one sd, whose prior is conjugate."""
    with pm.Model() as model:
        spread = pm.Gamma.dist(3, 2, shape=3)
        _, _, sds = pm.LKJCholeskyCov("factor", n=3, eta=2, sd_dist=spread)
        pm.Exponential("y", sds[2], observed=0.7)
    return model, stats.lomax(3, scale=2).logpdf(0.7)


def hierarchy(centred=False):
    """The eight schools (Rubin 1981)."""
    effects = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    errors = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        if centred:
            theta = pm.Normal("theta", mu, tau, shape=8)
        else:
            theta = pm.Deterministic("theta", mu + tau * pm.Normal("offset", shape=8))
        pm.Normal("y", theta, errors, observed=effects)

    def joint(tau):
        likelihood = _normal(effects, np.diag(errors**2 + tau**2) + 25)
        return np.exp(likelihood + 31) * stats.halfcauchy(scale=5).pdf(tau)

    return model, np.log(integrate.quad(joint, 0, np.inf)[0]) - 31


MODELS = (
    regression,
    positive_and_unit,
    interval,
    simplex,
    ordered,
    ordered_unlike,
    constraint,
    zero_sum,
    wishart,
    cholesky,
    hierarchy,
)


def main(seeds=50):
    warnings.simplefilter("ignore", ba.InferenceWarning)
    print(f"| model | largest error | typical se | within 2 se, of {seeds} |\n|---|---|---|---|")
    for make in [make for make in MODELS if make.__name__ in sys.argv] or MODELS:
        model, truth = make()
        fits = (
            ba.fit(model, seed=seed, accelerate="--accelerate" in sys.argv) for seed in range(seeds)
        )
        # A run whose chains failed has no evidence, and counts as a miss.
        found = [fit.evidence for fit in fits if fit.evidence is not None]
        errors, ses = np.array([(abs(each.value - truth), each.se) for each in found]).T
        covered = (errors <= 2 * ses + 1e-8).sum()
        print(
            f"| {make.__name__} | {errors.max():.3f} | {np.median(ses):.4f} | {covered} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
