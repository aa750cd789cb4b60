import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

import bayesaudit as ba
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.mixture import findings
from bayesaudit.inference.mixture.evidence import Proposal
from bayesaudit.inference.mixture.kernels import accumulate_statistics
from bayesaudit.inference.mixture.permanents import log_sum_of_permanents
from bayesaudit.inference.mixture.relabelling import log_mirror_modes, relabelled
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Draws
from bayesaudit.models.mixture.components import Components
from bayesaudit.models.mixture.shape import Shape
from tests.models.mixture.samples import COVARIANCES, evidence, quiet_fit, two_clusters


def assert_close(estimate, truth, truth_se=0.0):
    assert estimate.failure is None
    assert abs(estimate.value - truth) <= min(0.1, 3 * math.hypot(estimate.se, truth_se))


@pytest.mark.parametrize(
    ("gap", "count", "covariance", "method"),
    [
        (8, 2, "full", "gibbs"),
        (1, 2, "full", "gibbs"),
        (1, 3, "spherical", "gibbs"),
        (8, 4, "diagonal", "gibbs"),
        (8, 2, "diagonal", "nuts"),
        (1, 2, "spherical", "nuts"),
    ],
)
def test_the_sampled_evidence_is_the_exact_one(gap, count, covariance, method):
    model, data = ba.GaussianMixture(count, covariance=covariance), two_clusters(12, gap)
    options = {"draws": 4000, "target_accept": 0.95} if method == "nuts" else {}

    assert_close(evidence(model, data, method=method, **options), evidence(model, data).value)


@pytest.mark.parametrize(
    ("covariance", "prior"),
    [
        ("tied", ba.priors.NormalInverseWishart(0, 0.5, 4, 3)),
        ("full", ba.priors.Normal(0, [[3, 1], [1, 2]], noise=ba.priors.InverseGamma(4, 5))),
        ("tied", ba.priors.Normal(0, 3, noise=ba.priors.HalfNormal(1.5))),
        ("diagonal", ba.priors.Normal(0, [[3, 1], [1, 2]], noise=ba.priors.InverseGamma(3, 3))),
        ("spherical", ba.priors.Normal(0, 3, noise=ba.priors.Exponential(1))),
    ],
)
def test_models_with_no_exact_answer_agree_with_weighted_prior_draws(covariance, prior):
    model = ba.GaussianMixture(2, covariance=covariance, prior=prior)
    data = np.array([[-1.0, 0.3], [0.2, -0.9], [0.4, 1.1], [1.9, 0.2], [1.2, 1.4]])
    problem = model.on(data)
    draws = problem.draw_prior(np.random.default_rng(0), 150_000)
    weights = np.exp(problem.log_likelihood(draws, problem.rows).sum(axis=1))

    fit = quiet_fit(model, data, thin=8)

    error = weights.std() / weights.mean() / math.sqrt(len(weights))
    assert error < 0.05
    assert_close(fit.log_evidence(), math.log(weights.mean()), error)
    theirs, ours = label_free(draws), label_free(fit.posterior.draws)
    noise = ours.std(axis=0) * math.hypot(error, 1 / math.sqrt(2000))
    assert (np.abs(weights @ theirs / weights.sum() - ours.mean(axis=0)) < 4 * noise).all()


def label_free(draws: Draws):
    log_sds = np.log(draws["sd"]).reshape(len(draws["sd"]), -1).mean(axis=1)
    pairs = draws.get("correlation", draws["weight"] ** 2).reshape(len(log_sds), -1).mean(axis=1)
    return np.column_stack([log_sds, pairs, draws["mean"].mean(axis=1)])


@pytest.mark.parametrize(
    ("case", "count", "covariance"),
    [
        ("k2_common_variance", 2, "tied"),
        ("k3_common_variance", 3, "tied"),
        ("k3_separate_variances", 3, "full"),
    ],
)
def test_the_published_evidence_of_the_galaxies(reference, case, count, covariance):
    data, expected = reference("galaxies")
    prior = ba.priors.Normal(20, 100, noise=ba.priors.InverseGamma(3, 20))

    estimate = evidence(ba.GaussianMixture(count, covariance=covariance, prior=prior), data / 1000)

    assert estimate.value == pytest.approx(expected["published"]["log_evidence"][case], abs=0.1)
    assert_close(estimate, expected["recomputed"]["log_evidence"][case], 0.001)


