"""Tables and arrays in memory, good and bad."""

import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesaudit.data import tables
from bayesaudit.data.dataset import prepare
from bayesaudit.data.examples import example
from bayesaudit.errors import InferenceWarning, InputError
from bayesaudit.formula.rows import Request

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {"y": RNG.normal(size=50), "x": RNG.uniform(1, 2, 50), "g": RNG.choice(["a", "b", "c"], 50)},
    index=np.arange(100, 150),
)
ARRAYS = Request("regression")


def on(formula, data=DATA):
    return prepare(data, Request("regression", formula))


def spoilt(column, value, row=117):
    data = DATA.astype({column: object}) if isinstance(value, str) else DATA.copy()
    data.loc[row, column] = value
    return data


@pytest.mark.parametrize(
    ("formula", "data", "message"),
    [
        ("y ~ x", spoilt("x", np.inf), "'x' is infinite in row 117"),
        ("y ~ x", spoilt("y", -np.inf), "'y' is infinite in row 117"),
        ("y ~ log(x)", spoilt("x", 0.0), "row 117, where column 'x' is 0"),
        ("log(x) ~ y", spoilt("x", -1.0), "row 117, where column 'x' is -1"),
        ("y ~ I(log(x) > 0)", spoilt("x", -1.0), "row 117"),
        ("y ~ x:I(x)", spoilt("x", 1e200), "row 117"),
        ("y ~ x", spoilt("x", 1e200), "x is too large .* row 117"),
        (None, (np.array([[1, 2], [3, -1e300]]), np.ones(2)), "x1 is too large .* row 1"),
        ("y ~ x", DATA.assign(y=DATA.y * 1e200), "y is too large"),
        ("y ~ x", DATA.assign(x=DATA.x * 1e-200), "'x' reach 2e-200"),
        ("y ~ x", DATA.assign(x=DATA.x * 1e100, y=DATA.y * 1e-100), "'x' reach 2e.100"),
        ("y ~ .", DATA[["y"]], "stands for no column"),
        ("y ~ x", spoilt("y", "high"), "'y' must hold numbers, but row 117 has the text 'high'"),
        ("y ~ x", spoilt("x", "oops"), "'x' must hold numbers, but row 117 has the text 'oops'"),
        ("g ~ x", DATA, "'g' must hold numbers.*LogisticRegression"),
        ("y ~ x", (np.ones(5), np.ones(5)), "An array has no column names"),
        ("y ~ x", DATA.astype({"x": str}), "looks like numbers"),
        ("y ~ x", DATA.assign(x=[f"${k}" for k in range(50)]), "looks like numbers"),
        ("y ~ x", DATA.assign(x=[[1]] * 50), "one value"),
        ("y ~ x + g", DATA.assign(x=np.nan), "column 'x' has no values"),
        ("y ~ x", DATA.iloc[:0], "no rows"),
        ("y ~ x", DATA.iloc[:2].assign(x=[1, None], y=[None, 1]), "each row lacks"),
        ("y ~ x", DATA.rename(columns={"g": "x"}), "Several columns are named 'x'"),
        ("y ~ Intercept", DATA.assign(Intercept=1), "Rename"),
        ("y ~ C(x)", pd.DataFrame({"x": range(10_001), "y": 0}), "categories of 'C.x.' is 10,001"),
        ("y ~ x", None, "not NoneType"),
        (None, DATA, "Give the model a formula"),
        (None, (np.ones((5, 2)), np.ones(4)), "5 rows and y has 4"),
        (None, (np.ones((5, 2, 2)), np.ones(5)), "shape"),
        (None, (DATA[["x"]], DATA.y[::-1]), "different orders"),
        (None, (np.array([[1, 2], [3, np.inf]]), np.ones(2)), "'x1' is infinite in row 1"),
    ],
)
def test_bad_data_are_refused_with_the_cause(formula, data, message):
    with pytest.raises(InputError, match=message):
        on(formula, data)


@pytest.mark.parametrize("term", ["center(x)", "scale(x)", "poly(x, 2)"])
def test_one_missing_value_drops_one_row(term):
    with pytest.warns(InferenceWarning, match="1 of 50 rows .* 'x'"):
        dataset = on(f"y ~ {term}", spoilt("x", np.nan))
    assert (dataset.n_rows, dataset.n_dropped) == (49, 1)
    np.testing.assert_array_equal(
        dataset.rows().predictors, on(f"y ~ {term}", DATA.drop(117)).rows().predictors
    )


@pytest.mark.parametrize("unit", [1e200, 1e-200])
@pytest.mark.parametrize("term", ["scale(x)", "poly(x, 3)", "bs(x, df=5)", "gaussian(x, 4)"])
def test_a_term_that_is_free_of_units_takes_any(term, unit):
    rows = on(f"y ~ {term}", DATA.assign(x=DATA.x * unit)).rows()
    np.testing.assert_allclose(rows.predictors, on(f"y ~ {term}").rows().predictors, atol=1e-12)


