"""The classifiers' default priors do not depend on how categories are coded."""

import numpy as np
import pandas as pd
import pytest

import bayesaudit as ba

pytestmark = pytest.mark.filterwarnings("ignore::bayesaudit.errors.InferenceWarning")
FAMILIES = {
    "logistic": (ba.LogisticRegression, {}, "laplace"),
    "full": (ba.GaussianClassifier, {}, "exact"),
    "shared": (ba.GaussianClassifier, {"covariance": "shared"}, "exact"),
    "diagonal": (ba.GaussianClassifier, {"covariance": "diagonal"}, "exact"),
    "discriminant": (ba.LinearDiscriminant, {}, "ml"),
}


def table(rows=240):
    rng = np.random.default_rng(0)
    g, h = rng.choice(4, rows, p=[0.4, 0.3, 0.2, 0.1]), rng.integers(2, size=rows)
    x = rng.normal(size=rows)
    scores = np.column_stack([0 * x, x + (g == 1), 0.5 * h - (g == 2) * x])
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    return pd.DataFrame(
        {"y": y, "x": x, "g": np.array(list("abcd"))[g], "h": np.where(h, "u", "v")}
    )


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("terms", ["{g} + x + h", "{g} * x", "h * x + {g}", "{g} * h + x"])
def test_coding_changes_no_prediction_or_evidence(family, terms):
    (make, settings, method), data = FAMILIES[family], table()
    renamed = data.assign(
        g=data["g"].replace({"a": "z"}), h=data["h"].replace({"u": "w"}), x=data["x"] * 50 + 2000
    )
    codings = ["g", "C(g, Treatment('c'))", "C(g, Sum)"]
    cases = [(f"y ~ {terms.format(g=g)}", data) for g in codings]
    cases += [(f"y ~ 0 + {terms.format(g='g')}", data), (cases[0][0], renamed)]

    first, *others = (ba.fit(make(text, **settings), rows, method=method) for text, rows in cases)

    for fit, (text, rows) in zip(others, cases[1:], strict=True):
        if family == "discriminant":
            assert fit.predict(rows).equals(first.predict(data))
            continue
        # An indicator times x moves with x's origin, so naive Bayes of such products does too.
        if rows is renamed and family != "logistic":
            rows = renamed.assign(x=data["x"])
            fit = ba.fit(make(text, **settings), rows)
        assert fit.evidence.value == pytest.approx(first.evidence.value, abs=1e-6)
        one, other = fit, first
        if family == "logistic":  # Its draws differ by a rotation, so compare the modes.
            one, other = (
                ba.fit(each.model, own, method="map") for each, own in [(fit, rows), (first, data)]
            )
        np.testing.assert_allclose(one.predict_proba(rows), other.predict_proba(data), atol=1e-7)


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
@pytest.mark.parametrize("unseen", ["a", "ab"])
def test_an_update_that_brings_new_levels_equals_one_fit(covariance, unseen):
    data, model = table(), ba.GaussianClassifier("y ~ g * x + h", covariance=covariance)
    is_later = data["g"].isin(list(unseen))

    updated, whole = ba.fit(model, data[~is_later]).update(data[is_later]), ba.fit(model, data)

    assert whole.verdict == "trust"
    assert updated.evidence.value == pytest.approx(whole.evidence.value, abs=1e-7)
    np.testing.assert_allclose(updated.predict_proba(data), whole.predict_proba(data), atol=1e-9)