@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_the_posteriordb_mixture(reference, method):
    data, expected = reference("pdb-low-dim-gauss-mix")
    prior = ba.priors.Normal(0, 4, noise=ba.priors.HalfNormal(2))

    fit = ba.fit(ba.GaussianMixture(2, prior=prior, concentration=5), data, method=method, seed=1)

    labels = ["mean[0, y]", "mean[1, y]", "sd[0, y]", "sd[1, y]", "weight[0]"]
    for label, theirs in zip(labels, expected["reference"].values(), strict=True):
        ours = fit.summary().loc[label]
        error = math.hypot(theirs["mcse_mean"], ours["sd"] / math.sqrt(ours["ess_bulk"]))
        assert ours["mean"] == pytest.approx(theirs["mean"], abs=4 * error)
        assert ours["sd"] == pytest.approx(theirs["sd"], abs=4 * error)
    assert_close(fit.log_evidence(), expected["recomputed_log_evidence"], 0.005)


def test_nuts_converges_on_old_faithful_and_agrees_with_gibbs(reference):
    data, _ = reference("old-faithful")

    nuts, gibbs = (
        ba.fit(ba.GaussianMixture(2), data, method=method, seed=1).summary()
        for method in ("nuts", "gibbs")
    )

    error = gibbs["sd"] * np.sqrt(1 / nuts["ess_bulk"] + 1 / gibbs["ess_bulk"])
    assert nuts["r_hat"].max() < 1.01
    assert ((nuts["mean"] - gibbs["mean"]).abs() < 4 * error).all()
    assert list(nuts["sd"]) == pytest.approx(list(gibbs["sd"]), rel=0.1)


def arch():
    """Two components must merge the left pair or the right pair, which are mirror images."""
    half = np.random.default_rng(0).normal(size=(90, 2)) + np.repeat(
        [[-20, 0], [0, 10]], [60, 30], 0
    )
    return np.vstack([half, half * [-1, 1]])


def test_chains_cross_between_modes_weigh_them_evenly_and_say_so():
    with pytest.warns(ba.InferenceWarning, match="separate modes"):
        fit = ba.fit(ba.GaussianMixture(2), arch(), seed=1)

    assert fit.verdict == "caution"
    assert (fit.posterior.draws["mean"][..., 0].sum(axis=1) > 0).mean() == pytest.approx(
        0.5, abs=0.06
    )
    assert fit.log_density(np.array([[-20.0, 0], [20, 0]])).diff().iloc[1] == pytest.approx(
        0, abs=0.2
    )


@pytest.mark.parametrize("method", ["em", "vb", "laplace", "nuts"])
def test_a_method_that_stays_in_one_mode_reports_the_other(method):
    with pytest.warns(ba.InferenceWarning, match="different modes|Another mode"):
        ba.fit(ba.GaussianMixture(2), arch(), method=method, seed=1)


@given(
    st.sampled_from([1, 31, 33, 256, 257, 700]), st.sampled_from(COVARIANCES), st.integers(0, 99)
)
def test_the_compiled_pass_gives_the_moments_of_any_number_of_rows(rows, covariance, seed):
    rng, shape = np.random.default_rng(seed), Shape(3, 2, covariance)
    roots = np.tril(rng.uniform(0.3, 2, shape.of_blocks))
    state = Components.of(shape, rng.random(3), rng.normal(0, 3, (3, 2)), roots @ roots.mT).copied()
    columns, uniforms = rng.normal(0, 3, (2, rows)), rng.random(rows)
    parts = zip(state.means, shape.dense(state.covariances), strict=True)
    scores = np.reshape([multivariate_normal(*part).logpdf(columns.T) for part in parts], (3, -1))
    scores += state.log_weights[:, None]
    shares = softmax(scores, axis=0)
    members = np.eye(3)[(shares.cumsum(axis=0) < uniforms).sum(axis=0)].T
    gaps = columns.T - state.means[:, None]

    for given_uniforms, weights in ((np.empty(0), shares), (uniforms, members)):
        value, (counts, sums, squares) = accumulate_statistics(
            columns, state.arrays, given_uniforms
        )

        assert value == pytest.approx(logsumexp(scores, axis=0).sum(), rel=1e-12)
        assert counts == pytest.approx(weights.sum(axis=1), abs=1e-10)
        assert sums == pytest.approx(np.einsum("kn,kna->ka", weights, gaps), abs=1e-9)
        expected = np.einsum("kn,kn...->k...", weights, shape.outer(gaps))
        assert squares == pytest.approx(expected, abs=1e-8)