def test_an_identifier_among_the_predictors_is_named():
    named = DATA.assign(name=[f"bird {k}" for k in range(50)])
    with pytest.warns(InferenceWarning, match="'name' has another category in every row"):
        on("y ~ .", named)
    for formula in ("y ~ . - name", "y ~ 0 + name", "y ~ C(name)"):  # No warning.
        on(formula, named)


@pytest.mark.parametrize("row", [0, 1, 77, 4999])
@pytest.mark.parametrize(("x", "y"), [(1e-200, 1), (1e110, 1e-70), (-1e-140, 1e20)])
def test_one_value_among_zeros_shows_a_column_s_size(row, x, y):
    predictors, response = np.zeros((5000, 2)), np.linspace(y, 2 * y, 5000)
    predictors[:, 0], predictors[row, 1] = y, x
    with pytest.raises(InputError, match="can't hold the variance"):
        prepare((predictors, response), ARRAYS)
    predictors[row - 1, 1], predictors[row, 1] = y, y * 1e-200
    assert prepare((predictors, response), ARRAYS).n_rows == 5000


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.sampled_from(["f8", "f4", "i2", "?", "Float64"]), min_size=2), st.randoms())
def test_columns_taken_together_are_those_taken_one_by_one(dtypes, random):
    columns = {f"c{at}": [random.randrange(2) for _ in range(6)] for at in range(len(dtypes))}
    data = pd.DataFrame(columns).astype(dict(zip(columns, dtypes, strict=True)))
    data = data.assign(y=np.arange(6.0), gap=[1, np.nan, 2, 3, 4, 5], g=list("ababab"))
    names = random.sample([*columns, "gap"], random.randint(1, len(columns)))
    kept = data[names].notna().all(axis=1)
    for more in ([], ["g"]):
        with warnings.catch_warnings(action="ignore", category=InferenceWarning):
            rows = on("y ~ " + " + ".join(names + more), data).rows()
        assert rows.predictors[:, : len(names)].tolist() == data[names][kept].values.tolist()
        assert rows.response[:, 0].tolist() == data.y[kept].tolist()


def test_prediction_keeps_the_rows_and_needs_no_response():
    dataset = on("y ~ x * g")
    new = spoilt("x", np.nan, DATA.index[DATA.g == "c"][1]).query("g == 'c'")[["g", "x"]]
    encoded = dataset.design.encode(new, response=False)
    expected = dataset.rows().predictors[DATA.g == "c"]
    expected[1] = np.nan
    assert encoded.index.equals(new.index)
    np.testing.assert_array_equal(encoded.spread(encoded.rows.predictors), expected)
    partial = dataset.design.encode(new, response=False, keep_missing=True).rows.predictors
    np.testing.assert_array_equal(partial[1], [np.nan, 0, 1, np.nan, np.nan])


def test_a_missing_value_blanks_only_the_columns_that_need_it():
    data = DATA.assign(h=["u", "v"] * 25)
    design = on("y ~ g:h", data).design
    new = {"g": [None], "h": ["v"]}
    (row,) = design.encode(new, response=False, keep_missing=True).rows.predictors
    assert design.columns[0] == "h[T.v]"
    np.testing.assert_array_equal(row, [1] + [np.nan] * 4)


def test_one_row_may_come_as_a_series():
    dataset = on("y ~ x + g")
    encoded = dataset.design.encode(DATA.loc[117], response=False)
    assert encoded.index.tolist() == [117]
    np.testing.assert_array_equal(encoded.rows.predictors, dataset.rows().predictors[[17]])


@pytest.mark.parametrize("convert", [np.array, pd.Series, pd.DataFrame])
def test_a_row_with_no_value_at_all_is_counted(convert):
    with pytest.warns(InferenceWarning, match="1 of 3 rows"):
        assert prepare(convert([1, np.nan, 2]), Request("values")).n_dropped == 1


def test_a_new_category_is_never_the_baseline():
    with pytest.raises(InputError, match="'g' has the unknown category 'd' .* 'a', 'b', 'c'"):
        on("y ~ g").design.encode(spoilt("g", "d"), response=False)
    with pytest.warns(InferenceWarning, match="'g' is constant"):
        design = on("y ~ x + g", DATA.assign(g="a")).design
    with pytest.raises(InputError, match="unknown category"):
        design.encode(DATA, response=False)


def test_unused_levels_and_those_of_dropped_rows_get_no_column():
    unused = DATA.assign(g=pd.Categorical(DATA.g, ["unused", "a", "b", "c"]))
    np.testing.assert_array_equal(
        on("y ~ g", unused).rows().predictors, on("y ~ g").rows().predictors
    )
    with pytest.warns(InferenceWarning):
        dropped = on("y ~ g", pd.concat([DATA, pd.DataFrame({"g": ["A"]})]))
    assert dropped.design.columns == ("g[T.b]", "g[T.c]")


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda data: pl.from_pandas(data).lazy(),
        pa.Table.from_pandas,
        lambda data: data.to_dict("list"),
        lambda data: data.to_dict("records"),
        lambda data: data.astype(object),
        lambda data: data.convert_dtypes(),
        lambda data: data.convert_dtypes(dtype_backend="pyarrow"),
    ],
)
def test_other_tables_give_the_same_rows(convert):
    data = spoilt("x", np.nan)
    data.loc[120, "g"] = None
    with pytest.warns(InferenceWarning, match="2 of 50"):
        rows = on("y ~ x + g", convert(data)).rows()
    np.testing.assert_array_equal(rows.predictors, on("y ~ x + g", data.dropna()).rows().predictors)


