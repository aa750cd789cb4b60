import arviz as az
import numpy as np
import pytest
from scipy.signal import lfilter

import bayesaudit as ba
from bayesaudit.inference.diagnostics.convergence import ChainDiagnostics, ess_mean
from bayesaudit.inference.diagnostics.verdicts import chain_findings
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.inference.solution import Solution

COLUMNS = ["ess_bulk", "ess_tail", "r_hat", "mcse_mean"]
NOISE = np.random.default_rng(0).normal(size=(4, 5000, 40))


def test_a_summary_holds_what_arviz_gives_for_the_same_draws():
    model = ba.LinearRegression("body_mass_g ~ flipper_length_mm")
    fit = ba.fit(model, ba.example("penguins").dropna(), method="nuts", seed=0)

    expected = az.summary(fit.to_arviz(), round_to="none")[COLUMNS]

    np.testing.assert_allclose(fit.summary()[COLUMNS], expected.astype(float), rtol=1e-12)


@pytest.mark.parametrize("unit", [1e-30, 1.0, 1e30])
def test_an_autoregression_has_its_known_effective_size_in_any_units(unit):
    values = unit * lfilter([1], [1, -0.5], NOISE, axis=1)
    size, sd = 20_000 * (1 - 0.5) / (1 + 0.5), unit / np.sqrt(1 - 0.5**2)

    # One estimate errs by about 5%, so the mean of 40 does by under 1%.
    assert ess_mean(values).mean() == pytest.approx(size, rel=0.04)
    assert ChainDiagnostics(values).mcse_mean.mean() / sd == pytest.approx(size**-0.5, rel=0.02)


def test_a_constant_has_no_diagnostics():
    found = ChainDiagnostics(np.full((4, 100, 1), 0.1))

    assert np.isnan(list(found.columns().values())).all()


def test_one_chain_that_drifts_has_a_high_r_hat():
    drift = np.linspace(0, 2, 5000)[:, None] * [0, 1]

    steady, drifting = ChainDiagnostics(NOISE[:1, :, :2] + drift).r_hat

    assert steady < 1.01 < 1.1 < drifting


def test_chains_that_stick_in_a_tail_are_doubted_though_their_bulk_mixes():
    values = NOISE[:, :1000, 0].copy()
    for chain in values:  # Each half of each chain visits the top 11% in one stay.
        for half in (chain[:500], chain[500:]):
            half[:] = half[np.argsort(half > 1.2, kind="stable")]
    problem = ba.GaussianMean(noise_sd=1.0).on(NOISE[0, :, 1])
    posterior = SampledPosterior(problem, {"mean": values.ravel()}, 4)

    findings = chain_findings(problem, Solution(posterior, ""))

    assert posterior.diagnostics.ess_tail[0] < min(100, posterior.diagnostics.ess_bulk[0])
    assert any(each.verdict == "reject" and "in its tails" in each.reason for each in findings)
