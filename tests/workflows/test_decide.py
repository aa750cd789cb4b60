import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesaudit as ba

LOSS = pd.DataFrame([[0, 1000], [1, 0]], index=["ill", "well"], columns=["ill", "well"])


def illness(*chances):
    return pd.DataFrame({"well": 1 - np.array(chances), "ill": chances})


@pytest.mark.parametrize(("rows", "columns", "classes"), list(itertools.product([1, -1], repeat=3)))
def test_decisions_flip_at_one_in_1001_whatever_the_order(rows, columns, classes):
    chances = np.array([1 - 1e-9, 1 + 1e-9]) / 1001

    result = ba.decide(illness(*chances).iloc[:, ::classes], loss=LOSS.iloc[::rows, ::columns])

    assert result["decision"].tolist() == ["well", "ill"]
    np.testing.assert_allclose(result["expected_loss"], [1000 * chances[0], 1 - chances[1]])


@given(st.integers(0, 10**6))
def test_any_named_matrix_equals_brute_force_and_ties_ignore_its_layout(seed):
    rng = np.random.default_rng(seed)
    probabilities = pd.DataFrame(rng.multinomial(4, [1 / 3] * 3, 20) / 4, columns=list("cab"))
    loss = pd.DataFrame(rng.integers(-2, 3, (3, 4)), list("abc"), ["b", "wait", "test", "a"])
    shuffled = loss.iloc[rng.permutation(3), rng.permutation(4)]

    result = ba.decide(probabilities, loss=loss)

    for at, row in probabilities.iterrows():
        risks = {action: sum(row[k] * loss.loc[k, action] for k in "abc") for action in loss}
        assert risks[result["decision"][at]] == min(risks.values()) == result["expected_loss"][at]
    pd.testing.assert_frame_equal(ba.decide(probabilities, loss=shuffled), result)
    pd.testing.assert_frame_equal(ba.decide(probabilities, loss=loss.to_dict("index")), result)


@pytest.mark.parametrize(
    "loss",
    [
        [[0, 1], [1000, 0]],
        pd.DataFrame([[0, 1], [1000, 0]]),
        lambda truth, chosen: LOSS.loc[truth, chosen],
    ],
)
def test_a_plain_matrix_is_in_the_order_of_the_classes(loss):
    assert ba.decide(illness(0.0005, 0.002), loss=loss)["decision"].tolist() == ["well", "ill"]


def test_plain_extra_actions_are_numbered():
    result = ba.decide([[0.9, 0.1], [0.5, 0.5]], loss=[[0, 1, 0.2], [1, 0, 0.2]])

    assert result["decision"].tolist() == [0, 2]


@pytest.mark.parametrize("classes", [(1, 0), (True, False)])
def test_labels_read_as_text_match_numbers_and_booleans(classes):
    loss = LOSS.set_axis(list(map(str, classes))).set_axis(list(map(str, classes)), axis=1)
    probabilities = illness(0.002, 0.0005, 0.001).set_axis(classes[::-1], axis=1)

    decisions = ba.decide(probabilities, loss=loss, reject_cost=0.9985)["decision"]

    assert list(map(repr, decisions[:2])) == list(map(repr, classes))
    assert decisions.isna().tolist() == [False, False, True]


def test_rejection_includes_the_threshold_and_keeps_the_index():
    probabilities = illness(0.1, 0.2, 0.5, np.nan, 0.81).set_axis(list("vwxyy"))

    by_threshold = ba.decide(probabilities, reject_below=0.8)
    by_cost = ba.decide(probabilities, reject_cost=0.2)

    for result in (by_threshold, by_cost):
        assert result["decision"].fillna("-").tolist() == ["well", "-", "-", "-", "ill"]
        assert list(result.index) == list("vwxyy")
    np.testing.assert_allclose(by_threshold["expected_loss"], [0.1, 0.2, 0.5, np.nan, 0.19])
    np.testing.assert_allclose(by_cost["expected_loss"], [0.1, 0.2, 0.2, np.nan, 0.19])


def test_a_network_query_is_one_case():
    answer = ba.DiscreteNetwork({"state": {"well": 0.99, "ill": 0.01}}).query("state")

    assert ba.decide(answer, loss=LOSS).iloc[0].tolist() == ["ill", pytest.approx(0.99)]


@pytest.mark.parametrize(
    ("probabilities", "options", "message"),
    [
        ([[0.5, 0.6]], {}, "row 0 .* sum to 1"),
        ([[1.2, -0.2]], {}, "negative"),
        ([[0.5, np.nan]], {}, "row 0"),
        ([0.1, 0.7, 0.9], {}, "column_stack"),
        ([["a", "b"]], {}, "must be numbers"),
        (illness(0.1), {"loss": LOSS.rename({"ill": "sick"})}, "rows 'sick', 'well'"),
        (illness(0.1), {"loss": LOSS.reset_index(drop=True)}, "ambiguous"),
        (illness(0.1), {"loss": pd.DataFrame(LOSS.to_numpy(), LOSS.index)}, "ambiguous"),
        (illness(0.1), {"loss": np.ones((3, 3))}, "one row for each class"),
        (illness(0.1), {"loss": [[0, np.inf], [1, 0]]}, "finite"),
        (illness(0.1), {"loss": "squared"}, "matrix"),
        (illness(0.1), {"loss": LOSS.set_axis(["a", "a"], axis=1)}, "repeats"),
        (illness(0.1), {"reject_below": 80}, "reject_below"),
        (illness(0.1), {"reject_cost": np.nan}, "reject_cost"),
    ],
)
def test_bad_input_is_refused(probabilities, options, message):
    with pytest.raises(ba.InputError, match=message):
        ba.decide(probabilities, **options)


