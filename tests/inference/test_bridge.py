import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from bayesaudit.inference.diagnostics.stationarity import are_stationary
from bayesaudit.inference.evidence.bridge import bridge_evidence
from tests.inference.targets import Formula, normal_chains

# Each coordinate is the log of a standard exponential, so the integral is exp(3).
SKEWED = Formula(lambda x: 3 + (x - np.exp(x)).sum(axis=1))
ROUND = Formula(lambda x: -0.5 * (x**2).sum(axis=1))


def skewed_draws(rng, shape, correlation=0.0):
    return np.log(-special.log_ndtr(normal_chains(rng, shape, correlation)))


@pytest.mark.parametrize("correlation", [0.0, 0.9])
def test_two_standard_errors_cover_the_truth_and_are_not_padded(correlation):
    rng = np.random.default_rng(0)
    runs = [
        bridge_evidence(SKEWED, skewed_draws(rng, (4, 500, 4), correlation), rng)
        for _ in range(100)
    ]
    scores = np.array([(run.value - 3) / run.se for run in runs])

    assert (np.abs(scores) < 2).sum() >= 88
    assert 0.75 < scores.std() < 1.25
    assert not any(run.failure for run in runs)


@given(st.floats(-9, 9), st.floats(-1e5, 1e5))
def test_units_and_constants_move_the_evidence_exactly(log_scale, constant):
    scale, draws = 10**log_scale, skewed_draws(np.random.default_rng(0), (2, 200, 2))
    moved = Formula(lambda x: constant + SKEWED.log_density(x / scale))

    plain = bridge_evidence(SKEWED, draws, np.random.default_rng(1))
    scaled = bridge_evidence(moved, draws * scale, np.random.default_rng(1))

    assert scaled.value - constant - 2 * np.log(scale) == pytest.approx(plain.value, abs=1e-6)


def test_hundreds_of_parameters_are_not_lost_to_noise_in_their_correlations():
    rng = np.random.default_rng(0)

    evidence = bridge_evidence(ROUND, normal_chains(rng, (4, 500, 300)), rng)

    assert evidence.se < 0.02
    assert evidence.value == pytest.approx(150 * np.log(2 * np.pi), abs=4 * evidence.se)


def test_a_hundred_draws_of_sixty_parameters_fail():
    rng = np.random.default_rng(0)

    assert "too few" in bridge_evidence(ROUND, normal_chains(rng, (1, 100, 60)), rng).failure


def test_draws_that_no_gaussian_overlaps_fail():
    rng = np.random.default_rng(0)
    spikes = Formula(lambda x: -0.5 * (((np.abs(x) - 30) ** 2).sum(axis=1)))
    draws = normal_chains(rng, (4, 250, 5)) + rng.choice([-30, 30], (4, 250, 5))

    assert bridge_evidence(spikes, draws, rng).failure


def test_true_draws_are_stationary_and_shifted_narrow_or_factorised_ones_are_not():
    rng = np.random.default_rng(0)
    draws = normal_chains(rng, (4, 500, 2), 0.8)
    leaning = Formula(lambda x: ROUND.log_density(x) + 0.8 * x.prod(axis=1))

    assert all(are_stationary(SKEWED, skewed_draws(rng, (4, 500, 4), 0.8), rng) for _ in range(20))
    assert are_stationary(ROUND, draws, rng)
    assert not are_stationary(ROUND, draws + 1, rng)
    assert not are_stationary(ROUND, draws / 2, rng)
    assert not are_stationary(leaning, draws, rng)
