"""Formulas against formulaic, and the ones that must be refused."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesaudit.data.dataset import prepare
from bayesaudit.errors import InputError
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Request

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "y": RNG.uniform(0.1, 0.9, 60),
        "x": RNG.normal(size=60),
        "z": RNG.uniform(1, 2, 60),
        "a": RNG.choice(["p", "q", "r"], 60),
        "b": pd.Categorical(RNG.choice(["low", "high"], 60), ["low", "high"]),
        "k": RNG.integers(8, 11, 60),
        "flag": RNG.random(60) < 0.5,
    }
)


def on(formula, data=DATA):
    return prepare(data, Request("regression", formula))


def assert_as_formulaic(formula):
    ours, theirs = on(formula), formulaic.model_matrix(formula, DATA)
    assert ours.design.has_intercept == ("Intercept" in theirs.rhs)
    expected = theirs.rhs.drop(columns="Intercept", errors="ignore")
    assert ours.design.columns == tuple(expected.columns)
    assert ours.design.responses == tuple(theirs.lhs.columns)
    np.testing.assert_allclose(ours.rows().predictors, expected.to_numpy(float), atol=1e-11)
    np.testing.assert_allclose(ours.rows().response, theirs.lhs)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 1",
        "log(y) ~ .",
        "y ~ . - a + x:z",
        "y + z ~ x + flag",
        "y ~ 0 + a * b",
        "y ~ a + x - 1",
        "y ~ a:b:C(k)",
        "y ~ a / x + I(x**2)",
        "y ~ x %in% a",
        "y ~ (x + a + b)^2",
        "y ~ poly(x, 10) + scale(z) * center(k)",
        "y ~ poly(x, 10, raw=True)",
        "y ~ a * poly(x, degree=2)",
        *(f"y ~ bs(x, df=7, degree={degree})" for degree in (1, 2, 3, 4)),
        "y ~ bs(x, knots=[-0.5, 0.3]):b",
        "y ~ bs(x, df=5, include_intercept=True)",
        "y ~ C(a, contr.sum) * b + C(k, contr.treatment(base=9))",
        "y ~ C(a, Treatment('r')) + C(k, levels=[10, 9, 8])",
        "y ~ {x + z} + np.log(z) + np.sqrt(z) + exp(-x / 2)",
        "y ~ I(a == 'p') + C(x > 0) + I((x > 0) & (z < 1.5)) + np.maximum(x, 0)",
    ],
)
def test_a_formula_gives_formulaics_columns(formula):
    assert_as_formulaic(formula)


SIDES = st.recursive(
    st.sampled_from(["x", "z", "a", "b", "C(k)", "log(z)", "poly(x, 2)"]),
    lambda side: st.builds("({} {} {})".format, side, st.sampled_from("+*:/"), side),
    max_leaves=5,
)


@settings(max_examples=60)
@given(SIDES, st.sampled_from(["", "0 + "]), st.sampled_from(["", " - a", " - x:z"]))
def test_any_nesting_of_operators_gives_formulaics_columns(side, start, end):
    assert_as_formulaic(f"y ~ {start}{side}{end}")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x^2", r"I\(x\*\*2\)"),
        ("y ~ z + x**2", r"I\(x\*\*2\)"),
        ("y ~ I(k^2)", r"I\(k\*\*2\)"),
        ("y ~ print(x)", "can't call 'print'"),
        ("y ~ I(x + print('ran'))", "can't call 'print'"),
        ("y ~ __import__('math')", "can't call '__import__'"),
        ("y ~ np.load(x)", "can't call 'np.load'"),
        ("y ~ x.mean()", "can't call 'x.mean'"),
        ("y ~ I(x.real)", "no column 'x.real'"),
        ("y ~ I((x + 1).real)", "not allowed|can't be read"),
        ("y ~ I(x[0])", "not allowed"),
        ("y ~ I([i for i in x])", "can't be read"),
        ("y ~ I(x * 9**9**9)", "not a finite number"),
        ("y ~ bs(x, df=10**9)", "above the limit"),
        ("y ~ gaussian(x, 10**9)", "above the limit"),
        ("y ~ wavelet(x, 10**9)", "above the limit"),
        ("y ~ poly(x, 10**9)", "above the limit"),
        ("y ~ gaussian(x, 5000):gaussian(z, 5000)", "number of columns is 25,000,000"),
        ("y ~ " + "*".join(f"v{k}" for k in range(40)), "number of terms"),
        ("y ~ " + "(" * 5000 + "x" + ")" * 5000, "nesting"),
        ("y ~ " + "exp(" * 5000 + "x" + ")" * 5000, "nest"),
        ("y ~ I(" + "-" * 100 + "x)", "nest"),
        ("y ~ poly(x, 2.5)", "whole number"),
        ("y ~ poly(x, z)", "must be a number"),
        ("y ~ gaussian(x)", "missing a required argument: 'n'"),
        ("y ~ wavelet(x, 2, family='db999')", "family"),
        ("y ~ log(poly(x, 2))", "several columns"),
        ("y ~ C(a, Treatment('s'))", "reference must be one of 'p', 'q', 'r'"),
        ("y ~ log(a)", "'a' must hold numbers"),
        ("y ~ flg", "Did you mean 'flag'"),
        ("y ~ . - flg", "Did you mean 'flag'"),
        ("y ~ x + (1 | a)", "for ba.GLM"),
        ("y ~ x + y", "both sides"),
        ("y / z ~ x", r"inside I\(\)"),
        ("y ~ x z", "backticks"),
        ("y ~ 2 * x", r"inside I\(\)"),
        ("y ~ x +", "ends too soon"),
        ("y ~ log(x", "never closed"),
        ("x + z", "one ~"),
        ("", "one ~"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_formula_is_refused_with_its_cause(formula, message, capsys):
    with pytest.raises(InputError, match=message):
        on(formula)
    assert not capsys.readouterr().out


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*"xa01+-*:/()^.,`'{}~= ", "log(", "C(", "bs(", "I("]), max_size=9))
def test_any_text_is_a_formula_or_an_input_error(pieces):
    try:
        dataset = on("y ~ " + "".join(pieces))
    except InputError:
        return
    assert dataset.rows().predictors.shape == (60, len(dataset.design.columns))


@pytest.mark.parametrize("source", ["print('ran')", "{__import__('math')}", "bs(x, df=10**9)"])
def test_a_stored_design_is_checked_again(source, capsys):
    with pytest.raises(InputError):
        Design("regression", ("`y`",), ((source,),), True).encode(DATA, response=False)
    assert not capsys.readouterr().out


def test_awkward_names_work_alone_and_inside_functions():
    names = ["a (%)", "a ($)", "a b", "a_b", "Größe [m²]", "class", "C", "scale", "Sepal.Length"]
    data = pd.DataFrame(RNG.uniform(1, 2, (20, 9)) * np.arange(1, 10), columns=names).assign(y=1.0)
    terms = [f"{f}(`{name}`)" for f in ("", "scale", "log") for name in names]
    dataset = on("y ~ " + " + ".join(terms), data)
    values = data[names].to_numpy()
    scaled = (values - values.mean(axis=0)) / values.std(axis=0, ddof=1)
    np.testing.assert_allclose(dataset.rows().predictors, np.c_[values, scaled, np.log(values)])
    assert dataset.design.columns[:9] == tuple(names)
    bare = on("y ~ class + log(class) + scale(scale) + I(C) + log(Sepal.Length)", data)
    expected = np.c_[values[:, 5], np.log(values[:, 5]), scaled[:, 7], values[:, 6]]
    np.testing.assert_allclose(bare.rows().predictors[:, :4], expected)


def test_large_integers_do_not_overflow():
    data = pd.DataFrame({"y": [1.0, 2.0], "k": [4_000_000_000, 4_000_000_001]})
    predictors = on("y ~ I(k**2) + k:I(k)", data).rows().predictors
    np.testing.assert_allclose(predictors, [[1.6e19] * 2, [1.6000000008e19] * 2], rtol=1e-15)


def test_exp10_is_ten_to_the_power():
    np.testing.assert_allclose(on("y ~ exp10(z)").rows().predictors[:, 0], 10**DATA.z)


def test_the_branch_not_taken_may_be_undefined():
    predictors = on("y ~ where(x > 0, sqrt(x), 0)").rows().predictors
    np.testing.assert_allclose(predictors[:, 0], np.sqrt(DATA.x.clip(lower=0)))


def test_terms_know_their_columns():
    design = on("y ~ x * a + z + I(x**2)").design
    assert design.columns == ("x", "a[T.q]", "a[T.r]", "z", "I(x ** 2)", "x:a[T.q]", "x:a[T.r]")
    assert design.terms["x:a"] == (5, 6)


def test_ten_thousand_columns_are_within_the_limits():
    data = pd.DataFrame(RNG.normal(size=(3, 10_001))).add_prefix("v")
    for right in (".", " + ".join(data.columns[1:])):
        np.testing.assert_array_equal(on(f"v0 ~ {right}", data).rows().predictors, data.iloc[:, 1:])


@pytest.mark.parametrize(
    "response",
    ["log(y)", "log10(y + 1)", "sqrt(y)", "I(1 / y)", "I(y**3)", "scale(log(y))", "logit(y)"]
    + ["I(y / z)", "I(2**y)", "I(5 - y)", "arcsin(sqrt(y))", "exp2(-y)", "I((y**0.3 - 1) / 0.3)"],
)
def test_a_transformed_response_has_its_jacobian_and_inverse(response):
    dataset = on(f"{response} ~ z")
    design, rows = dataset.design, dataset.rows()
    above, below = (
        design.encode(DATA.assign(y=DATA.y + step), response=True).rows.response[:, 0]
        for step in (1e-6, -1e-6)
    )
    assert design.response_columns == ("y",)
    np.testing.assert_allclose(rows.log_jacobian, np.log(abs(above - below) / 2e-6), atol=1e-7)
    restored = design.with_response(DATA.assign(y=0.5), rows.response)
    pd.testing.assert_frame_equal(restored, DATA)


@pytest.mark.parametrize("response", ["I(x ** 2)", "abs(x)", "I(x > 0)", "I(x - y)"])
def test_a_response_that_is_not_one_to_one_stands_for_itself(response):
    dataset = on(f"{response} ~ z")
    assert dataset.design.response_columns == (response,)
    assert dataset.rows().log_jacobian is None
    with pytest.raises(InputError, match="turned back"):
        dataset.design.with_response(DATA, dataset.rows().response)
