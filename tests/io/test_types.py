"""Labels, masks, types and dates mean the same by every route."""

import dataclasses
import datetime
import decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import bayesaudit as ba
from bayesaudit.data.dataset import prepare
from bayesaudit.formula.rows import Request

RNG = np.random.default_rng(0)
DAYS = [datetime.date(2020, month, 1) for month in range(1, 13)] * 3
COUNTED = [(day - datetime.date(1970, 1, 1)).days for day in DAYS]
STAMPS = pd.Series(pd.to_datetime(DAYS))
DATA = pd.DataFrame({"y": RNG.normal(size=36), "x": STAMPS})
REQUEST = Request("regression", "y ~ x")


@pytest.fixture(params=["frame", "csv", "blocks", "xlsx", "parquet", "arrow", "dask"])
def route(request, tmp_path):
    def convert(data):
        if request.param in ("frame", "arrow", "dask"):
            routes = {"arrow": pa.Table.from_pandas, "dask": lambda data: dd.from_pandas(data, 3)}
            return routes.get(request.param, pd.DataFrame)(data)
        path = tmp_path / f"data.{request.param.replace('blocks', 'csv')}"
        if request.param == "xlsx" and getattr(data.x.dtype, "tz", None):
            data = data.astype({"x": str})
        writers = {"xlsx": data.to_excel, "parquet": data.to_parquet}
        writers.get(request.param, data.to_csv)(path, index=False)
        return ba.read(path, block_bytes=200 if request.param == "blocks" else None)

    return convert


DATES = {
    "datetime": STAMPS,
    "nanoseconds": STAMPS.dt.as_unit("ns"),
    "date": DAYS,
    "period": STAMPS.dt.to_period("M"),
    "text": STAMPS.dt.strftime("%Y-%m-%d"),
    "slashes": STAMPS.dt.strftime("%Y/%m/%d"),
    "zone": STAMPS.dt.tz_localize("UTC").dt.tz_convert("America/New_York"),
}


@pytest.mark.parametrize("form", DATES)
def test_dates_are_days_in_training_and_at_prediction(route, form):
    data = route(DATA.assign(x=DATES[form]))
    assert prepare(data, REQUEST).rows().predictors[:, 0].tolist() == COUNTED
    encoded = prepare(DATA, REQUEST).design.encode(data, response=False)
    assert encoded.rows.predictors[:, 0].tolist() == COUNTED


def test_durations_quarters_and_single_dates():
    lengths = pd.Series(pd.to_timedelta(np.arange(36) * 6 - 12, unit="h"))
    for form in (lengths, lengths.astype(str), lengths.astype(object)):
        rows = prepare(DATA.assign(x=form), REQUEST).rows()
        assert rows.predictors[:, 0].tolist() == [k / 4 - 0.5 for k in range(36)]
    design = prepare(DATA, REQUEST).design
    for day in (DAYS[3], "2020Q2", "2020-04-01T02:00+02:00", np.datetime64("2020-04-01")):
        assert design.encode({"x": day}, response=False).rows.predictors.item() == COUNTED[3]


def test_dates_and_plain_numbers_are_not_mistaken_for_each_other():
    years = DATA.assign(x=np.arange(2000, 2036))
    for old, new in ((DATA, years), (years, DATA)):
        with pytest.raises(ba.InputError, match="but the model was fitted on"):
            prepare(old, REQUEST).design.encode(new, response=False)


def test_a_fit_that_took_dates_as_categories_still_does(route):
    text = DATA.assign(x=DATES["text"])
    levels = {"x": tuple(sorted(set(text.x)))}
    design = dataclasses.replace(prepare(text, REQUEST).design, levels=levels, times={})
    rows = design.encode(route(DATA.assign(x=DAYS)), response=False).rows
    np.testing.assert_array_equal(rows.predictors, pd.get_dummies(text.x, drop_first=True))


