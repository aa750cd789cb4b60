import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesaudit as ba
from bayesaudit.data.dataset import InMemoryDataset
from bayesaudit.inference.methods import methods_for
from bayesaudit.workflows.family_fits import as_fit
from bayesaudit.workflows.fitting import fit_problem
from tests.models.mixture.samples import COVARIANCES, evidence, quiet_fit, two_clusters

INDEPENDENT = ba.priors.Normal(0, [[30, 5], [5, 20]], noise=ba.priors.InverseGamma(2, 1))


def test_ml_reaches_the_published_fits_of_old_faithful(reference):
    data, expected = reference("old-faithful")
    published = expected["published"]

    both = quiet_fit(ba.GaussianMixture(2), data, method="ml")
    waiting = quiet_fit(ba.GaussianMixture(2, "waiting"), data, method="ml")

    best = published["both_columns"]["log_likelihood"]
    assert both.log_likelihood == pytest.approx(best, abs=5e-4)
    assert both.log_density(data).sum() == pytest.approx(both.log_likelihood)
    assert waiting.weights == pytest.approx(published["waiting"]["weights"], abs=1e-5)
    assert waiting.means.ravel() == pytest.approx(published["waiting"]["means"], rel=1e-5)
    assert waiting.covariances.ravel() ** 0.5 == pytest.approx(published["waiting"]["sds"], 1e-4)


def test_ml_is_as_high_as_scikit_learns_on_random_problems():
    from sklearn.mixture import GaussianMixture

    rng, wins = np.random.default_rng(0), 0
    for problem in range(20):
        count, size, covariance = rng.integers(2, 6), rng.integers(1, 5), COVARIANCES[problem % 4]
        labels = rng.choice(count, 300, p=rng.dirichlet(np.full(count, 5)))
        noise = rng.normal(size=(count, size, size))[labels] @ rng.normal(size=(300, size, 1))
        data = rng.normal(0, 3, (count, size))[labels] + noise[..., 0]
        kind = covariance.removesuffix("onal")
        theirs = GaussianMixture(count, covariance_type=kind, random_state=0).fit(data).score(data)
        ours = quiet_fit(ba.GaussianMixture(count, covariance=covariance), data, method="ml")
        wins += ours.log_likelihood >= 300 * theirs - 1e-6
    assert wins >= 19


@given(
    st.sampled_from(["em", "vb", "ml"]),
    st.sampled_from(COVARIANCES),
    st.booleans(),
    st.integers(0, 99),
)
def test_the_objective_never_falls(method, covariance, independent, seed):
    prior = INDEPENDENT if independent and covariance in ("diagonal", "spherical") else None
    model = ba.GaussianMixture(2, covariance=covariance, prior=prior)

    fit = quiet_fit(model, two_clusters(80, 3, seed=seed), method=method, restarts=2, max_iter=30)

    assert np.diff(fit.solution.objective_path).min() > -1e-9


@pytest.mark.parametrize(
    ("covariance", "prior"), [*((kind, None) for kind in COVARIANCES), ("diagonal", INDEPENDENT)]
)
def test_em_finds_the_maximum_of_the_declared_density(covariance, prior):
    model = ba.GaussianMixture(2, covariance=covariance, prior=prior, concentration=2)

    em, peak = (quiet_fit(model, two_clusters(gap=4), method=each) for each in ("em", "map"))

    assert list(em.summary()["mean"]) == pytest.approx(list(peak.summary()["mean"]), abs=2e-4)
    assert em.solution.objective_path[-1] == pytest.approx(peak.solution.objective_path[-1])


@pytest.mark.parametrize(
    ("covariance", "prior"), [*((kind, None) for kind in COVARIANCES), ("spherical", INDEPENDENT)]
)
def test_vb_is_tight_for_clusters_apart_and_a_bound_otherwise(covariance, prior):
    model = ba.GaussianMixture(2, covariance=covariance, prior=prior)
    apart, close = two_clusters(gap=14), two_clusters(60, gap=2.5)

    vb, gibbs = (ba.fit(model, apart, method=method, seed=1) for method in ("vb", "gibbs"))

    assert vb.log_evidence().is_bound
    assert vb.log_evidence().value == pytest.approx(gibbs.log_evidence().value, abs=0.02)
    columns = ["mean", "lower", "upper"]
    gaps = (vb.summary()[columns] - gibbs.summary()[columns]).div(vb.summary()["sd"], axis=0)
    assert gaps.abs().max().max() < 0.25
    assert list(vb.summary()["sd"]) == pytest.approx(list(gibbs.summary()["sd"]), rel=0.06)
    assert evidence(model, close, method="vb").value < evidence(model, close, thin=5).value


