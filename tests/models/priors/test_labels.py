"""A prior with labels is the prior by position, in whatever order the labels come."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesaudit as ba
from bayesaudit import priors

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.normal(size=(40, 4)), columns=[*"abyz"]).assign(g=[*"pq"] * 20)
SLOPES, COLUMNS = ["Intercept", "a", "b"], ["a", "b", "y"]
BOTH = [f"{output}:{name}" for output in "yz" for name in SLOPES]


def normal(mean, cov):
    return priors.Normal(mean, cov)


def conjugate(mean, cov):
    return priors.NormalInverseGamma(mean, cov, 2, 1)


def wishart(mean, cov):
    return priors.NormalInverseWishart(mean, 1, 5, cov)


def arguments(names):
    """Both by position, and then with labels in three other orders."""
    root = np.random.default_rng(1).normal(size=(len(names), len(names)))
    mean, cov = root[0], root @ root.T + np.eye(len(names))
    frame = pd.DataFrame(cov, names, names).loc[np.roll(names, 1), np.roll(names, 2)]
    return (mean, cov), (pd.Series(mean, names)[::-1], frame)


@pytest.mark.filterwarnings("ignore:Caution .map")
@pytest.mark.parametrize(
    ("model", "prior", "names", "method"),
    [
        (lambda p: ba.LinearRegression("y ~ a + b", prior=p), conjugate, SLOPES, "exact"),
        (lambda p: ba.LinearRegression("y + z ~ a + b", prior=p), conjugate, SLOPES, "exact"),
        (
            lambda p: ba.LinearRegression("y + z ~ a + b", prior=p, noise_sd=1),
            normal,
            BOTH,
            "exact",
        ),
        (lambda p: ba.GaussianMean(COLUMNS, prior=p, noise_sd=1), normal, COLUMNS, "exact"),
        (lambda p: ba.GaussianMean(COLUMNS, prior=p), wishart, COLUMNS, "exact"),
        (lambda p: ba.GaussianMean("a", prior=p), conjugate, ["a"], "exact"),
        (lambda p: ba.GaussianClassifier("g ~ a + b + y", prior=p), wishart, COLUMNS, "exact"),
        (lambda p: ba.GaussianMixture(1, COLUMNS, prior=p), wishart, COLUMNS, "exact"),
        (lambda p: ba.LogisticRegression("g ~ a + b", prior=p), normal, SLOPES, "map"),
    ],
)
def test_every_family_matches_by_label(model, prior, names, method, tmp_path):
    plain, labelled = arguments(names)
    expected, fit = (
        ba.fit(model(prior(*given)), DATA, method=method, seed=0) for given in (plain, labelled)
    )
    pd.testing.assert_frame_equal(fit.summary(), expected.summary())
    loaded = ba.load(fit.save(tmp_path / "fit.nc", rows=True)).update(DATA[:2])
    np.testing.assert_allclose(
        loaded.summary()["mean"], expected.update(DATA[:2]).summary()["mean"]
    )
    with pytest.raises(ba.InputError, match="labels of the prior's mean"):
        ba.fit(model(prior(labelled[0].rename({names[0]: "other"}), 1)), DATA, method=method)


def test_submodels_take_their_entries_by_label():
    tables = [
        ba.select(ba.LinearRegression("y ~ a + b", prior=conjugate(*given)), DATA).table
        for given in arguments(SLOPES)
    ]
    pd.testing.assert_frame_equal(*tables)


@pytest.mark.filterwarnings("ignore::bayesaudit.errors.InferenceWarning")
@pytest.mark.parametrize("method", ["exact", "ml"])
def test_known_sds_are_matched_to_the_outputs(method):
    fits = [
        ba.fit(ba.LinearRegression("y + z ~ a", noise_sd=sds), DATA, method=method).summary()
        for sds in ([1, 3], {"z": 3, "y": 1}, pd.Series({"z": 3, "y": 1}))
    ]
    assert fits[0].equals(fits[1])
    assert fits[0].equals(fits[2])


def test_an_array_beside_reordered_labels_is_refused_where_its_order_matters():
    mean = {"b": 1, "a": 2, "Intercept": 3}
    assert normal(mean, 4 * np.eye(3)).sized(SLOPES)[0].tolist() == [3, 2, 1]
    assert normal(pd.Series([1, 2, 3]), [1, 4, 9]).sized(SLOPES)[0].tolist() == [1, 2, 3]
    with pytest.raises(ba.InputError, match="Label both"):
        normal(mean, [1, 4, 9]).sized(SLOPES)


def test_draws_are_scored_under_a_known_noise_that_was_given_by_label():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(20, 2)), columns=["a", "b"])
    problem = ba.GaussianMean(["a", "b"], noise_sd={"b": 3.0, "a": 0.5}).on(data)

    scores = problem.log_likelihood({"mean": np.zeros((1, 2))}, problem.rows)

    np.testing.assert_allclose(scores[0], stats.norm(0, [0.5, 3.0]).logpdf(data).sum(axis=1))
