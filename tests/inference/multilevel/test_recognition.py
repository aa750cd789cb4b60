"""What is recognised as a latent Gaussian model, and the maps to and from its coordinates."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

from bayesaudit.inference.collapse import Obstacle
from bayesaudit.inference.collapse.reading import reading
from bayesaudit.inference.multilevel.recognition import recognise
from bayesaudit.workflows.fitting import problem_of
from tests.inference.multilevel import declarations as models
from tests.inference.multilevel.declarations import LIKELIHOODS, PREDICTORS, declared


def verified(model):
    with reading():
        found = recognise(problem_of(model, None))
        found.verify()
    return found


def assert_scores_as_declared(found):
    problem = found.problem
    points = np.random.default_rng(1).normal(0, 0.2, (3, len(problem.start)))
    draws = found.constrain(points)
    assert list(draws) == list(problem.graphs.shapes)
    scores = found.scorer(draws)(np.arange(models.N))
    declaration = problem.graphs.batch(problem.graphs.log_likelihoods)
    for at, own in enumerate(scores):
        values = [draws[name][at] for name in problem.names]
        assert own == pytest.approx(declaration.once(values, problem.fixed)[0], abs=1e-7)


@pytest.mark.parametrize("predictor", PREDICTORS)
def test_each_way_to_write_effects_gives_its_terms(predictor):
    found = verified(declared(predictor))
    assert [(term.width, term.n_levels) for term in found.predictor.terms] == PREDICTORS[predictor]
    assert_scores_as_declared(found)


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_each_way_to_write_a_likelihood_gives_its_family_and_link(name):
    found = verified(declared(models.non_centred, name))
    assert [found.latent.likelihood.family, found.latent.likelihood.link] == name.split()[:2]
    assert_scores_as_declared(found)


def test_centred_effects_are_their_means_plus_scaled_normals():
    found = verified(declared(models.centred))
    points = np.random.default_rng(0).normal(size=(2, len(found.order)))
    draws = found.constrain(points)
    means = draws["a"][:, None] + draws["slope"][:, None] * models.W
    deviations = points[:, -models.J :] / np.sqrt(draws["tau"][:, None])
    assert draws["u"] == pytest.approx(means + deviations)
    assert found.values(draws).effects[0][:, 0] == pytest.approx(deviations)


def test_rows_that_are_left_out_do_not_count_but_can_be_scored():
    whole = problem_of(declared(models.non_centred), None)
    found = whole.without(np.arange(models.N) < 20).recognised
    assert len(found.latent.likelihood) == len(found.latent.predictor.offset) == models.N - 20
    draws = found.constrain(np.zeros((1, len(found.order))))
    expected = stats.poisson.logpmf(models.COUNTS, models.EXPOSURE)
    assert found.scorer(draws)(np.arange(20))[0] == pytest.approx(expected[:20])


NEAR_MISSES = {
    "clipped": lambda eta: pm.Bernoulli(
        "y", pt.clip(pt.sigmoid(eta), 1e-9, 1 - 1e-9), observed=models.BINARY
    ),
    "guessing": lambda eta: pm.Bernoulli("y", 0.2 + 0.8 * pt.sigmoid(eta), observed=models.BINARY),
    "background": lambda eta: pm.Poisson("y", pt.exp(eta) + 0.1, observed=models.COUNTS),
    "one sd": lambda eta: pm.Gamma(
        "y", mu=pt.exp(eta), sigma=pm.HalfNormal("sigma"), observed=models.SHARES
    ),
    "scaled probit": lambda eta: pm.OrderedProbit(
        "y", eta, np.array([-1.0, 0, 1]), sigma=2.0, observed=models.RATINGS
    ),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_likelihood_that_only_resembles_a_family_is_not_taken_for_it(name):
    found = problem_of(declared(models.non_centred, NEAR_MISSES[name]), None).recognised
    assert found is None or found.latent.likelihood.family == "other"


LIMITS = np.where(models.BINARY, np.inf, models.SHARES)
OTHERS = {
    "censored": lambda eta: pm.Censored(
        "y", pm.Weibull.dist(pm.Gamma("k", 3, 2), pt.exp(eta)), None, LIMITS, observed=models.SHARES
    ),
    "overdispersed": lambda eta: pm.BetaBinomial(
        "y", pt.exp(eta), pm.Gamma("b", 3, 1), models.COUNTS + 2, observed=models.COUNTS
    ),
    "inflated": lambda eta: pm.ZeroInflatedNegativeBinomial(
        "y", pm.Beta("psi", 2, 2), pt.exp(eta), pm.Gamma("k", 3, 1), observed=models.COUNTS
    ),
    "skewed": lambda eta: pm.Gumbel("y", eta, pm.HalfNormal("scale"), observed=models.REAL),
}


@pytest.mark.parametrize("name", OTHERS)
def test_any_smooth_row_wise_likelihood_has_its_effects_recognised(name):
    found = verified(declared(models.nested, OTHERS[name]))
    assert [term.n_levels for term in found.predictor.terms] == [models.K, models.J]
    assert_scores_as_declared(found)
    rng = np.random.default_rng(0)
    some, eta = found.latent.likelihood.take(rng.permutation(models.N)[:50]), rng.normal(size=50)
    shapes = np.zeros(len(found.latent.shapes))
    above, at, below = (some.evaluate(eta + step, shapes) for step in (1e-6, 0, -1e-6))
    assert at[1] == pytest.approx((above[0] - below[0]) / 2e-6, abs=1e-5)


def test_rows_that_share_their_predictors_are_not_row_wise():
    def likelihood(eta):
        return pm.Gumbel("y", pt.cumsum(pt.sigmoid(eta)), 1, observed=models.REAL)

    with pytest.raises(Obstacle, match="one another's"):
        verified(declared(models.nested, likelihood))


def squared_parent():
    return models.non_centred() + pm.Normal("child", pm.Normal("parent") ** 2, 0.1) * models.REAL


def signed_scale():
    return (pm.Normal("z", shape=models.J) * pm.Normal("scale"))[models.GROUP]


@pytest.mark.parametrize(
    ("predictor", "likelihood", "expected"),
    [
        (models.multivariate, "binomial logit", False),
        (models.nested, "poisson log", False),
        (models.nested, "student_t identity", True),
        (signed_scale, "poisson log", True),
        (squared_parent, "poisson log", True),
    ],
)
def test_modes_are_searched_for_only_where_there_may_be_several(predictor, likelihood, expected):
    assert verified(declared(predictor, likelihood)).may_hide_modes is expected


@pytest.mark.parametrize(("is_crossed", "is_collapsed"), [(True, False), (False, True)])
def test_gaussian_rows_are_collapsed_unless_the_factor_fills_in(is_crossed, is_collapsed):
    rng = np.random.default_rng(0)
    first = rng.integers(300, size=2000)
    second = rng.integers(100, size=2000) if is_crossed else first // 3
    with pm.Model() as model:
        a = pm.Normal("a", 0, pm.HalfNormal("a_sd"), shape=300)
        b = pm.Normal("b", 0, pm.HalfNormal("b_sd"), shape=100)
        pm.Normal("y", a[first] + b[second], pm.HalfNormal("sigma"), observed=rng.normal(size=2000))
    problem = problem_of(model, None)
    assert bool(problem.route.collapsed) is is_collapsed
    assert bool(problem.recognised) is not is_collapsed