def test_arrays_are_named_and_checked_at_prediction():
    predictors = RNG.normal(size=(9, 2))
    design = prepare((predictors, np.arange(9)), ARRAYS).design
    assert (design.columns, design.responses) == (("x0", "x1"), ("y",))
    for new in (predictors.tolist(), pd.DataFrame(predictors), (predictors, np.ones(9))):
        np.testing.assert_array_equal(
            design.encode(new, response=False).rows.predictors, predictors
        )
    with pytest.raises(InputError, match=r"shape \(rows, 2\)"):
        design.encode(predictors[0], response=False)
    with pytest.raises(InputError, match=r"\(X, y\)"):
        design.encode(predictors, response=True)
    named = prepare((DATA[["x", "g"]], DATA.y), ARRAYS)
    reordered = named.design.encode(DATA[["g", "x"]], response=False)
    np.testing.assert_array_equal(reordered.rows.predictors, on("y ~ x + g").rows().predictors)


def test_classes_values_and_weights():
    classes = prepare((DATA[["x"]], DATA.g.tolist()), Request("classification"))
    assert classes.design.classes == ("a", "b", "c")
    assert classes.design.with_response((DATA[["x"]], DATA.g), classes.rows().response)[1].equals(
        DATA.g
    )
    with pytest.raises(InputError, match="measurements"):
        prepare(DATA, Request("classification", "y ~ x"))
    with pytest.warns(InferenceWarning):
        values = prepare(np.ma.masked_equal([1, 2, -9], -9), Request("values"))
    assert values.rows().response.tolist() == [[1], [2]]
    weighted = prepare(DATA, Request("regression", "y ~ .", weights="x"))
    assert weighted.design.variables == ("g",)
    np.testing.assert_array_equal(weighted.rows().weights, DATA.x)
    with pytest.raises(InputError, match="above zero, but row 117"):
        prepare(spoilt("x", -1.0), Request("regression", "y ~ g", weights="x"))


def test_later_changes_to_the_input_never_reach_the_rows():
    data, small = DATA.copy(), np.ones((5, 2))
    datasets = on("y ~ x", data), prepare((small, small[:, 0]), ARRAYS)
    data.loc[:, ["x", "y"]], small[:] = 0.0, 0.0
    assert all(each.rows().predictors.all() and each.rows().response.all() for each in datasets)


def test_a_large_array_is_borrowed_and_a_change_is_noticed():
    large = RNG.normal(size=(100_000, 10))
    dataset = prepare((large, large[:, 0]), ARRAYS)
    assert np.shares_memory(dataset.reduce(lambda rows: rows.predictors, max), large)
    assert large.flags.writeable
    assert len(dataset.rows()) == 100_000
    large[5, 3] += 1e-6
    with pytest.raises(InputError, match="changed after"):
        dataset.rows()
    large[5, 3] = np.nan
    with pytest.warns(InferenceWarning, match="'x3'"):
        assert prepare((large, large[:, 0]), ARRAYS).n_dropped == 1


def test_complete_rows_are_those_that_a_fit_uses():
    penguins, request = example("penguins"), Request("regression", "body_mass_g ~ sex")
    kept = tables.take(penguins, tables.complete_rows(penguins, request))
    assert (len(penguins), prepare(kept, request).n_rows) == (344, 333)


def test_reading_a_small_file_imports_nothing_heavy(tmp_path):
    DATA.to_csv(tmp_path / "small.csv")
    code = f"""
import sys
from bayesaudit.data.dataset import Request, prepare
prepare({str(tmp_path / "small.csv")!r}, Request("regression", "y ~ poly(x, 2) + g"))
print({{"scipy", "formulaic", "dask", "pywt", "pyarrow.parquet"}} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_basis_may_be_laid_over_an_array():
    x = np.linspace(0, 1, 30)
    dataset = prepare((x, np.sin(x)), Request("regression", "y ~ bs(x0, df=4)"))
    np.testing.assert_array_equal(dataset.raw_tables[0].numbers("x0"), x)


@pytest.mark.parametrize(
    "dtype", ["Int64", "Float32", "boolean", "int64[pyarrow]", "bool[pyarrow]"]
)
def test_a_gap_in_a_nullable_column_is_missing(dtype):
    x = pd.DataFrame({"x": pd.array([True, None, False, True], dtype="boolean").astype(dtype)})
    with pytest.warns(InferenceWarning, match="1 of 4 rows"):
        rows = prepare((x, [1.5, 2.0, 4.5, 3.0]), Request("regression")).rows()
    assert rows.predictors[:, 0].tolist() == [1, 0, 1]