def test_slow_chains_are_told_their_remedies(monkeypatch):
    monkeypatch.setattr("bayesaudit.inference.mixture.gibbs._SECONDS", 0.0)

    slow, quick = (quiet_fit(ba.GaussianMixture(2), two_clusters(600, gap)) for gap in (1.5, 9))

    assert slow.summary()["ess_bulk"].min() < 400
    assert "fewer components" in " ".join(slow.reasons)
    assert quick.verdict == "trust"


@pytest.mark.parametrize(("method", "options"), [("gibbs", {"thin": 1}), ("smc", {"chains": 2})])
def test_a_rejected_sampler_has_no_evidence(method, options):
    fit = quiet_fit(ba.GaussianMixture(2), two_clusters(gap=2), method=method, draws=50, **options)
    fit = replace(fit, solution=fit.solution.with_findings(Finding("reject", "It is stuck.")))

    assert fit.evidence is None
    with pytest.raises(ba.InputError, match="needs converged chains.*It is stuck"):
        fit.log_evidence()


def test_chains_that_sit_apart_are_rejected():
    fit = quiet_fit(ba.GaussianMixture(2), arch())
    by_mode = np.argsort(fit.posterior.draws["mean"][..., 0].sum(axis=1))
    draws = fit.problem.units.components(fit.posterior.draws)[by_mode]

    (finding,) = findings.of_separate_modes(fit.problem, draws, chains=4)

    assert finding.verdict == "reject"


