import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesaudit.data.collinearity import Dependence
from bayesaudit.data.sufficient_statistics import SufficientStatistics


@given(
    cuts=st.lists(st.integers(0, 40), max_size=4),
    offset=st.sampled_from([0, 1e9]),
    is_weighted=st.booleans(),
)
def test_merged_blocks_give_the_mean_and_scatter_of_all_rows(cuts, offset, is_weighted):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(40, 3)) + offset
    weights = rng.uniform(0.5, 2, 40) if is_weighted else np.ones(40)
    blocks = zip(np.split(values, sorted(cuts)), np.split(weights, sorted(cuts)), strict=True)
    first, *others = (SufficientStatistics.of(block, weights=own) for block, own in blocks)

    merged = first.merged(*others)

    assert merged.count == 40
    assert merged.mean == pytest.approx(np.average(values, axis=0, weights=weights), rel=1e-14)
    scatter = np.cov((values - offset).T, aweights=weights, ddof=0) * weights.sum()
    assert merged.centred.T @ merged.centred == pytest.approx(scatter, abs=1e-11)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("noise", [1, 1e-3, 1e-9])
def test_many_rows_keep_the_residuals_digits_however_good_the_fit(order, noise):
    rng = np.random.default_rng(0)
    predictors = np.asarray(rng.normal(size=(60_000, 10)), order=order)
    errors = noise * rng.normal(size=60_000)
    response = predictors.sum(axis=1) + errors
    matrix = np.column_stack([np.ones(60_000), predictors])

    summary = SufficientStatistics.of(predictors, response[:, None])

    expected = np.linalg.lstsq(matrix, errors)[1][0]
    assert summary.factor[-1, -1] ** 2 == pytest.approx(expected, rel=1e-15 / noise + 1e-11, abs=0)


def test_the_origin_is_nobodys_value():
    values = np.random.default_rng(0).normal(size=(21, 4))

    assert not np.isin(SufficientStatistics.of(values).origin, values).any()


@pytest.mark.parametrize("has_intercept", [True, False])
def test_dependence_names_only_the_columns_that_take_part(has_intercept):
    a, b, c = np.random.default_rng(0).normal(size=(3, 30))
    summary = SufficientStatistics.of(np.column_stack([a * 1e9, c, b * 1e-9, a - b]))

    assert Dependence.of(summary, 4, has_intercept) == Dependence(3 + has_intercept, (0, 2, 3))
    assert Dependence.of(summary, 3, has_intercept) == Dependence(3 + has_intercept, ())


def test_close_fits_of_several_weighted_responses_keep_their_digits():
    rng = np.random.default_rng(0)
    predictors, weights = rng.normal(size=(9000, 4)), rng.uniform(0.5, 2, 9000)
    responses = predictors @ rng.normal(size=(4, 2)) + [1e-6, 1] * rng.normal(size=(9000, 2))

    summary = SufficientStatistics.of(predictors, responses, weights=weights)

    rows = np.column_stack([np.ones(9000), np.hstack([predictors, responses]) - summary.origin])
    wanted = np.abs(np.linalg.qr(rows * np.sqrt(weights)[:, None], mode="r"))
    np.testing.assert_allclose(np.abs(summary.factor), wanted, rtol=1e-8)
