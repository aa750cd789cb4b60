"""The default priors of several outputs: units, coding, Bayes factors, and clear data."""

import numpy as np
import pandas as pd
import pytest

import bayesaudit as ba

pytestmark = pytest.mark.filterwarnings("ignore::bayesaudit.errors.InferenceWarning")
NOISES = ["full", "diagonal", "isotropic"]


def table(rows=120, seed=0):
    rng = np.random.default_rng(seed)
    x, z, u, v, w = rng.normal(size=(5, rows))
    g = rng.choice(list("abc"), rows, p=[0.5, 0.3, 0.2])
    columns = {"p": 5 + x + (g == "b") + u, "q": x * (g == "c") + v, "x": x, "z": z, "g": g}
    return pd.DataFrame(columns).assign(w=np.exp(w / 2), many=np.arange(rows) % 30)


def assert_alike(first, second, data):
    assert second.evidence.value == pytest.approx(first.evidence.value, abs=1e-6)
    np.testing.assert_allclose(second.predict(data)["mean"], first.predict(data)["mean"], atol=1e-7)


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("terms", ["0 + g * x", "C(g, Sum) * x", "C(g, Treatment('c')) * x"])
def test_coding_changes_no_prediction_or_evidence(noise, terms):
    data = table()
    fits = (
        ba.fit(ba.LinearRegression(f"p + q ~ {t}", noise=noise), data) for t in ("g * x", terms)
    )

    assert_alike(*fits, data)


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("is_mean", [False, True])
def test_the_units_of_the_weights_change_nothing(noise, is_mean):
    data = table()
    model = ba.LinearRegression(f"p + q ~ {'1' if is_mean else 'x + g'}", noise=noise, weights="w")

    assert_alike(ba.fit(model, data), ba.fit(model, data.assign(w=data["w"] * 1e6)), data)


@pytest.mark.parametrize("noise", NOISES)
def test_clear_data_overrule_the_default(noise):
    data = table(200)
    data = data.assign(b=data["x"] + 0.02 * data["z"], p=data["z"] + np.log(data["w"]))
    model = ba.LinearRegression("p + q ~ x + b", noise=noise)

    found, free = (
        ba.fit(model, data, method=each).summary().loc["p:b"] for each in ("exact", "ml")
    )

    assert found["lower"] < 50 < found["upper"]
    assert abs(found["mean"] - free["mean"]) < found["sd"]


def test_a_difference_of_outputs_that_is_fitted_closely_keeps_its_small_noise():
    data = table()
    data["q"] = data["p"] + 0.3 * data["z"] + 1e-3 * np.log(data["w"])

    draws = ba.fit(ba.LinearRegression("p + q ~ x + z"), data).sample(seed=1)

    assert (draws["q:z"] - draws["p:z"]).std() < 2 * 5e-4 / np.sqrt(len(data))


@pytest.mark.parametrize("noise", ["full", "isotropic"])
@pytest.mark.parametrize(
    ("larger", "smaller"), [("x * g", "x + g"), ("x + z", "x"), ("x + g", "x")]
)
def test_bayes_factors_are_near_those_of_the_outputs_alone(noise, larger, smaller):
    def log_factor(noise):
        models = (ba.LinearRegression(f"p + q ~ {each}", noise=noise) for each in (larger, smaller))
        first, second = (ba.fit(model, table()).evidence for model in models)
        assert first.convention == second.convention
        return first.value - second.value

    assert log_factor(noise) == pytest.approx(log_factor("diagonal"), abs=2.5)


@pytest.mark.parametrize(("terms", "noise"), [("x", "diagonal"), ("x + C(many)", "full")])
def test_an_evidence_that_is_not_on_a_level_is_refused(terms, noise):
    models = {
        "full": ba.LinearRegression("p + q ~ x"),
        "other": ba.LinearRegression(f"p + q ~ {terms}", noise=noise),
    }

    with pytest.raises(ba.InputError, match="can't be ranked by evidence.*full noise"):
        ba.compare(models, table(), by="evidence")
    assert ba.compare(models, table()).table["elpd"].notna().all()


@pytest.mark.slow
def test_a_declared_full_covariance_has_the_evidence_of_the_fit():
    model, data = ba.LinearRegression("p + q ~ x"), table(40)

    declared = ba.fit(model.to_pymc(data), seed=1).log_evidence()

    assert declared.value == pytest.approx(ba.fit(model, data).log_evidence().value, abs=0.05)