def test_a_classifier_decides_on_its_probabilities():
    x = np.random.default_rng(0).normal(size=60) + np.arange(60) % 2 * 3
    fit = ba.fit(ba.GaussianClassifier("y ~ x"), pd.DataFrame({"x": x, "y": ["well", "ill"] * 30}))
    new = pd.DataFrame({"x": np.linspace(-2, 2, 50)})

    decisions = fit.decide(new, loss=LOSS)["decision"]

    assert (decisions == "ill").equals(fit.predict_proba(new)["ill"] > 1 / 1001)
    assert decisions.nunique() == 2
    with pytest.raises(ba.InputError, match="predicts classes"):
        fit.decide(new, loss="squared")


NEW = pd.DataFrame({"x": [0.5, np.nan, 9.0]}, index=list("abc"))


def line(**settings):
    x = np.arange(8.0)
    data = pd.DataFrame({"x": x, "y": 2 * x + np.random.default_rng(0).normal(size=8)})
    return ba.fit(ba.LinearRegression("y ~ x", prior=ba.priors.Flat(), **settings), data)


@pytest.mark.parametrize(
    ("options", "level", "loss"),
    [
        ({}, 0.5, lambda y, a: (y - a) ** 2),
        ({"loss": "absolute"}, 0.5, lambda y, a: abs(y - a)),
        (
            {"loss": "quantile", "quantile": 0.9},
            0.9,
            lambda y, a: max(0.9 * (y - a), 0.1 * (a - y)),
        ),
    ],
)
def test_named_losses_pick_quantiles_of_the_student_t(options, level, loss):
    fit = line()
    predicted = fit.predict(NEW).loc["c"]
    truth = stats.t(6, predicted["mean"], predicted["sd"] * np.sqrt(4 / 6))
    best = truth.ppf(level)
    risk = sum(truth.expect(lambda y: loss(y, best), **end) for end in ({"lb": best}, {"ub": best}))

    named, searched = fit.decide(NEW, **options), fit.decide(NEW, loss=loss)

    assert named.loc["c", "decision"] == pytest.approx(best, rel=1e-9)
    assert searched.loc["c", "decision"] == pytest.approx(best, abs=0.005 * predicted["sd"])
    for result in (named, searched):
        assert result.loc["c", "expected_loss"] == pytest.approx(risk, rel=1e-5)
        assert result.loc["b"].isna().all()


def test_a_smooth_loss_and_a_decision_far_from_the_outcomes():
    fit = line(noise_sd=0.5)
    predicted = fit.predict(NEW).dropna()

    linex = fit.decide(NEW, loss=lambda y, a: np.exp(y - a) - (y - a) - 1).dropna()
    far = fit.decide(NEW, loss=lambda y, a: (a - 1000 * y) ** 2).dropna()

    np.testing.assert_allclose(
        linex["decision"], predicted["mean"] + predicted["sd"] ** 2 / 2, atol=1e-5
    )
    np.testing.assert_allclose(far["decision"], 1000 * predicted["mean"], rtol=1e-6)


def test_a_number_is_rejected_where_it_would_cost_more():
    fit = line()
    variances = fit.predict(NEW)["sd"] ** 2

    result = fit.decide(NEW, reject_cost=variances.mean())

    assert result["decision"].notna().tolist() == [True, False, False]
    np.testing.assert_allclose(result["expected_loss"], [variances["a"], np.nan, variances.mean()])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "square"}, "Did you mean 'squared'"),
        ({"loss": "quantile"}, "quantile must lie"),
        ({"loss": "absolute", "quantile": 0.3}, "goes with"),
        ({"loss": LOSS}, "for classes"),
        ({"reject_below": 0.5}, "use reject_cost"),
        ({"los": "squared"}, "Did you mean 'loss'"),
        ({"loss": lambda y, a: y - a}, "no finite minimum"),
    ],
)
def test_bad_options_for_a_number_are_refused(options, message):
    with pytest.raises(ba.InputError, match=message):
        line().decide(NEW, **options)


def test_a_loss_function_of_one_argument_is_refused():
    values = np.arange(5.0)
    with pytest.raises(ba.InputError, match="two arguments"):
        ba.fit(ba.GaussianMean(), values).decide(values, loss=lambda error: error**2)
    with pytest.raises(ba.InputError, match="two arguments"):
        ba.decide([0.2, 0.8], loss=lambda truth: 1)
