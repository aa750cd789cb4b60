"""A model whose data touch no parameter has a known evidence, which tests each prior's mass."""

import inspect
from functools import partial

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from scipy import special, stats

import bayesaudit as ba
from bayesaudit.inference.evidence.bridge import bridge_evidence
from bayesaudit.inference.methods import methods_for
from bayesaudit.models.distributions.conditional import MOMENTS
from bayesaudit.models.pymc.densities import integrals
from bayesaudit.models.pymc.distributions import family
from bayesaudit.models.pymc.evaluation import Batch, Evaluator
from bayesaudit.models.pymc.problem import PyMCProblem

COV, CHAIN = np.array([[2.0, 0.5], [0.5, 1.0]]), np.eye(4, k=1) + np.eye(4, k=-1)
ZERO = np.zeros(2)
normal = pm.Normal.dist

SCALARS = {
    "AsymmetricLaplace": {"kappa": 2, "mu": 0.3, "b": 0.5},
    "Beta": {"alpha": 2, "beta": 3},
    "Cauchy": {"alpha": 1, "beta": 2},
    "ChiSquared": {"nu": 3},
    "CustomDist": {"dist": lambda size: 2 * normal(size=size) + 1},
    "DensityDist": {"logp": lambda x: -pt.abs(x) - np.log(2)},
    "ExGaussian": {"mu": 1, "sigma": 2, "nu": 3},
    "Exponential": {"lam": 2},
    "Gamma": {"alpha": 3, "beta": 2},
    "Gumbel": {"mu": 1, "beta": 2},
    "HalfCauchy": {"beta": 2},
    "HalfNormal": {"sigma": 2},
    "HalfStudentT": {"nu": 3, "sigma": 2},
    "InverseGamma": {"alpha": 3, "beta": 2},
    "Kumaraswamy": {"a": 2, "b": 3},
    "Laplace": {"mu": 1, "b": 2},
    "Logistic": {"mu": 1, "s": 2},
    "LogitNormal": {"mu": 0.5, "sigma": 0.7},
    "LogNormal": {"mu": 1, "sigma": 2},
    "Lognormal": {"mu": 0, "sigma": 0.5},
    "Mixture": {"w": [0.3, 0.7], "comp_dists": [pm.Gamma.dist(2, 1), pm.HalfNormal.dist(3)]},
    "Moyal": {"mu": 1, "sigma": 2},
    "Normal": {"mu": 1, "sigma": 2},
    "NormalMixture": {"w": [0.3, 0.7], "mu": [-1, 2], "sigma": [1, 2]},
    "Pareto": {"alpha": 3, "m": 2},
    "Rice": {"nu": 1, "sigma": 2},
    "SkewNormal": {"mu": 1, "sigma": 2, "alpha": 3},
    "SkewStudentT": {"a": 2, "b": 3, "mu": 1, "sigma": 2},
    "StudentT": {"nu": 3, "mu": 1, "sigma": 2},
    "Triangular": {"lower": -1, "c": 0, "upper": 3},
    "Truncated": {"dist": pm.Gamma.dist(2, 1), "lower": 1, "upper": 4},
    "TruncatedNormal": {"mu": 1, "sigma": 2, "lower": 0, "upper": 2},
    "Uniform": {"lower": -1, "upper": 3},
    "VonMises": {"mu": 3, "kappa": 2},
    "Wald": {"mu": 2, "lam": 3},
    "Weibull": {"alpha": 2, "beta": 3},
}
WALK = {"init_dist": normal(0, 2), "steps": 2}
PAIRED_WALK = {"mu": ZERO, "init_dist": pm.MvNormal.dist(ZERO, COV), "steps": 1}
VECTORS = {
    "AR": {"rho": [0.5], "sigma": 2, **WALK},
    "CAR": {"mu": np.zeros(4), "W": CHAIN, "alpha": 0.8, "tau": 2},
    "Dirichlet": {"a": [2, 3, 4]},
    "EulerMaruyama": {"dt": 0.5, "sde_fn": lambda x, a: (-a * x, 2.0), "sde_pars": (1.0,), **WALK},
    "GARCH11": {"omega": 1, "alpha_1": 0.2, "beta_1": 0.3, "initial_vol": 2, "steps": 2},
    "GaussianRandomWalk": {"mu": 1, "sigma": 2, **WALK},
    "Interpolated": {
        "x_points": np.arange(4.0),
        "pdf_points": np.array([1.0, 3, 2, 1]),
        "shape": 2,
    },
    "KroneckerNormal": {"mu": np.zeros(4), "covs": [COV, COV], "sigma": 0.5},
    "LKJCholeskyCov": {"n": 3, "eta": 2, "sd_dist": pm.Exponential.dist(1)},
    "LKJCorr": {"n": 3, "eta": 2},
    "MatrixNormal": {"mu": np.zeros((2, 2)), "rowcov": COV, "colcov": 2 * COV},
    "MvGaussianRandomWalk": {"cov": COV, **PAIRED_WALK},
    "MvNormal": {"mu": ZERO, "cov": COV},
    "MvStudentT": {"nu": 8, "mu": ZERO, "scale": COV},
    "MvStudentTRandomWalk": {"nu": 8, "scale": COV, **PAIRED_WALK},
    "RandomWalk": {"innovation_dist": pm.Logistic.dist(0, 2), **WALK},
    "StickBreakingWeights": {"alpha": 2, "K": 2},
    "Wishart": {"nu": 6, "V": COV},
    "WishartBartlett": {"nu": 6, "S": COV},
    "ZeroSumNormal": {"sigma": 2, "shape": (2, 3), "n_zerosum_axes": 2},
}
REFUSED = {
    "Censored": {"dist": normal(), "lower": -1, "upper": 1},
    "Flat": {},
    "HalfFlat": {},
    "HurdleGamma": {"psi": 0.5, "alpha": 2, "beta": 1},
    "HurdleLogNormal": {"psi": 0.5, "mu": 0, "sigma": 1},
    "ICAR": {"W": CHAIN},
    "PolyaGamma": {},
    "Simulator": {"fn": lambda rng, size: rng.normal(size=size)},
}
DISCRETE = {
    *("HurdleNegativeBinomial", "HurdlePoisson", "OrderedLogistic", "OrderedMultinomial"),
    *("OrderedProbit", "ZeroInflatedBinomial", "ZeroInflatedNegativeBinomial"),
    "ZeroInflatedPoisson",
}
ABSTRACT = {"Continuous", "Distribution", "SymbolicRandomVariable"}

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")


