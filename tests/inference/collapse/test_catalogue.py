import numpy as np
import pytest

import bayesaudit as ba
from tests.inference.collapse.catalogue import NEAR_MISSES, RECOGNISED

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")


@pytest.mark.parametrize("name", RECOGNISED)
def test_a_linear_gaussian_model_is_exact_however_it_is_written(name):
    case = RECOGNISED[name]
    fit, truth = ba.fit(case.model(), seed=0), case.truth()

    assert (fit.method, fit.verdict) == ("exact", "trust"), fit.plan
    summary = fit.summary().loc[case.labels]
    assert fit.log_evidence().value == pytest.approx(truth.log_evidence, abs=1e-5)
    np.testing.assert_allclose((summary["mean"] - truth.mean) / truth.sd, 0, atol=1e-5)
    np.testing.assert_allclose(summary["sd"], truth.sd, rtol=1e-5)


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_gives_the_right_posterior(name):
    case = NEAR_MISSES[name]
    fit, truth = ba.fit(case.model(), seed=0, target_accept=0.95), case.truth()

    summary = fit.summary().loc[case.labels]
    # Missing responses are more Gaussian unknowns, so that model is still linear.
    assert (fit.method == "exact") == (name == "partly_missing_response"), fit.plan
    assert "differed" not in fit.plan
    assert "could not be read" not in fit.plan
    error = 4 / np.sqrt(summary.get("ess_bulk", 1e8))
    assert (np.abs(summary["mean"] - truth.mean) < error * truth.sd).all()
    assert (np.abs(summary["sd"] / truth.sd - 1) < error).all()
