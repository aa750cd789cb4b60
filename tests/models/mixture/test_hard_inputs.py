import numpy as np
import pandas as pd
import pytest

import bayesaudit as ba
from tests.models.mixture.samples import COVARIANCES, evidence, quiet_fit, two_clusters

BASE = two_clusters()
MEMBERS = np.repeat([0, 1], 100)
METHODS = ["gibbs", "vb", "em", "ml", "map", "laplace", "advi", "fullrank_advi", "nuts"]
CHANGES = {
    "times 1e-4": (1e-4, 0),
    "times 1e-9": (1e-9, 0),
    "times 1e9": (1e9, 0),
    "plus 1e9": (1, 1e9),
    "one column times 1e3": ([1, 1e3], 0),
}


def chosen_count(data, most=3, **settings):
    models = [ba.GaussianMixture(count, **settings) for count in range(1, most + 1)]
    return 1 + np.argmax([evidence(model, data).value for model in models])


def assert_finite(fit, data):
    for values in (fit.weights, fit.means, fit.covariances, fit.log_density(data)):
        assert np.isfinite(values).all()
    assert np.linalg.eigvalsh(fit.covariances).min() > 0


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.slow
def test_units_and_origin_change_neither_the_count_nor_the_members(change):
    factor, shift = CHANGES[change]
    model, data = ba.GaussianMixture(2), BASE * factor + shift
    plain = quiet_fit(model, BASE)

    assert chosen_count(data) == 2
    for method in METHODS:
        assert quiet_fit(model, data, method=method).predict(data).equals(plain.predict(BASE))
    moved = plain.log_evidence().value - 200 * np.log(np.ones(2) * factor).sum()
    assert evidence(model, data).value == pytest.approx(moved, abs=0.01)


@pytest.mark.parametrize("covariance", ["full", "diagonal", "tied"])
@pytest.mark.parametrize("method", ["gibbs", "vb", "ml"])
def test_one_column_times_a_million_changes_no_assignment(covariance, method):
    model, data = ba.GaussianMixture(2, covariance=covariance), two_clusters(gap=3.5)
    scaled = data * [1, 1e6]

    first, second = (quiet_fit(model, each, method=method, seed=3) for each in (data, scaled))

    assert second.predict(scaled).equals(first.predict(data))


@pytest.mark.parametrize("method", ["gibbs", "vb", "em", "laplace"])
def test_ten_copies_of_one_point_give_a_finite_fit_and_are_reported(method):
    data = pd.concat([BASE, pd.DataFrame([[3.0, 5.0]] * 10, columns=BASE.columns)])

    with pytest.warns(ba.InferenceWarning, match="10 rows are identical ties"):
        fit = ba.fit(ba.GaussianMixture(3), data, method=method, seed=1)

    assert_finite(fit, data)
    assert fit.weights[1] == pytest.approx(10 / 210, abs=0.01)


@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.slow
def test_rounded_values_get_two_clusters_and_no_spikes(covariance):
    data = BASE.round()

    spare = quiet_fit(ba.GaussianMixture(5, covariance=covariance), data, method="em")

    assert chosen_count(data, 4, covariance=covariance) == 2
    assert np.linalg.eigvalsh(spare.covariances[spare.weights > 0.02]).min() > 0.2
    assert any("rounded" in reason for reason in spare.reasons)


def test_a_constant_or_duplicated_column_is_named():
    with pytest.raises(ba.InputError, match="'c' is constant"):
        ba.fit(ba.GaussianMixture(2), BASE.assign(c=7.0))
    with pytest.raises(ba.InputError, match="'c' is a copy or a linear function of 'a',"):
        ba.fit(ba.GaussianMixture(2), BASE.assign(c=BASE["a"]))
    with pytest.raises(ba.InputError, match="'c' is a copy or a linear function of 'a', 'b'"):
        ba.fit(ba.GaussianMixture(2), BASE.assign(c=2 * BASE["a"] - BASE["b"] + 5))