def test_vb_says_that_it_is_too_narrow_where_clusters_overlap():
    model, data = ba.GaussianMixture(2), two_clusters(600, gap=3)

    with pytest.warns(ba.InferenceWarning, match="overlap"):
        vb = ba.fit(model, data, method="vb", seed=1)

    assert (vb.summary()["sd"] / quiet_fit(model, data).summary()["sd"]).min() < 0.9


def test_vb_empties_the_components_that_it_does_not_need():
    fit = quiet_fit(ba.GaussianMixture(6, concentration=0.01), two_clusters(), method="vb")

    assert np.sort(fit.weights) == pytest.approx([0, 0, 0, 0, 0.5, 0.5], abs=0.01)
    assert any("4 of the 6 components are empty" in reason for reason in fit.reasons)
    assert np.isfinite(fit.summary().to_numpy()).all()


def test_stopping_early_is_reported():
    with pytest.warns(ba.InferenceWarning, match="stopped at max_iter=3"):
        fit = ba.fit(ba.GaussianMixture(2), two_clusters(gap=2), method="em", max_iter=3, seed=1)

    assert fit.n_iterations == 3


class InBlocks(InMemoryDataset):
    """Rows that can be had only a block at a time."""

    in_memory = False

    def rows(self):
        raise AssertionError("All the rows were asked for at once.")

    def blocks(self):
        return (
            self.unchecked_rows.take(slice(start, start + 700))
            for start in range(0, self.n_rows, 700)
        )

    def reduce(self, summarise, merge):
        first, *rest = map(summarise, self.blocks())
        for part in rest:
            first = merge(first, part)
        return first


@pytest.mark.parametrize(("count", "method"), [(2, "em"), (2, "ml"), (2, "vb"), (1, "exact")])
def test_blocks_give_the_fit_of_the_whole_table(count, method):
    model = ba.GaussianMixture(count)
    whole = model.on(two_clusters(6000) + [0, 1e9])
    streamed = model.bind(InBlocks(whole.design, whole.rows))

    first, second = (
        as_fit(fit_problem(each, method, np.random.default_rng(0))) for each in (whole, streamed)
    )

    assert methods_for(streamed).default_method == ("vb" if count > 1 else "exact")
    np.testing.assert_allclose(second.summary(), first.summary(), rtol=1e-9, atol=1e-9)
    if first.evidence:
        assert second.evidence.value == pytest.approx(first.evidence.value, rel=1e-12)


@pytest.mark.parametrize(
    ("covariance", "prior"), [*((kind, None) for kind in COVARIANCES), ("diagonal", INDEPENDENT)]
)
def test_the_default_for_rows_in_blocks_has_right_sds_in_an_overlap(covariance, prior, tmp_path):
    model = ba.GaussianMixture(2, covariance=covariance, prior=prior)
    shear = 0.5 * (covariance in ("full", "tied"))
    whole = model.on(two_clusters(8000, gap=3).to_numpy() @ [[1, shear], [0, 1]])
    streamed = model.bind(InBlocks(whole.design, whole.rows))

    fit = as_fit(fit_problem(streamed, "auto", np.random.default_rng(0)))

    # With this many rows the posterior is Gaussian. Each side has 4,000 draws somewhere.
    sds = as_fit(fit_problem(whole, "laplace", np.random.default_rng(0))).summary()["sd"].to_numpy()
    assert (fit.method, fit.verdict) == ("vb", "trust")
    assert fit.summary()["sd"].to_numpy() == pytest.approx(sds, rel=0.06)
    loaded = ba.load(fit.save(tmp_path / "fit.nc"))
    assert loaded.sample(seed=0).std().to_numpy() == pytest.approx(sds, rel=0.06)


def with_a_small_cluster(distance, seed, rows=60_000):
    data = two_clusters(rows, seed=seed)
    data.loc[:11, "b"] += distance
    return data.sample(frac=1, random_state=seed)