def test_a_trend_is_drawn_against_dates():
    figure = ba.fit(ba.LinearRegression("y ~ bs(x, df=4)"), DATA.assign(x=DATES["text"])).plot()
    assert "Mar" in [label.get_text() for label in figure.axes[0].get_xticklabels()]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01.01.2020", "01.02.2020"], "holds dates.*year first"),
        (["2008-09", "2009-10"], "ambiguous"),
        (["1/2/20", "3/4/20"], "holds dates"),
        (["Jan 2020", "5 March 2020"], "holds dates"),
        (["2020-01-01", "2020-02-30"], "'2020-02-30' in row"),
        (["$9.99", "$19.99"], "currency"),
        (["9,99 €", "1.019,99 €"], "currency"),
        (["5%", "10%"], "looks like numbers"),
        (["39.1 mm", "40 mm"], "unit"),
    ],
)
def test_an_ambiguous_date_or_a_price_is_refused_however_few_its_values(route, values, message):
    data = route(DATA.assign(x=values * 18))
    with pytest.raises(ba.InputError, match=message):
        prepare(data, REQUEST).rows()
    assert len(prepare(data, Request("regression", "y ~ C(x)")).design.columns) == 1


@pytest.mark.parametrize(
    "values",
    [["18-24", "25-34"], ["$0-10", "$10-20"], ["Market 10", "Market 11"], ["1960-74", "1975-79"]],
)
def test_ranges_and_names_are_categories(values):
    assert prepare(DATA.assign(x=values * 18), REQUEST).design.levels == {"x": tuple(values)}


def test_categories_of_numbers_stay_categories(tmp_path):
    data = DATA.assign(x=pd.Categorical([10, 2, 7] * 12))
    data.to_parquet(path := tmp_path / "data.parquet")
    backed = pa.Table.from_pandas(data).to_pandas(types_mapper=pd.ArrowDtype)
    for form in (path, ba.read(path, block_bytes=100), backed):
        assert prepare(form, REQUEST).design.levels == {"x": (2, 7, 10)}


def test_decimals_are_a_slope(tmp_path):
    data = DATA.assign(x=[decimal.Decimal(k % 3) + decimal.Decimal("0.00") for k in range(36)])
    data.to_parquet(path := tmp_path / "data.parquet")
    backed = pd.read_parquet(path, dtype_backend="pyarrow")
    for form in (path, backed, dd.read_parquet(path), pl.read_parquet(path)):
        assert prepare(form, REQUEST).rows().predictors[:, 0].tolist() == [0, 1, 2] * 12


def test_a_dictionary_is_sorted_unless_someone_ordered_it(tmp_path):
    words = ["c", "a", "b"] * 12
    table = pl.DataFrame({"y": DATA.y, "x": pl.Series(words, dtype=pl.Categorical)})
    table.write_parquet(path := tmp_path / "data.parquet")
    for form in (table, table.to_arrow(), path, table.to_dict()):
        assert prepare(form, REQUEST).design.levels == {"x": ("a", "b", "c")}
    chosen = DATA.assign(x=pd.Categorical(words, ["b", "c", "a"]))
    for form in (table.cast({"x": pl.Enum(["b", "c", "a"])}), pa.Table.from_pandas(chosen)):
        assert prepare(form, REQUEST).design.levels == {"x": ("b", "c", "a")}


def test_masks_and_row_labels_survive():
    masked = np.ma.masked_equal([[1.0, 5], [-9, 7], [2, 3], [4, 4]], -9)
    records = np.ma.masked_array(masked.data.view([("x", float), ("y", float)])[:, 0])
    records["x"][1] = np.ma.masked
    for form in (masked, list(masked), records, {"x": masked[:, 0], "y": masked[:, 1]}):
        with pytest.warns(ba.InferenceWarning, match="1 of 4"):
            assert prepare(form, Request("values")).rows().response[:, 0].tolist() == [1, 2, 4]
    rows = prepare({"y": DATA.y, "x": DATA.y[::-1]}, REQUEST).rows()
    np.testing.assert_array_equal(rows.predictors, rows.response)
    with pytest.raises(ba.InputError, match="different orders"):
        prepare((DATA[["x"]].drop(3), DATA.y.drop(20)), Request("regression"))