def test_a_nearly_duplicated_column_leaves_the_clusters_alone():
    data = BASE.assign(c=BASE["b"] + 0.01 * np.random.default_rng(1).normal(size=200))

    assert chosen_count(data) == 2
    assert (quiet_fit(ba.GaussianMixture(2), data).predict(data) == MEMBERS).mean() > 0.98


@pytest.mark.parametrize("method", ["gibbs", "vb", "em"])
def test_five_components_on_three_values_are_finite_and_warn(method):
    data = np.tile([1.0, 2.0, 5.0], 10)

    with pytest.warns(ba.InferenceWarning, match="only 3 distinct rows for 5 components"):
        fit = ba.fit(ba.GaussianMixture(5), data, method=method, seed=1)

    assert_finite(fit, data)


def test_ml_on_three_values_and_more_components_than_rows_are_refused():
    with pytest.raises(ba.InputError, match="collapsed.*method='em'"):
        ba.fit(ba.GaussianMixture(5), np.tile([1.0, 2.0, 5.0], 10), method="ml")
    with pytest.raises(ba.InputError, match="components=5 is more than the 4 usable rows"):
        ba.fit(ba.GaussianMixture(5), BASE[:4])


@pytest.mark.parametrize("method", ["map", "laplace", "advi", "fullrank_advi"])
@pytest.mark.parametrize("covariance", COVARIANCES)
def test_optimisers_find_two_clusters_and_not_the_symmetric_point(method, covariance):
    fit = quiet_fit(ba.GaussianMixture(2, covariance=covariance), BASE, method=method)

    assert fit.means == pytest.approx(BASE.groupby(MEMBERS).mean().to_numpy(), abs=0.05)


@pytest.mark.parametrize("max_iter", [2, 2000])
def test_the_bound_of_eight_restarts_belongs_to_the_one_that_was_kept(max_iter):
    fit = quiet_fit(ba.GaussianMixture(4), BASE, method="vb", restarts=8, max_iter=max_iter)
    problem, distribution = fit.problem, fit.posterior.distribution
    draws = distribution.sample(np.random.default_rng(0), 20_000)

    # The ELBO from its definition, with every expectation taken over draws of the result.
    scores = draws.terms.coefficients().mean(axis=0) @ problem.shape.features(problem.columns)
    rows = np.logaddexp.reduce(scores, axis=0).sum() - 200 * problem.units.log_volume
    ratios = [
        each.expected_log_density(draws.terms)
        for each in (problem.prior.distribution, distribution)
    ]

    assert fit.elbo == pytest.approx(rows + np.mean(ratios[0] - ratios[1]), abs=0.1)
    assert fit.elbo == fit.solution.objective_path[-1]
    assert 0 <= fit.log_evidence().value - fit.elbo <= np.log(24) + 1e-9


@pytest.mark.parametrize("distance", [50, 1e5])
def test_a_far_outlier_takes_a_component_and_leaves_the_clusters_sharp(distance):
    data = pd.concat([BASE, pd.DataFrame([[distance] * 2], [200], BASE.columns)])

    with pytest.warns(ba.InferenceWarning, match="Row 200 is a far outlier"):
        fit = ba.fit(ba.GaussianMixture(3), data, seed=1)

    assert_finite(fit, data)
    assert (fit.predict(data) == [*MEMBERS, 2]).mean() > 0.98
    assert fit.covariances[:2] == pytest.approx(np.array([np.eye(2)] * 2), abs=0.3)
    assert fit.leave_one_out.log_density[-1] > -100


def test_an_outlier_beyond_double_precision_is_named():
    data = BASE.copy()
    data.loc[17, "b"] = 1e12

    with pytest.raises(ba.InputError, match="'b' at row 17 is over 1,000,000 times"):
        ba.fit(ba.GaussianMixture(3), data)


def test_tight_clusters_far_apart_keep_their_own_width():
    data = two_clusters(gap=1e4)

    fit = ba.fit(ba.GaussianMixture(2), data, seed=1)

    assert fit.covariances == pytest.approx(np.array([np.eye(2)] * 2), abs=0.3)