@pytest.mark.parametrize(("distance", "seed"), [(12, 0), (12, 1), (1000, 2), (1000, 3)])
@pytest.mark.parametrize("method", ["vb", "em", "ml"])
def test_a_small_far_cluster_is_found_though_the_sample_misses_it(method, distance, seed):
    data = with_a_small_cluster(distance, seed)

    fit = quiet_fit(ba.GaussianMixture(3), data, method=method)

    small, own = fit.weights.argmin(), data[data.index < 12]
    assert ((fit.predict(data) == small) == (data.index < 12)).all()
    assert fit.means[small] == pytest.approx(own.mean().to_numpy(), abs=0.1)
    # On 12 rows the prior's scale and df move a variance by up to a factor of two.
    assert np.abs(np.log2(np.diag(fit.covariances[small]) / own.var())).max() < 1
    assert not any("outlier" in reason or "empty" in reason for reason in fit.reasons)


def test_the_default_prior_leaves_a_small_tight_cluster_its_own_width():
    data = two_clusters(60_000)
    data.loc[:29] = 0.05 * data.loc[:29] + [0, 12]

    fit = quiet_fit(ba.GaussianMixture(3), data, method="vb")

    variances = np.diag(fit.covariances[fit.weights.argmin()])
    assert variances == pytest.approx(data.loc[:29].var().to_numpy(), rel=0.2)


@pytest.mark.parametrize("source", ["blocks", "dask", "gibbs"])
def test_a_small_far_cluster_is_found_in_blocks_and_by_the_sampler(source):
    model, data = ba.GaussianMixture(3), with_a_small_cluster(12, 0)
    problem, method, options = model.on(data), "vb", {}
    if source == "blocks":
        problem = model.bind(InBlocks(problem.design, problem.rows))
    elif source == "dask":
        problem = model.on(pytest.importorskip("dask.dataframe").from_pandas(data, 2))
    else:
        method, options = "gibbs", {"draws": 20, "tune": 10, "thin": 1}

    fit = as_fit(fit_problem(problem, method, np.random.default_rng(0), **options))

    centre = data[data.index < 12].mean().to_numpy()
    assert fit.means[fit.weights.argmin()] == pytest.approx(centre, abs=0.2)


@pytest.mark.parametrize(("shift", "factor"), [(1.8, 1.0), (0.0, 1.35)])
def test_two_clusters_that_only_all_the_rows_can_tell_apart_are_found(shift, factor):
    rng = np.random.default_rng(0)
    data = rng.normal(size=(60_000, 3))
    data[:12_000] = factor * data[:12_000] + [0, 0, shift]
    data[24_000:, 0] += 10 * rng.integers(1, 4, 36_000)

    fit = quiet_fit(ba.GaussianMixture(5), data, method="vb", max_iter=60)

    assert (fit.weights[fit.means[:, 0] < 5] > 0.05).sum() == 2


def refitted_score(problem, row):
    left_out = np.arange(problem.n_rows) == row
    refit = as_fit(fit_problem(problem.without(left_out), "vb", np.random.default_rng(0)))
    return refit.posterior.log_density(problem.rows.take(left_out))[0]


@pytest.mark.parametrize("covariance", ["full", "diagonal", "spherical"])
def test_vbs_leave_one_out_equals_refits_where_memberships_are_sure(covariance):
    data = two_clusters(41, gap=30)
    data.loc[40], data.loc[41] = [1e4, -1e4], [1e4 + 1, -1e4 + 2]
    fit = quiet_fit(ba.GaussianMixture(3, covariance=covariance), data, method="vb")

    for row in (0, 25, 40):
        score = refitted_score(fit.problem, row)
        assert fit.leave_one_out.log_density[row] == pytest.approx(score, abs=1e-4)


@pytest.mark.parametrize("count", [2, 3])
def test_vbs_leave_one_out_equals_a_refit_for_a_row_with_a_component_of_its_own(count):
    data = two_clusters(41, gap=30)
    data.loc[40] = [1e4, -1e4]

    fit = quiet_fit(ba.GaussianMixture(count), data, method="vb")

    score = refitted_score(fit.problem, 40)
    assert fit.leave_one_out.log_density[40] == pytest.approx(score, abs=1e-4)