def problem_of(*declarations):
    with pm.Model(coords={"k": range(3)}) as model:
        for declare in declarations:
            declare()
    return PyMCProblem.of(model)


def declared(table, name):
    return partial(getattr(pm, name), name, **table[name])


class Uncompiled:
    """The density that is sampled, run by NumPy."""

    def __init__(self, problem):
        self.problem, self.graphs = problem, problem.graphs
        self.terms = self.graphs.batch(self.graphs.log_priors)
        jacobians = [self.graphs.log_jacobians.get(rv, pt.zeros(())) for rv in self.graphs.free]
        self.jacobians = Batch([self.graphs.point], self.graphs.data, jacobians)

    def by_variable(self, points):
        count, fixed = len(points), self.problem.fixed
        values = self.graphs.to_parameters(count, [points], fixed)
        parts = self.terms(count, values, fixed), self.jacobians(count, [points], fixed)
        return np.column_stack(
            [a.reshape(count, -1).sum(1) + b for a, b in zip(*parts, strict=True)]
        )

    def log_density(self, points):
        return self.by_variable(points).sum(axis=1) + self.problem.log_normaliser


def assert_has_unit_mass(problem, draws=600):
    problem.check_evidence()
    points = problem.prior_points(np.random.default_rng(0), draws).reshape(4, draws // 4, -1)
    found = bridge_evidence(Uncompiled(problem), points, 0)
    assert abs(found.value) < 3.5 * np.hypot(found.se, problem.prior.mass.se) < 0.2


def test_no_continuous_distribution_is_left_out():
    exported = {name: getattr(pm, name) for name in pm.distributions.__all__}
    discrete = {n for n, d in exported.items() if inspect.isclass(d) and issubclass(d, pm.Discrete)}

    assert set(exported) - discrete - DISCRETE - ABSTRACT == {*SCALARS, *VECTORS, *REFUSED}


@pytest.mark.slow
def test_each_prior_of_one_number_has_unit_mass():
    problem = problem_of(*(declared(SCALARS, name) for name in SCALARS))
    steps = np.linspace(-13, 13, 1501)

    problem.check_evidence()
    logs = Uncompiled(problem).by_variable(np.sinh(steps)[:, None].repeat(len(SCALARS), axis=1))

    heights = np.exp(np.where(np.isfinite(logs), logs, -np.inf)) * np.cosh(steps)[:, None]
    masses = dict(zip(SCALARS, np.trapezoid(heights, steps, axis=0), strict=True))
    assert masses == pytest.approx(dict.fromkeys(SCALARS, 1.0), abs=1e-4)
    assert problem.log_normaliser == 0


@pytest.mark.parametrize("name", VECTORS)
@pytest.mark.slow
def test_each_prior_of_an_array_has_unit_mass(name):
    assert_has_unit_mass(problem_of(declared(VECTORS, name)))


@pytest.mark.parametrize("name", REFUSED)
def test_every_other_prior_is_refused_by_name(name):
    def prepare():
        problem = problem_of(declared(REFUSED, name))
        problem.check_evidence()
        methods_for(problem).target()

    with pytest.raises(ba.InputError, match=name):
        prepare()


def spread(size):
    return normal([-1.5, 0.0, 2.0], size=size)


ORDERED = {"shape": 3, "transform": transforms.ordered, "initval": [0.1, 0.2, 0.3]}


@pytest.mark.parametrize(
    "declare",
    [
        lambda: pm.CustomDist("x", dist=spread, **ORDERED),
        lambda: pm.Truncated("x", pm.Logistic.dist(1), -9, 9, **ORDERED),
        lambda: pm.LKJCholeskyCov("x", n=2, eta=2, sd_dist=normal(1)),
        lambda: pmd.Dirichlet("x", pmd.as_xtensor(np.full(3, 2.0), dims=("k",)), core_dims="k"),
        lambda: (pmd.ZeroSumNormal("x", core_dims="k"), pmd.VonMises("angle", 0, 1)),
    ],
)
@pytest.mark.slow
def test_a_prior_that_is_cut_or_has_named_axes_is_normalised(declare):
    assert_has_unit_mass(problem_of(declare))


def kernel(value):
    return -(value**2) / 2


def draw(rng=None, size=None):
    return rng.normal(size=size)


@pytest.mark.parametrize(
    "declare",
    [
        lambda: pm.CustomDist("odd", logp=kernel, random=draw),
        lambda: pm.CustomDist("odd", logp=kernel, dist=lambda size: normal(size=size)),
        lambda: pm.CustomDist("odd", dist=lambda size: pt.clip(normal(size=size), -1, 1)),
        lambda: pmd.CustomDist("odd", logp=kernel, dims="k"),
        lambda: pm.Mixture("odd", [0.5, 0.5], [normal(), pm.CustomDist.dist(logp=kernel)]),
        lambda: pm.Mixture("odd", [0.5, 0.5], [normal(), pm.DiracDelta.dist(0.0)]),
        lambda: pm.Mixture("odd", [0.5, 0.5], [pm.CAR.dist(**VECTORS["CAR"]) for _ in "ab"]),
        lambda: pm.AR("odd", [0.5], init_dist=pm.Flat.dist(), steps=2),
        lambda: pm.LKJCholeskyCov("odd", n=2, eta=2, sd_dist=pm.HalfFlat.dist()),
        lambda: pm.Normal("odd", 0, pm.Normal("sd", 1)),
        lambda: pm.Normal("odd", 0, pm.Normal("sd", 1), observed=1.0),
        lambda: pm.Normal("odd", pm.Normal("m"), observed=[1.0, 2.0], total_size=10),
        lambda: pm.CustomDist(
            "odd", pm.Normal("m"), logp=lambda y, m: kernel(y - m), observed=[1.0, 2.0]
        ),
    ],
)
@pytest.mark.slow
def test_a_density_that_does_not_integrate_to_one_is_refused_wherever_it_is(declare):
    with pytest.raises(ba.InputError, match="'odd'"):
        problem_of(declare).check_evidence()


@pytest.mark.parametrize(
    ("logp", "observed"),
    [
        (lambda y, m: kernel(y - m) - np.log(2 * np.pi) / 2, [0.5, 3000.0]),
        (lambda y, m: m - pt.exp(m) * y, [0.5, 3.0]),
        (lambda y, m: y * m - pt.exp(m) - pt.gammaln(y + 1), [0, 4]),
    ],
)
def test_a_hand_written_likelihood_with_every_constant_is_accepted(logp, observed):
    problem = problem_of(lambda: pm.CustomDist("y", pm.Normal("m"), logp=logp, observed=observed))

    assert problem.check_evidence() is None


def test_quadrature_finds_distant_peaks_edges_and_heavy_tails():
    densities = [stats.norm(5e4, 2), stats.uniform(-1, 2.3), stats.cauchy(0, 1e-3), stats.t(1.5)]
    densities += [stats.gamma(0.6), stats.lognorm(2), stats.laplace(3, 1e5)]

    def log_density(points):
        return np.column_stack([d.logpdf(x) for d, x in zip(densities, points.T, strict=True)])

    found = integrals(log_density, np.ones(7), (-np.inf, np.inf), is_discrete=False)

    np.testing.assert_allclose(found, 1, atol=3e-4)


def test_a_car_has_the_evidence_of_the_same_multivariate_normal():
    values, precision = np.array([0.3, -1, 2, 1]), 2 * (np.diag(CHAIN.sum(0)) - 0.8 * CHAIN)
    with pm.Model() as model:
        pm.Normal("y", pm.CAR("areas", **VECTORS["CAR"]), observed=values)
    truth = stats.multivariate_normal(cov=np.linalg.inv(precision) + np.eye(4)).logpdf(values)

    found = ba.fit(model, seed=0).log_evidence()

    assert found.value == pytest.approx(truth, abs=4 * found.se)


def test_a_vector_that_is_observed_whole_or_in_part_is_one_row():
    problem = problem_of(
        lambda: pm.CAR("a", np.zeros(4), CHAIN, 0.5, pm.HalfNormal("tau"), observed=np.ones(4)),
        lambda: pm.MvNormal("b", np.zeros(3), np.eye(3), observed=np.array([1, np.nan, 2])),
    )

    assert problem.n_rows == 2


def test_an_unused_covariance_is_sampled_into_its_smallest_sds_and_has_no_evidence():
    with pm.Model() as model:
        declared(VECTORS, "LKJCholeskyCov")()

    fits = [ba.fit(model, seed=seed) for seed in range(5)]

    errors = [fit.log_evidence().value / fit.log_evidence().se for fit in fits]
    sds = np.vstack([fit.posterior.draws["LKJCholeskyCov_stds"] for fit in fits])
    assert abs(np.mean(errors)) < 3 / np.sqrt(5)
    assert np.mean(sds < 0.02) == pytest.approx(-special.expm1(-0.02), rel=0.2)


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("Bernoulli", {"p": 0.3}, stats.bernoulli(0.3)),
        ("Beta", {"alpha": 2, "beta": 3}, stats.beta(2, 3)),
        ("Binomial", {"n": 5, "p": 0.3}, stats.binom(5, 0.3)),
        ("Exponential", {"lam": 2}, stats.expon(scale=0.5)),
        ("Gamma", {"alpha": 3, "beta": 2}, stats.gamma(3, scale=0.5)),
        ("LogNormal", {"mu": 0, "sigma": 0.5}, stats.lognorm(0.5)),
        ("NegativeBinomial", {"n": 4, "p": 0.3}, stats.nbinom(4, 0.3)),
        ("Poisson", {"mu": 3}, stats.poisson(3)),
        ("StudentT", {"nu": 5, "mu": 1, "sigma": 2}, stats.t(5, 1, 2)),
    ],
)
def test_a_likelihoods_mean_and_variance_are_read_from_its_parameters(name, arguments, expected):
    node = getattr(pm, name).dist(**arguments).owner
    parameters = map(Evaluator({}), node.op.dist_params(node))

    assert MOMENTS[family(node.op)](*parameters) == pytest.approx(expected.stats())
