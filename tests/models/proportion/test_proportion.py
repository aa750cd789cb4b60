import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesaudit as ba
from bayesaudit.inference.methods import methods_for

HEADS = pd.DataFrame({"heads": [True, True, True]})


def test_three_heads_in_three_tosses():
    fit = ba.fit(ba.Proportion("heads"), HEADS)

    expected = [0.8, stats.beta.std(4, 1), 0.025**0.25, 0.975**0.25]
    np.testing.assert_allclose(fit.summary().loc["p"], expected)
    assert fit.log_evidence().value == pytest.approx(np.log(1 / 4))
    assert fit.loo().elpd == pytest.approx(3 * np.log(3 / 4))
    np.testing.assert_allclose(fit.predict(HEADS).iloc[0], [0.8, 0.4, 0, 1])
    np.testing.assert_allclose(fit.predict_proba(HEADS).iloc[0], [0.2, 0.8])
    assert fit.decide(HEADS, loss=[[0, 5], [1, 0]]).iloc[0].tolist() == pytest.approx([0, 0.8])
    assert fit.decide(HEADS, loss="absolute").iloc[0].tolist() == pytest.approx([1, 0.2])
    assert fit.decide(HEADS, quantile=0.1).iloc[0].tolist() == pytest.approx([0, 0.08])


@pytest.mark.parametrize("method", ["ml", "map"])
def test_a_point_estimate_calls_them_a_certainty_and_says_so(method):
    with pytest.warns(ba.InferenceWarning, match="certainty"):
        fit = ba.fit(ba.Proportion("heads"), HEADS, method=method)

    assert fit.summary().loc["p", "mean"] == 1


def test_the_mode_under_a_prior():
    with pytest.warns(ba.InferenceWarning, match="point estimate"):
        fit = ba.fit(ba.Proportion(prior=ba.priors.Beta(2, 2)), np.ones(3), method="map")

    assert fit.summary().loc["p", "mean"] == pytest.approx(0.8)


@given(st.lists(st.booleans(), min_size=2, max_size=30), st.floats(0.1, 9), st.floats(0.1, 9))
def test_the_evidence_is_the_chain_rule_and_loo_is_refitting(tosses, a, b):
    tosses, model = np.array(tosses), ba.Proportion(prior=ba.priors.Beta(a, b))
    whole, fit = ba.fit(model, tosses), ba.fit(model, tosses[:1])
    total = np.log((a if tosses[0] else b) / (a + b))

    for toss in tosses[1:, None]:
        last = fit.log_density(toss).iloc[0]
        total, fit = total + last, fit.update(toss)

    assert whole.log_evidence().value == pytest.approx(total)
    assert whole.leave_one_out.log_density[-1] == pytest.approx(last)
    pd.testing.assert_frame_equal(fit.summary(), whole.summary())


def test_the_kernel_is_the_declaration():
    problem = ba.Proportion(prior=ba.priors.Beta(2, 0.5)).on(np.array([1, 0, 1, 1]))
    target, points = methods_for(problem).target(), np.array([[-2.0], [0.3]])
    draws = target.constrain(points)
    declared = problem.to_pymc().compile_logp(mode="FAST_COMPILE", jacobian=False)

    expected = [declared({"p_logodds__": np.log(p / (1 - p))}) for p in draws["p"]]

    np.testing.assert_allclose(
        target.log_density(points) - target.log_jacobian(points)[0], expected
    )
    np.testing.assert_allclose(
        problem.log_prior(draws) + problem.total_log_likelihood(draws), expected
    )
    for function in (target.evaluate, target.log_jacobian):
        slope = (function(points + 1e-5)[0] - function(points - 1e-5)[0]) / 2e-5
        np.testing.assert_allclose(function(points)[1][:, 0], slope, atol=1e-8)


@pytest.mark.filterwarnings("ignore::bayesaudit.errors.InferenceWarning")
def test_an_audit_trusts_nuts_and_not_the_mode():
    table = ba.audit(ba.Proportion("heads"), HEADS, seed=1).table

    assert table.loc[["nuts", "map"], "verdict"].tolist() == ["trust", "reject"]
    assert abs(table.loc["nuts", "evidence_error"]) < 0.02


def test_a_word_is_counted_also_when_an_update_brings_a_new_one():
    model = ba.Proportion("the toss", success="it's heads")
    fit = ba.fit(model, pd.DataFrame({"the toss": ["it's heads"] * 3}))

    with pytest.warns(ba.InferenceWarning, match="1 of 3 rows"):
        fit = fit.update(pd.DataFrame({"the toss": ["tails", None, "edge"]}))

    assert (fit.n_rows, fit.n_dropped) == (5, 1)
    assert fit.summary().loc["p", "mean"] == pytest.approx(4 / 7)
    with pytest.warns(ba.InferenceWarning, match="spelling"):
        ba.fit(model, pd.DataFrame({"the toss": ["heads"]}))


def test_a_uniform_prior_matters_for_three_tosses_and_not_for_many():
    few, many = (ba.fit(ba.Proportion(), y, seed=0) for y in (np.ones(3), np.arange(300) % 2))

    assert ba.sensitivity(few).table.loc["p", "diagnosis"] != "fine"
    assert ba.sensitivity(many).table.loc["p", "diagnosis"] == "fine"


def test_partitions_equal_one_pass():
    dask = pytest.importorskip("dask.dataframe")
    data = dask.from_pandas(pd.DataFrame({"y": np.arange(98) < 29}), npartitions=5)

    assert ba.fit(ba.Proportion("y"), data).summary().loc["p", "mean"] == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ba.fit(ba.Proportion("y"), {"y": [0, 1, 2]}), "'y' .* row 2 has 2"),
        (lambda: ba.fit(ba.Proportion("y"), {"y": ["win", "lose"]}), r"'win'\. For .* success="),
        (lambda: ba.fit(ba.Proportion(), np.ones((3, 2))), "one column"),
        (lambda: ba.fit(ba.Proportion(), np.ones(3)).log_density(np.array([0.5])), "has 0.5"),
        (lambda: ba.Proportion(success="win"), "named column"),
        (lambda: ba.Proportion(prior=ba.priors.Flat()), "Beta"),
        (lambda: ba.priors.Beta(0, 1), "above zero"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ba.InputError, match=message):
        call()