@pytest.mark.parametrize(
    ("covariance", "prior"), [*((kind, None) for kind in COVARIANCES), ("diagonal", INDEPENDENT)]
)
def test_vbs_corrections_reach_the_samplers_loo_and_evidence_in_an_overlap(covariance, prior):
    model = ba.GaussianMixture(2, covariance=covariance, prior=prior)
    data = two_clusters(800, gap=3)

    vb, gibbs = quiet_fit(model, data, method="vb"), quiet_fit(model, data, thin=4)

    # Uncorrected, each is off by several times what is allowed.
    assert vb.evidence.shortfall > 0.6
    assert vb.evidence.corrected().value == pytest.approx(gibbs.evidence.value, abs=0.2)
    scores = vb.posterior.leave_one_out(vb.problem.rows).log_density
    assert scores.sum() == pytest.approx(gibbs.loo().elpd, abs=0.4)


def test_vbs_leave_one_out_equals_refits_where_clusters_overlap():
    fit = quiet_fit(ba.GaussianMixture(2), two_clusters(300, gap=3.5), method="vb")
    moved = fit.posterior.response.further_influence(fit.problem.columns)

    for row in np.argsort(-moved)[:3]:
        score = refitted_score(fit.problem, row)
        assert fit.leave_one_out.log_density[row] == pytest.approx(score, abs=moved[row] / 2)


@pytest.mark.parametrize("covariance", ["full", "tied"])
def test_vbs_leave_one_out_refits_a_row_that_moves_overlapping_clusters(covariance):
    data = two_clusters(600, gap=4)
    data.loc[0] = [-7, 0]
    fit = quiet_fit(ba.GaussianMixture(2, covariance=covariance), data, method="vb")

    score = refitted_score(fit.problem, 0)
    assert fit.leave_one_out.log_density[0] == pytest.approx(score, abs=0.02)


@pytest.mark.parametrize("covariance", ["full", "tied"])
def test_vbs_leave_one_out_is_refused_where_few_rows_overlap(covariance):
    model = ba.GaussianMixture(2, covariance=covariance)

    with pytest.raises(ba.InputError, match="too high.*method='gibbs'"):
        quiet_fit(model, two_clusters(100, gap=3.5), method="vb").loo()


@pytest.mark.parametrize("max_iter", [1, 2000])
def test_vbs_leave_one_out_is_near_the_samplers_where_clusters_overlap(max_iter):
    model, data = ba.GaussianMixture(2), two_clusters(300, gap=3.5)

    vb = quiet_fit(model, data, method="vb", max_iter=max_iter).leave_one_out
    gibbs = quiet_fit(model, data).leave_one_out

    assert (vb.log_density < vb.fitted_log_density).all()
    # VB is too sure, by part of the 11 nats that its 11 parameters cost.
    assert vb.log_density.sum() == pytest.approx(gibbs.log_density.sum(), abs=3)


@pytest.mark.parametrize("method", ["em", "vb", "ml"])
def test_splitting_and_merging_finds_every_one_of_many_clusters(method):
    rng = np.random.default_rng(0)
    centres = 6.0 * np.indices((5, 5)).reshape(2, -1).T
    data = centres.repeat(rng.integers(20, 120, 25), axis=0)
    data += rng.normal(size=data.shape)

    fit = quiet_fit(ba.GaussianMixture(25, covariance="tied"), data, method=method, restarts=2)

    assert np.abs(fit.means[:, None] - centres).max(axis=2).min(axis=0).max() < 0.75


@pytest.mark.parametrize("seed", range(4))
def test_ml_ends_at_a_maximum_though_the_leading_restart_collapses(seed):
    lengths = ba.example("penguins")[["flipper_length_mm"]].dropna()

    fit = quiet_fit(ba.GaussianMixture(6), lengths, method="ml", seed=seed)

    # At a maximum, one more step of EM moves nothing.
    shares, values = fit.predict_proba(lengths).to_numpy(), lengths.to_numpy()
    counts = shares.sum(axis=0)
    variances = (shares * (values - fit.means.T) ** 2).sum(axis=0) / counts
    assert counts / len(values) == pytest.approx(fit.weights, rel=1e-3)
    assert variances == pytest.approx(fit.covariances.ravel(), rel=1e-3)
