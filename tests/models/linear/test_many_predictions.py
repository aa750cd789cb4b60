"""Many rows are interpolated. Each must get what it would get by itself."""

import numpy as np
import pandas as pd
import pytest

import bayesaudit as ba
from bayesaudit.inference.linear.predictive import RegressionPredictive
from bayesaudit.models.distributions.scale_mixture import ScaleMixture

PRIORS = [None, ba.priors.Normal(0, [1e20, 1, 1, 1], noise=ba.priors.HalfNormal(2))]


def table(size, seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.normal(size=(size, 3)), columns=[*"abc"])
    return rows.assign(y=rows["a"] + rng.normal(size=size), w=rng.uniform(0.5, 2, size))


@pytest.mark.parametrize("size", [12, 60, 3000])
@pytest.mark.parametrize(("prior", "weights"), [(PRIORS[0], None), (PRIORS[1], "w")])
def test_many_rows_get_what_a_few_would(size, prior, weights):
    fit = ba.fit(ba.LinearRegression("y ~ a + b + c", prior=prior, weights=weights), table(size, 0))
    new = table(8000, 1)
    new.loc[[1, 2, 3], ["a", "y"]] = [[1e6, 0.0], [0.0, 300.0], [-9.0, -9.0]]
    few = new.iloc[:300]
    for interval in (0.5, 0.9999):
        together, alone = fit.predict(new, interval).iloc[:300], fit.predict(few, interval)
        assert (together - alone).abs().div(alone["sd"], axis=0).max(axis=None) < 2e-9
    np.testing.assert_allclose(fit.log_density(new)[:300], fit.log_density(few), 1e-12, 2e-9)


def test_interpolated_limits_hold_their_probability():
    fit = ba.fit(ba.LinearRegression("y ~ a + b + c"), table(60, 0))
    predictive = fit.posterior.predictive(fit.problem.encode(table(8000, 1), response=True).rows)
    assert isinstance(predictive, RegressionPredictive)
    assert np.isnan(predictive.interpolated_log_density()).mean() < 0.01
    limits = predictive.quantile(0.975)
    assert (limits != ScaleMixture.described(predictive, [0.975])[:, 2:]).any()
    np.testing.assert_allclose(predictive.cdf(limits), 0.975, rtol=0, atol=1e-10)
