"""Whole, in blocks, in batches and on Dask, the rows are the same."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesaudit.data import dataset as datasets
from bayesaudit.data import updating
from bayesaudit.data.dataset import extend, prepare
from bayesaudit.errors import InferenceWarning, InputError
from bayesaudit.formula.recoding import recoding_matrix
from bayesaudit.formula.rows import Request, Rows
from bayesaudit.io import text_files
from bayesaudit.io.files import read
from bayesaudit.io.text_files import TextFile

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "y": RNG.uniform(1, 2, 300),
        "x": 1e9 + RNG.normal(size=300),
        "z": RNG.uniform(size=300),
        "g": np.repeat(["d", "b", "c", "a"], 75),
        "h": RNG.choice(["u", "v", "w"], 300),
    }
)
REQUEST = Request("regression", "sqrt(y) ~ g * center(x) + bs(z, df=5) + poly(scale(x), 3):h")


def joined(first, second):
    return Rows.joined([first, second])


@pytest.fixture(params=["csv", "parquet", "dask", "wide"])
def in_blocks(request, tmp_path, monkeypatch):
    def convert(data):
        if request.param == "dask":
            return dd.from_pandas(data, npartitions=11)
        if request.param == "wide":
            monkeypatch.setattr(datasets, "MAX_ENCODED_CELLS", 0)
            monkeypatch.setattr(datasets, "BLOCK_CELLS", 1000)
            return data
        path = tmp_path / f"data.{request.param}"
        getattr(data, f"to_{request.param}")(path)
        return read(path, block_bytes=2000)

    return convert


def test_blocks_give_the_rows_of_the_whole(in_blocks):
    data = DATA.assign(z=DATA.z.mask(DATA.index < 60))
    with pytest.warns(InferenceWarning, match="60 of 300"):
        whole = prepare(data, REQUEST)
    streamed = prepare(in_blocks(data), REQUEST)
    with pytest.warns(InferenceWarning, match="60 of 300") as caught:
        passes = streamed.reduce(lambda rows: rows, joined), streamed.rows()
    assert len(caught) == 1
    assert (streamed.in_memory, streamed.n_rows, streamed.n_dropped) == (False, 240, 60)
    assert streamed.design.columns == whole.design.columns
    assert len(list(streamed.blocks())) > 3
    for rows in passes:
        assert rows.index.equals(whole.rows().index)
        for name in ("predictors", "response", "log_jacobian"):
            np.testing.assert_allclose(getattr(rows, name), getattr(whole.rows(), name), atol=1e-11)


def test_a_category_that_is_blank_in_the_early_rows(in_blocks, monkeypatch):
    monkeypatch.setattr(text_files, "_SAMPLE_BYTES", 2000)
    data = DATA.assign(h=DATA.h.replace("u", "None").mask(DATA.index < 200))
    assert prepare(in_blocks(data), REQUEST).design.levels["h"] == ("None", "v", "w")


def test_a_column_s_size_is_judged_on_all_the_blocks(in_blocks):
    request = Request("regression", "y ~ z + g * h")
    decaying = DATA.assign(z=10.0 ** -np.arange(300))
    assert prepare(in_blocks(decaying), request).n_rows == 300
    sparse = DATA.assign(z=1e-200 * (DATA.index == 299))
    with pytest.raises(InputError, match="'z' reach 1e-200"):
        prepare(in_blocks(sparse), request).rows()


def test_a_sample_is_uniform_and_in_order(in_blocks):
    dataset = prepare(in_blocks(DATA), REQUEST)
    rows = dataset.sample(100, np.random.default_rng(0))
    assert len(rows) == len(set(rows.index)) == 100
    assert rows.index.is_monotonic_increasing
    # The mean of 100 of 300 positions has a standard error of 7.1.
    assert abs(np.mean(rows.index) - 149.5) < 4 * 7.1
    np.testing.assert_allclose(rows.response[:, 0] ** 2, DATA.y[rows.index])


def test_a_formula_without_state_takes_one_pass_and_a_changed_file_is_noticed(
    tmp_path, monkeypatch
):
    passes, frames = [], TextFile.blocks
    monkeypatch.setattr(TextFile, "blocks", lambda self: passes.append(1) or frames(self))
    DATA.to_csv(path := tmp_path / "data.csv")
    dataset = prepare(read(path, block_bytes=2000), Request("regression", "log(y) ~ x * z"))
    assert (dataset.reduce(len, int.__add__), dataset.n_rows, len(passes)) == (300, 300, 1)
    DATA.head().to_csv(path)
    with pytest.raises(InputError, match="has changed"):
        dataset.rows()


@given(
    st.sampled_from(
        ["g", "0 + g", "g * z", "g:h", "0 + g:z + z", "g * h * z", "g / h", "C(g, Sum) * C(h, Sum)"]
        + ["g * bs(z, knots=[0.5], lower_bound=0, upper_bound=1, include_intercept=True)"]
    ),
    st.sets(st.sampled_from("abcd"), min_size=2),
    st.sets(st.sampled_from("uvw"), min_size=2),
)
def test_new_categories_give_the_design_of_one_fit_on_all_rows(right, gs, hs):
    request = Request("regression", f"y ~ {right}")
    is_old = DATA.g.isin(gs) & DATA.h.isin(hs)
    old, whole = prepare(DATA[is_old], request), prepare(DATA, request)
    new = extend(old.design, pd.concat([DATA[~is_old], DATA.head(1)]))
    assert new.design.columns == whole.design.columns
    before, after = (
        np.c_[np.ones(is_old.sum()), predictors]
        for predictors in (old.rows().predictors, whole.rows().predictors[is_old])
    )
    np.testing.assert_allclose(before @ recoding_matrix(old.design, new.design), after, atol=1e-13)


def test_more_rows_keep_the_centres_and_a_declared_order():
    data = DATA.assign(g=pd.Categorical(DATA.g, ["c", "d", "a", "b"]))
    old = prepare(data[:150], Request("classification", "g ~ center(z)"))
    new = extend(old.design, data[150:])
    assert (old.design.classes, new.design.classes) == (("d", "b"), ("c", "d", "a", "b"))
    np.testing.assert_allclose(new.rows().predictors[:, 0], DATA.z[150:] - DATA.z[:150].mean())


def test_joined_batches_are_the_rows_of_one_fit_and_branches_stay_apart(monkeypatch):
    request = Request("classification", "h ~ g * z")
    data = DATA.assign(h=DATA.h.where(DATA.index > 160, "w"))
    first = so_far = prepare(data[:100], request)
    for start in range(100, 300, 50):
        before, so_far = so_far, updating.joined(so_far, extend(so_far.design, data[start:][:50]))
    branch = updating.joined(before, extend(before.design, data[:3]))
    whole = prepare(data, request).rows()
    np.testing.assert_allclose(so_far.rows().predictors, whole.predictors, atol=1e-15)
    np.testing.assert_array_equal(so_far.rows().response, whole.response)
    assert branch.rows().index.tolist() == [*range(250), 0, 1, 2]
    monkeypatch.setattr(updating, "MAX_KEPT_CELLS", 100)
    assert updating.joined(first, first) is None