def test_relabelling_undoes_shuffles_that_no_ordering_of_the_first_mean_could():
    data = two_clusters().iloc[:, ::-1]
    data["b"] -= data.groupby(data.index // 100)["b"].transform("mean")
    fit = ba.fit(ba.GaussianMixture(2), data, seed=1)
    draws = fit.problem.units.components(fit.posterior.draws)
    shuffles = np.random.default_rng(0).permuted(np.tile([0, 1], (len(draws), 1)), axis=1)

    restored = relabelled(draws.reordered(shuffles))

    assert (restored.means == draws.means).all()
    assert fit.summary()["sd"].max() < 0.2


@given(st.integers(1, 5), st.integers(0, 3), st.sampled_from([0.1, 3.0, 8.0]), st.integers(0, 99))
def test_permanents_equal_the_sum_over_all_orders(count, empty, spread, seed):
    scores = np.random.default_rng(seed).normal(0, spread, (1, count, 2, count))
    occupied = max(count - empty, 1)
    scores[..., occupied:] = scores[..., -1:]

    (total,) = log_sum_of_permanents(scores, scores[:, :, 0, 0].copy(), np.full(2, occupied))

    orders = list(itertools.permutations(range(count)))
    terms = [scores[0, range(count), member, order].sum() for member in (0, 1) for order in orders]
    assert total == pytest.approx(logsumexp(terms), abs=1e-7)


@pytest.mark.parametrize("count", [2, 4])
def test_the_proposal_sums_over_all_orders_for_large_overlapping_clusters(count):
    rng = np.random.default_rng(0)
    data = rng.normal(size=20_000) + 2.5 * (rng.random(20_000) < 0.3)
    fit = quiet_fit(ba.GaussianMixture(count), data, method="vb", restarts=2, max_iter=50)
    proposal = Proposal.around(fit.problem, fit.posterior.components[:3], rng)
    draws = proposal.sample(rng, 5)

    densities = [
        proposal.members[member].expected_log_density(draws.reordered(np.array([order])).terms)
        for order in itertools.permutations(range(count))
        for member in range(3)
    ]

    expected = logsumexp(densities, axis=0) - math.log(len(densities))
    assert proposal.log_density(draws) == pytest.approx(expected, abs=1e-7)


def test_with_many_rows_the_sampled_evidence_is_laplaces():
    rng = np.random.default_rng(0)
    data = rng.normal(size=8000) + 3 * (rng.random(8000) < 0.3)
    model = ba.GaussianMixture(2)

    assert_close(evidence(model, data, thin=1), evidence(model, data, method="laplace").value, 0.01)


def test_the_evidence_of_thirty_clusters_apart_is_the_variational_bound():
    data = np.random.default_rng(0).normal(size=600) + 40 * (np.arange(600) % 30)
    model = ba.GaussianMixture(30)

    sampled = evidence(model, data, draws=200, thin=1)

    assert_close(sampled, evidence(model, data, method="vb").value)


def test_a_sum_over_too_many_overlapping_components_gives_up():
    scores = np.zeros((1, 40, 1, 40))

    assert np.isnan(log_sum_of_permanents(scores, np.zeros((1, 40)), np.array([40])))


def test_mirror_modes_count_only_where_they_are_distinct():
    apart, two_alike = np.tile([0, 1, 2], (100, 1)), np.tile([[0, 1, 2], [1, 0, 2]], (50, 1))

    assert log_mirror_modes(apart) == pytest.approx(math.log(6))
    assert log_mirror_modes(two_alike) == pytest.approx(math.log(3))


def test_estimates_at_one_mode_count_its_mirror_images():
    data = np.random.default_rng(0).normal(size=600) + 12 * (np.arange(600) % 3)
    model = ba.GaussianMixture(3)
    truth = evidence(model, data).value

    assert evidence(model, data, method="vb").value == pytest.approx(truth, abs=1e-3)
    for method in ("laplace", "advi", "fullrank_advi", "smc"):
        assert evidence(model, data, method=method).value == pytest.approx(truth, abs=0.4)


@pytest.mark.parametrize("covariance", ["full", "spherical"])
def test_collapsed_scores_give_the_exact_leave_one_out(covariance):
    model, data = ba.GaussianMixture(3, covariance=covariance), two_clusters(12, 5)
    fit = quiet_fit(model, data, method="gibbs", thin=4)

    methods, every = methods_for(fit.problem), np.arange(fit.n_rows)
    weights = np.exp(-methods.integrated_scores(fit.posterior.draws, fit.problem.rows, every))

    errors = weights.std(axis=0) / weights.mean(axis=0) / math.sqrt(1000)
    gaps = np.log(weights.mean(axis=0)) + quiet_fit(model, data).leave_one_out.log_density
    assert (np.abs(gaps) < 4 * errors).all()


def test_a_far_row_has_the_exact_density():
    data, far = two_clusters(12, 8), two_clusters(2) + 500
    model = ba.GaussianMixture(2)

    sampled, exact = (quiet_fit(model, data, method=each) for each in ("gibbs", "exact"))

    assert list(sampled.log_density(data)) == pytest.approx(list(exact.log_density(data)), abs=0.05)
    # Rare labellings with an empty component add to the tail; an average of Gaussians gives −10⁴.
    assert (sampled.log_density(far) > 3 * exact.log_density(far)).all()


def test_the_same_seed_gives_the_same_draws_on_any_number_of_cores():
    model, data = ba.GaussianMixture(2), two_clusters(3000)

    one, two = (quiet_fit(model, data, cores=cores, draws=150, thin=16) for cores in (1, 2))

    assert one.summary().equals(two.summary())
    assert one.log_evidence() == two.log_evidence()


def test_nuts_mixes_where_the_highest_peak_holds_no_mass():
    rng = np.random.default_rng(1)
    centres, noise = 4 * rng.standard_normal((3, 4)), rng.standard_normal((200, 4))
    data = centres[rng.integers(3, size=200)] + noise

    fit = quiet_fit(ba.GaussianMixture(3), data, method="nuts")

    assert fit.summary()["ess_bulk"].min() > 400
