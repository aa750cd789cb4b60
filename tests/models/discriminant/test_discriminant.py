import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesaudit as ba

pytestmark = pytest.mark.filterwarnings("ignore:.*point estimate")


def sample(classes=3, seed=0):
    rng = np.random.default_rng(seed)
    y = np.concatenate([np.arange(classes), rng.binomial(classes - 1, 0.4, 80)])
    return rng.normal(size=(len(y), 3)) @ (np.eye(3) + 0.4) + rng.normal(size=(classes, 3))[y], y


def fitted(x, y):
    return ba.fit(ba.LinearDiscriminant(), (x, y))


@given(st.integers(0, 10**6), st.integers(2, 4))
def test_it_equals_scikit_learn(seed, classes):
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    x, y = sample(classes, seed)
    peer = LinearDiscriminantAnalysis().fit(x, y)

    fit = fitted(x, y)

    np.testing.assert_array_equal(fit.predict(x), peer.predict(x))
    weights = np.column_stack([peer.intercept_, peer.coef_])
    expected = weights if classes == 2 else weights[1:] - weights[0]
    np.testing.assert_allclose(fit.summary()["mean"], expected.ravel(), atol=1e-9)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x * [1e-9, 1, 1e9],
        lambda x: x + [1e9, 0, 0],
        lambda x: np.column_stack([x, 2 * x[:, 0], np.full(len(x), 0.1)]),
    ],
)
def test_units_origins_and_redundant_columns_change_no_label(change):
    x, y = sample()

    np.testing.assert_array_equal(fitted(change(x), y).predict(change(x)), fitted(x, y).predict(x))


def test_a_column_that_is_constant_within_each_class_decides():
    x, y = sample()
    x[:, 0] = y

    np.testing.assert_array_equal(fitted(x, y).predict(x), y)


def test_an_update_may_bring_a_class():
    x, y = sample()

    updated = fitted(x[y > 0], y[y > 0]).update((x[y == 0], y[y == 0]))

    np.testing.assert_allclose(updated.summary()["mean"], fitted(x, y).summary()["mean"])


def test_cross_validation_copes_with_a_class_of_one_row():
    x, y = sample()
    y[0] = -1

    losses = ba.cross_validate(ba.LinearDiscriminant(), (x, y), loss="zero_one", seed=1).pointwise

    assert np.asarray(losses)[0] == 1
    assert losses.mean() < 0.4


@pytest.mark.parametrize("member", ["predict_proba", "log_density", "decide", "log_evidence"])
def test_it_has_no_probabilities(member):
    x, y = sample()

    with pytest.raises(ba.InputError, match="labels only.*LogisticRegression"):
        getattr(fitted(x, y), member)(*[(x, y)] * (member != "log_evidence"))
