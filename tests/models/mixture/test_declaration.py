import numpy as np
import pytest
from scipy import stats

import bayesaudit as ba
from bayesaudit.inference.methods import methods_for
from bayesaudit.models.mixture.shape import Shape
from tests.models.mixture.samples import COVARIANCES, two_clusters

COV = [[9.0, 1.0, 0.0], [1.0, 4.0, 0.5], [0.0, 0.5, 25.0]]
PRIORS = {
    "default": None,
    "conjugate": ba.priors.NormalInverseWishart([1, 0, 2], 0.2, 4.5, COV),
    "inverse-gamma": ba.priors.Normal([1, 0, 2], COV, noise=ba.priors.InverseGamma(3, 2)),
    "half-Cauchy": ba.priors.Normal(0, 30, noise=ba.priors.HalfCauchy(2)),
}
DATA = two_clusters(20, gap=3, columns=3) * [1, 0.3, 5]
EVERY_MODEL = pytest.mark.parametrize(
    ("covariance", "prior"), [(kind, name) for kind in COVARIANCES for name in PRIORS]
)


def problem_and_points(covariance, prior, count=3):
    model = ba.GaussianMixture(count, covariance=covariance, prior=PRIORS[prior], concentration=1.7)
    problem = model.on(DATA)
    start = methods_for(problem).target().start
    return problem, start + 0.3 * np.random.default_rng(0).normal(size=(3, len(start)))


def declared_values(problem, draws):
    """The declaration's free variables at one draw, and ln|d correlations / d their roots|."""
    sds, values, log_jacobian = draws["sd"][0], {}, 0.0
    if "correlation" in draws:
        upper = np.zeros((*sds.shape, 3))
        upper[..., *np.triu_indices(3, 1)] = draws["correlation"][0]
        correlations = upper + upper.mT + np.eye(3)
        values["covariance"] = correlations * sds[..., None] * sds[..., None, :]
        for group, root in enumerate(np.linalg.cholesky(correlations).reshape(-1, 3, 3)):
            values[f"correlation_root_{group}"] = root
            log_jacobian += np.log(root[1, 1]) * (problem.prior.noise is not None)
    values |= {"variance": sds**2, "noise_variance": sds**2, "noise_sd": sds}
    return {"weight": draws["weight"][0], "mean": draws["mean"][0], **values}, log_jacobian


def check_against_the_declaration(problem, points):
    import pymc as pm

    model, target = problem.to_pymc(), methods_for(problem).target()
    inputs = {free: free.type(free.name) for free in model.free_RVs}
    terms = pm.logprob.conditional_logp({**inputs, model["y"]: model.rvs_to_values[model["y"]]})
    outputs = [sum(term.sum() for term in terms.values()), terms[model.rvs_to_values[model["y"]]]]
    evaluate = pm.compile(list(inputs.values()), outputs, mode="FAST_COMPILE")
    for point in points[:, None]:
        draws = target.constrain(point)
        values, log_jacobian = declared_values(problem, draws)
        joint, rows = evaluate(*(values[free.name] for free in inputs))
        ours = target.log_density(point) - target.log_jacobian(point)[0]
        assert ours[0] + log_jacobian == pytest.approx(joint, abs=1e-8)
        assert problem.log_likelihood(draws, problem.rows)[0] == pytest.approx(rows, abs=1e-8)
        prior = problem.log_prior(draws)[0] + log_jacobian
        assert prior == pytest.approx(joint - rows.sum(), abs=1e-8)


@EVERY_MODEL
def test_the_kernel_and_row_scores_are_the_declarations(covariance, prior):
    check_against_the_declaration(*problem_and_points(covariance, prior, count=2))


@pytest.mark.parametrize("covariance", ["full", "spherical"])
def test_so_are_those_of_one_component(covariance):
    check_against_the_declaration(*problem_and_points(covariance, "default", count=1))


@EVERY_MODEL
def test_gradients_equal_differences(covariance, prior):
    problem, points = problem_and_points(covariance, prior)
    target, steps = methods_for(problem).target(), 1e-5 * np.eye(points.shape[1])

    for function in (target.evaluate, target.log_jacobian):
        differences = (function(points[0] + steps)[0] - function(points[0] - steps)[0]) / 2e-5
        assert function(points[:1])[1][0] == pytest.approx(differences, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_the_jacobian_is_that_of_the_coordinates(covariance):
    problem, points = problem_and_points(covariance, "half-Cauchy")
    target, steps = methods_for(problem).target(), 1e-6 * np.eye(points.shape[1])

    def declared(at):
        return problem.layout.flatten(target.constrain(at))[:, 1:]

    jacobian = (declared(points[0] + steps) - declared(points[0] - steps)) / 2e-6
    assert target.log_jacobian(points)[0][0] == pytest.approx(np.linalg.slogdet(jacobian)[1])


def test_prior_draws_have_the_stated_margins():
    rng = np.random.default_rng(0)
    separate = problem_and_points("full", "half-Cauchy")[0].draw_prior(rng, 2000)
    conjugate = problem_and_points("diagonal", "conjugate")[0].draw_prior(rng, 2000)

    for values, distribution in [
        (separate["sd"][..., 2], stats.halfcauchy(scale=2)),
        (separate["correlation"][..., 1], stats.beta(1.5, 1.5, -1, 2)),
        (separate["mean"][..., 1], stats.norm(0, np.sqrt(30))),
        (separate["weight"][:, 0], stats.beta(1.7, 3.4)),
        (conjugate["sd"][..., 2] ** 2, stats.invgamma(1.25, scale=12.5)),
        (conjugate["mean"][..., 2], stats.t(2.5, 2, np.sqrt(25 / 0.2 / 2.5))),
    ]:
        assert stats.kstest(values.ravel(), distribution.cdf).pvalue > 1e-3


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_features_sum_to_the_moments(covariance):
    shape, rows = Shape(1, 3, covariance), DATA.to_numpy()

    moments = shape.moments(shape.features(rows.T).sum(axis=1)[None])

    scatter = 19 * np.cov(rows.T)
    kept = scatter if shape.size > 1 else np.diag(np.diag(scatter))
    assert moments.centres[0] == pytest.approx(rows.mean(axis=0))
    assert shape.dense(moments.scatter)[0] == pytest.approx(kept)
