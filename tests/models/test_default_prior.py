"""The default prior: against the joint density of y written out in full, and its properties."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesaudit as ba

ROWS = 40
rng = np.random.default_rng(5)
a, b, g = rng.normal(5, 2, ROWS), rng.gamma(2, 3, ROWS), rng.choice(list("uvw"), ROWS)
u, v, w = (g == level for level in "uvw")
FRAME = pd.DataFrame({"a": a, "b": b, "g": g, "y": a * b / 5 + 2 * v + rng.normal(size=ROWS)})
FRAME["z"] = a + rng.normal(size=ROWS)
FRAME["h"] = np.where(w, "p", rng.choice(list("pqr"), ROWS))  # two cells are empty
FRAME["k"] = rng.choice(["no", "yes"], ROWS, p=[0.7, 0.3])
FRAME["weight"] = rng.gamma(2, 1, ROWS)
CELLS = pd.MultiIndex.from_product([list("uvw"), list("pqr"), ["no", "yes"]], names=list("ghk"))
NEW = CELLS.to_frame(index=False).assign(a=np.linspace(2, 8, 18), b=4.0, weight=1.0)
CONTRASTS = np.column_stack([u, v, w]) - 1 / 3
WIDTHS, ODDS = 4.0 ** np.arange(12), 32.0 ** -np.arange(12)


def dense_evidence(effects, parents, has_level, y):
    ones, parts = np.ones((ROWS, has_level)), []

    def size(values):
        return np.sqrt(np.sum(values**2) / (ROWS - has_level))

    for at, effect in enumerate(effects):
        earlier = np.column_stack([ones, *(effects[each] for each in parents.get(at, []))])
        left = effect - earlier @ np.linalg.pinv(earlier) @ effect
        share = np.sqrt(2 / 3) if effect.ndim == 2 else 1.0
        parts.append(left if effect is CONTRASTS else left * share / size(left))

    centred = y - y.mean() * has_level
    root = size(centred) * np.column_stack([2.5 * ones, *parts])
    axes, gains, _ = np.linalg.svd(root)
    gains = np.pad(gains * (gains > 1e-9), (0, ROWS - len(gains)))
    sds = np.exp(np.arange(-5, 5, 0.02))
    widths, odds = (WIDTHS, ODDS) if effects else (np.ones(1), np.ones(1))
    spreads = np.hypot(widths[:, None, None] * gains, sds[:, None])
    joint = stats.norm.logpdf(centred @ axes, 0, spreads).sum(axis=2)
    joint += stats.expon.logpdf(sds, scale=size(centred))
    return special.logsumexp(joint, b=0.02 * np.outer(odds / odds.sum(), sds))


@pytest.mark.parametrize(
    ("terms", "effects", "parents", "has_level"),
    [
        ("1", [], {}, 1),
        ("a * b", [a, b, a * b], {2: [0, 1]}, 1),
        ("a + a:b", [a, a * b], {1: [0]}, 1),
        ("a + I(a**2) + I(a**3)", [a, a**2, a**3], {1: [0], 2: [0, 1]}, 1),
        ("a * g", [a, CONTRASTS, a[:, None] * CONTRASTS], {2: [0, 1]}, 1),
        ("0 + a * b", [a, b, a * b], {2: [0, 1]}, 0),
        ("0 + g + a", [CONTRASTS, a], {}, 1),
    ],
)
def test_the_evidence_is_the_joint_density(terms, effects, parents, has_level):
    y, z = (dense_evidence(effects, parents, has_level, FRAME[name].values) for name in "yz")
    for outputs, expected in {"y": y, "y + z": y + z}.items():
        fit = ba.fit(ba.LinearRegression(f"{outputs} ~ {terms}", noise="diagonal"), FRAME)
        assert fit.log_evidence().value == pytest.approx(expected, abs=1e-9)


def answers(terms, change=lambda frame: frame, **options):
    fit = ba.fit(ba.LinearRegression(f"y ~ {terms}", **options), change(FRAME))
    return np.append(fit.predict(change(NEW)), [fit.log_evidence().value, fit.loo().elpd])


def recoded(frame):
    names = {"g": {"u": "c", "v": "a", "w": "b"}, "h": {"p": "z"}, "k": {"no": "zero"}}
    return frame.replace(names).assign(a=2000 - 3 * frame["a"], b=frame["b"] / 1e6)


@pytest.mark.filterwarnings("ignore::bayesaudit.InferenceWarning")  # of the empty cells
@pytest.mark.parametrize(
    "codings",
    [
        ["g", "0 + g", "C(g, Sum)", "C(g, Treatment('w'))"],
        ["a + g + k", "0 + a + k + g"],
        ["g * h", "0 + g:h", "g:h", "h / g", "C(g, Sum) * h", "0 + C(h, Sum) * C(g, Sum)"],
        ["g * h * k", "0 + k:h:g", "g / h / k", "C(g, Sum) * h * C(k, Sum)"],
        ["g * a", "g / a", "0 + g + a:g", "a * C(g, Sum)"],
        ["g * h * a", "0 + g:h + g:h:a", "a * C(h, Sum) * g"],
        ["h * g * poly(a, 2, raw=True)", "g * h * (a + I(a**2))"],
        ["g:a + g:k", "g * k + g * a"],
        ["k * poly(a, 2, raw=True)", "k * (a + I(a**2))", "0 + k + k:poly(a, 2, raw=True)"],
        ["bs(a, df=4)", "0 + bs(a, df=5, include_intercept=True)"],
    ],
    ids=lambda codings: codings[0],
)
def test_no_coding_unit_or_origin_changes_an_answer(codings):
    expected = answers(codings[0])
    np.testing.assert_allclose(answers(codings[0], recoded), expected, rtol=1e-6, atol=1e-6)
    for terms in codings[1:]:
        np.testing.assert_allclose(answers(terms), expected, rtol=1e-8, atol=1e-8, err_msg=terms)


@pytest.mark.parametrize("prior", [None, ba.priors.Hierarchical(2, 1)])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_units_of_weights_change_no_answer(prior, unit):
    def rescaled(frame):
        return frame.assign(weight=frame["weight"] * unit)

    options = {"weights": "weight", "prior": prior}
    np.testing.assert_allclose(answers("a + g", rescaled, **options), answers("a + g", **options))
    np.testing.assert_allclose(
        answers("a + g", rescaled, noise_sd=9 * unit**0.5, **options),
        answers("a + g", noise_sd=9, **options),
    )


def test_rows_that_agree_by_chance_do_not_outweigh_a_known_noise():
    fit = ba.fit(ba.GaussianMean(noise_sd=10), np.array([1.0, 1.1]))
    assert fit.summary()["sd"].iloc[0] == pytest.approx(10 / np.sqrt(2), rel=0.05)
