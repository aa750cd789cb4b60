"""`fit.prior` describes the prior that is drawn from."""

import numpy as np
import pandas as pd
import pytest

import bayesaudit as ba
from bayesaudit.workflows.fitting import problem_of
from tests.contract.catalogue import CASES

DRAWS = 20_000


@pytest.mark.parametrize("case", CASES)
def test_every_row_has_a_prior_with_the_moments_of_its_draws(case):
    problem = problem_of(*CASES[case]())
    if isinstance(problem.model, ba.LinearDiscriminant):
        with pytest.raises(ba.InputError, match="no prior"):
            problem.prior_marginals()
        return
    words, means, sds = map(np.array, zip(*problem.prior_marginals(), strict=True))

    assert len(words) == len(problem.layout.labels)
    try:
        values = problem.layout.flatten(problem.draw_prior(np.random.default_rng(1), DRAWS))
    except ba.InputError:
        assert not np.isfinite(sds).all() or "fixed" in "".join(words)
        return
    # A mixture's draws are put in order, which changes each but not their mean over components.
    known = np.isfinite(sds) & (sds > 0)
    if not isinstance(problem.model, ba.GaussianMixture):
        scores = (values[:, known] - means[known]) / sds[known]
        # Simulated rows have an error of their own, from as few as half the draws.
        assert np.abs(scores.mean(axis=0)).max(initial=0) < 8 / DRAWS**0.5
        is_light = np.array(
            ["tails" not in w and "Student" not in w and "square" not in w for w in words]
        )
        assert scores.std(axis=0)[is_light[known]] == pytest.approx(1, abs=0.06)


def test_a_pymc_model_shows_its_own_distributions_and_a_file_keeps_them(tmp_path):
    import pymc as pm

    with pm.Model() as model:
        mean, spread = pm.Normal("mean", 1, 5), pm.HalfCauchy("spread", 5)
        pm.Gamma("gamma", 2, 4)
        pm.InverseGamma("inverse", 4, 3)
        pm.StudentT("t", nu=3, mu=[0, 1], sigma=2)
        others = pm.Beta("b", 1, 3), pm.Exponential("e", 4), pm.Laplace("l", 1, 2)
        others += pm.Logistic("s", 1, 2), pm.HalfNormal("h", 2), pm.Cauchy("c", 1, 2)
        pm.Uniform("uniform", 0, 2)
        pm.Deterministic("twice", 2 * spread)
        pm.Normal("y", mean, spread, observed=[1.0, 2.0, 4.0, 3.0, 0.5])
    fit = ba.fit(model, seed=1)
    rows = fit.prior.loc[["mean", "gamma", "inverse", "t[1]", "spread", "twice"], ["mean", "sd"]]

    expected = [[1, 5], [0.5, 8**-0.5], [1, 2**-0.5], [1, 12**0.5], [np.inf] * 2, [np.nan] * 2]
    np.testing.assert_allclose(rows, expected)
    assert fit.prior["distribution"][[each.name for each in others]].tolist() == [
        "Beta(a=1, b=3)",
        "Exponential(scale=0.25)",
        "Laplace(loc=1, scale=2)",
        "Logistic(loc=1, scale=2)",
        "HalfNormal(loc=0, scale=2)",
        "Cauchy(loc=1, scale=2)",
    ]
    assert fit.prior.loc["uniform", "distribution"] == "Uniform(0, 2) (simulated)"
    loaded = ba.load(fit.save(tmp_path / "fit.nc"))
    pd.testing.assert_frame_equal(loaded.prior, fit.prior.loc[loaded.summary().index])
