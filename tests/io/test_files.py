"""Files as people save them give the clean file's rows, or a message."""

import bz2
import csv
import gzip
import lzma
import unicodedata
import zipfile

import numpy as np
import pandas as pd
import pytest

from bayesaudit.data import tables
from bayesaudit.data.dataset import prepare
from bayesaudit.errors import InferenceWarning, InputError
from bayesaudit.formula.rows import Request
from bayesaudit.io import text_files
from bayesaudit.io.files import read
from bayesaudit.io.inputs import whole
from bayesaudit.io.selection import ColumnSelection

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "note": "plain",
        "body_mass": RNG.integers(3000, 6000, 40),
        "größe": RNG.uniform(30, 50, 40).round(1),
        "site": RNG.choice(["Île", "Nord", "Süd"], 40),
    }
)
REQUEST = Request("regression", "body_mass ~ größe + site")
CLEAN = prepare(DATA, REQUEST)
TEXT = DATA.to_csv(index=False)
HEAD, BODY = TEXT.split("\n", 1)
CONTINENTAL = DATA.assign(body_mass=DATA.body_mass.map("{:_}".format)).to_csv(
    index=False, sep=";", decimal=","
)


@pytest.fixture
def save(tmp_path):
    def write(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def assert_clean(data):
    dataset = prepare(data, REQUEST)
    assert dataset.design.columns == CLEAN.design.columns
    np.testing.assert_array_equal(dataset.rows().predictors, CLEAN.rows().predictors)
    np.testing.assert_array_equal(dataset.rows().response, CLEAN.rows().response)
    assert dataset.rows().index.equals(DATA.index)


def column(data, name="v", **options):
    return prepare(read(data, **options), Request("values", columns=(name,))).rows().response[:, 0]


SAME = {
    "plain": TEXT,
    **{f"separator {mark!r}": TEXT.replace(",", mark) for mark in (";", "\t", "|", " ", " , ")},
    **{f"line end {end!r}": TEXT.replace("\n", end) for end in ("\r\n", "\r", ",\n", "\n\n")},
    **{name: TEXT.encode(name) for name in ("utf-8-sig", "utf-16", "cp1252")},
    "separate accents": unicodedata.normalize("NFD", TEXT),
    "row labels": DATA.to_csv(),
    "all quoted": DATA.to_csv(index=False, quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "lines in a cell": DATA.assign(note='a, "b"\nc').to_csv(index=False),
    "inch mark": TEXT.replace("plain", 'a 5" nail', 1),
    "title": "Birds, by site\n\n" + TEXT,
    "padded title": "site,,,\nExported,2020,,\n,,,\n" + TEXT,
    "separator line": "sep=;\n" + TEXT.replace(",", ";"),
    "header in words": " Note, Body Mass ,Größe,SITE\n" + BODY,
    "empty rows": TEXT.replace("\nplain", "\n,,,\n  \nplain", 3) + ",,,\n\n",
    "data end in a separator": HEAD + "\n" + BODY.replace("\n", ",\n"),
    "decimal commas": CONTINENTAL.replace("_", "").replace("bodymass", "body_mass"),
    "thousands points": CONTINENTAL.replace("_", ".").replace("body.mass", "body_mass"),
    "thousands spaces": CONTINENTAL.replace("_", "\xa0"),
    "quoted decimal commas": DATA.to_csv(index=False, decimal=","),
    "thousands commas": DATA.assign(body_mass=DATA.body_mass.map("{:,}".format)).to_csv(),
}


@pytest.mark.parametrize("block_bytes", [None, 150])
@pytest.mark.parametrize("name", SAME)
def test_a_variant_gives_the_clean_rows(save, name, block_bytes):
    assert_clean(read(save(SAME[name]), block_bytes=block_bytes))


def test_compressed_files_and_parquet(save, tmp_path):
    for suffix, module in {"gz": gzip, "BZ2": bz2, "xz": lzma}.items():
        assert_clean(save(module.compress(TEXT.encode("cp1252")), f"data.csv.{suffix}"))
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("data.csv", TEXT)
    assert_clean(tmp_path / "data.zip")
    assert_clean(str(save(DATA.to_parquet(), "data.parquet")))
    assert_clean(read(tmp_path / "data.parquet", block_bytes=200))


def test_workbooks(tmp_path):
    path = tmp_path / "data.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Notes": ["site"]}).to_excel(book, sheet_name="About")
        DATA.to_excel(book, sheet_name="Birds", index=False, startrow=2, startcol=1)
        for name in ("First", "Second"):
            values = pd.DataFrame({"v": [1.125, 2.375], "w": ["1,5", "2,5"], "u": ["1.250"] * 2})
            values.to_excel(book, sheet_name=name, index=False)
    path = path.rename(tmp_path / "DATA.XLSX")
    for sheet in (None, "Birds", 2):
        assert_clean(read(path, sheet=sheet))
    assert column(path, sheet="First").tolist() == [1.125, 2.375]
    assert column(path, "w", sheet="First").tolist() == [1.5, 2.5]
    with pytest.raises(InputError, match="decimal="):
        column(path, "u", sheet="First")
    with pytest.raises(InputError, match="'First', 'Second' .* sheet="):
        column(path)
    with pytest.raises(InputError, match="Did you mean 'Birds'"):
        column(path, sheet="bird")


def test_an_error_cell_of_a_workbook_is_counted(tmp_path):
    pd.DataFrame({"v": [1, "#DIV/0!", 3], "w": 1}).to_excel(tmp_path / "data.xlsx", index=False)
    with pytest.warns(InferenceWarning, match="1 of 3 rows"):
        assert column(tmp_path / "data.xlsx").tolist() == [1, 3]


def test_a_single_column_and_a_late_fraction(save):
    assert column(save("value\n1.250\n2.500\n"), "value").tolist() == [1.25, 2.5]
    assert prepare(save("v\n1,5\n2,25\n"), Request("values")).rows().response.sum() == 3.75
    assert column(save("v\n" + "1\n" * 300 + "0.5\n"))[-1] == 0.5
    assert column(save("v\n" + "1\n" * 300_000 + "0.5\n"))[-1] == 0.5


def test_every_digit_is_read(save):
    values = pd.DataFrame({"v": RNG.normal(size=200) * 10.0 ** RNG.integers(-20, 20, 200)})
    np.testing.assert_array_equal(column(save(values.to_csv())), values.v)


@pytest.mark.parametrize(
    ("text", "with_point", "with_comma"),
    [
        ('v,w\n"1,250",1\n"2,500",2\n', [1250, 2500], [1.25, 2.5]),
        ("v\n1,250\n2,500\n", [1250, 2500], [1.25, 2.5]),
        ("v;w\n1.250;1\n2.500;2\n", [1.25, 2.5], [1250, 2500]),
    ],
)
def test_an_ambiguous_mark_names_the_option_that_settles_it(save, text, with_point, with_comma):
    for request in (Request("values", columns=("v",)), Request("regression", "I(v) ~ 1")):
        with pytest.raises(InputError, match="1.250.*decimal="):
            prepare(save(text), request)
    assert column(save(text), decimal=".").tolist() == with_point
    assert column(save(text), decimal=",").tolist() == with_comma


def test_none_and_na_among_words(save):
    def levels(words, **options):
        path = save("y,g\n" + "".join(f"{k},{word}\n" for k, word in enumerate(words)))
        return prepare(read(path, **options), Request("regression", "y ~ g")).design.levels["g"]

    assert levels(["None", "Mild", "Severe"]) == ("Mild", "None", "Severe")
    assert levels(["NA", "EU", "APAC"]) == ("APAC", "EU", "NA")
    with pytest.warns(InferenceWarning, match="'NA' in 'g' was read as missing.*missing="):
        assert levels(["NA", "male", "female"]) == ("female", "male")
    assert levels(["NA", "male", "female"], missing="") == ("NA", "female", "male")


def test_spellings_of_a_missing_number(save):
    cells = ["1", "NA", "n/a", "", "NaN", "null", " - ", "None", "2"]
    with pytest.warns(InferenceWarning, match="7 of 9"):
        assert column(save("v,w\n" + "".join(f"{cell},x\n" for cell in cells))).sum() == 3
    with pytest.warns(InferenceWarning, match="1 of 3"):
        assert column(save("v,w\n1,x\n-999,x\n2,x\n"), missing="-999").sum() == 3


def test_prediction_from_a_file_keeps_its_rows_and_the_trained_labels(save):
    trained = pd.DataFrame({"y": [1, 2, 3], "g": ["01", "NA", "b"], "on": [True, False, True]})
    design = prepare(trained, Request("regression", "y ~ g + on")).design
    encoded = design.encode(save("g,on\n01,TRUE\n,\nNA,false\n"), response=False)
    assert encoded.kept.tolist() == [True, False, True]
    assert encoded.rows.predictors.tolist() == [[0, 0, 1], [1, 0, 0]]


@pytest.mark.parametrize("block_bytes", [None, 20])
@pytest.mark.parametrize("codes", [("01", "1"), ("1.10", "1.1"), ("9" * 17, "9" * 16 + "8")])
def test_codes_that_are_one_number_are_never_merged(save, codes, block_bytes):
    cells = [codes[0], *["2"] * 30, codes[1]]
    path = save("y,g\n" + "".join(f"{k},{cell}\n" for k, cell in enumerate(cells)))
    file = read(path, block_bytes=block_bytes)
    for request in (Request("regression", "y ~ C(g)"), Request("classification", "g ~ y")):
        with pytest.raises(InputError, match=f"both '{codes[0]}' and '{codes[1]}'"):
            prepare(file, request)
    listed = prepare(file, Request("regression", f"y ~ 0 + C(g, levels={['2', *codes]})"))
    assert listed.rows().predictors.sum(axis=0).tolist() == [30, 1, 1]


def test_codes_that_are_spelt_one_way_are_numbers(save):
    path = save("y,g\n1,02\n2,10\n3,10.0\n4,01\n")
    assert prepare(path, Request("regression", "y ~ C(g)")).design.levels["C(g)"] == (1, 2, 10)


@pytest.mark.parametrize("one", ["1.0", "1.00", "+1", "1.", "1e0"])
def test_ordinary_spellings_of_a_number_are_one_level(save, one):
    cells = ["1", one, "2.5", "2.50", "0.1", "0.10", ".1"]
    path = save("y,g\n" + "".join(f"{k},{cell}\n" for k, cell in enumerate(cells)))
    assert prepare(path, Request("regression", "y ~ C(g)")).design.levels["C(g)"] == (0.1, 1, 2.5)


def test_a_column_that_is_only_compared_holds_no_codes(save):
    design = prepare({"y": [1, 2], "x": [0, 2]}, Request("regression", "y ~ C(x > 1)")).design
    rows = design.encode(save("x\n1.1\n1.10\n0\n"), response=False).rows
    assert rows.predictors[:, 0].tolist() == [1, 1, 0]


def test_identifiers_can_be_kept_as_written(save):
    written = ["007", "NA", "12345678901234567890"]
    path = save("id,x\n" + "".join(f"{each},1\n" for each in written))
    assert whole(path, ColumnSelection(("id", "x"), verbatim=("id",))).id.tolist() == written


def test_a_last_row_that_only_resembles_a_total_is_kept(save):
    assert len(column(save("v\n" + "1\n-1\n" * 5 + "2\n2\n"))) == 12
    ratings = pd.DataFrame({"y": [1, 2], "g": ["good", "average"]})
    design = prepare(ratings, Request("regression", "y ~ g")).design
    assert len(design.encode(save("g\ngood\naverage\n"), response=False).rows) == 2


def test_a_first_accent_far_into_the_file(save):
    path = save("y,g\n" + f"1,{'a' * 100}\n" * 50_000 + "2,Île\n")
    assert tables.load(path).g.iloc[-1] == "Île"


def test_a_closing_total_is_not_fitted(save):
    sums = f"{DATA.body_mass.sum()},{DATA.größe.sum()},"
    for block_bytes in (None, 300):
        with pytest.warns(InferenceWarning, match="closing 'Total' row"):
            assert_clean(read(save(f"{TEXT}Total,{sums}\n"), block_bytes=block_bytes))
    with pytest.warns(InferenceWarning, match="closing row was left out"):
        assert len(column(save(f"{TEXT},{sums}\n"), "body_mass")) == 40
    assert column(save("g,v\nTotal,1\nPartial,2\nTotal,4\n")).tolist() == [1, 2, 4]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "a.csv", "is empty"),
        ("\n \n", "a.csv", "is empty"),
        ("", "a.xlsx", "is empty"),
        (HEAD, "a.csv", "no rows"),
        (BODY, "a.csv", "no header"),
        (TEXT + "x,#DIV/0!,1,Nord\n", "a.csv", "row 41 below the header has the text '#DIV/0!'"),
        (TEXT + "x,1,about 3,Nord\n", "a.csv", "'größe' must hold numbers, but row 41"),
        (TEXT + "x,1,3,5,Nord\n", "a.csv", "Row 41 .* 5 cell"),
        (TEXT + "x,1", "a.csv", "Row 41 .* 2 cell"),
        (TEXT + "x,1,3,nord\n", "a.csv", "both 'Nord' and 'nord'"),
        (TEXT.replace(",Nord", ',"Nord', 1), "a.csv", "quote"),
        (TEXT.replace("site", "sites"), "a.csv", "Did you mean 'sites'"),
        (TEXT.replace("note", "site"), "a.csv", "Several columns"),
        (gzip.compress(TEXT.encode())[:-30], "a.csv.gz", "can't be read"),
        (DATA.to_parquet()[:-30], "a.parquet", "can't be read"),
        (TEXT, "a.xlsx", "can't be read"),
        (bytes(range(256)) * 9, "a.csv", "encoding"),
    ],
    ids=range(17),
)
@pytest.mark.parametrize("block_bytes", [None, 300])
def test_a_bad_file_is_refused_with_the_cause(save, content, name, message, block_bytes):
    with pytest.raises(InputError, match=message):
        prepare(read(save(content, name), block_bytes=block_bytes), REQUEST).rows()


def test_bad_paths_and_options(save, tmp_path):
    path = save(TEXT)
    with pytest.raises(InputError, match="Did you mean 'data.csv'"):
        read(tmp_path / "dat.csv")
    with pytest.raises(InputError, match="folder"):
        read(tmp_path)
    for option in ("decimal", "separator", "encoding", "block_bytes", "sheet"):
        with pytest.raises(InputError, match=option):
            prepare(read(path, **{option: "wrong"}), REQUEST)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_short_file_of_symbols(save, encoding):
    for label in ("°C", "½", "€5", "é", "±", "Île", *["✅", "日本"] * (encoding != "cp1252")):
        for text in (f"y,g\n1,{label}\n", f"{label},g\n1,{label}", "y,g\n" + f"1,{label}\n" * 99):
            assert tables.load(save(text.encode(encoding))).g.iloc[-1] == label


@pytest.mark.parametrize(("label", "encoding"), [("✅", "utf-8"), ("±½°", "cp1252")])
def test_one_symbol_among_plain_rows(save, label, encoding):
    assert tables.load(save(TEXT.replace("plain", label, 1).encode(encoding))).note[0] == label


def test_a_cell_that_names_a_charset_is_just_data(save):
    assert tables.load(save("type,g\ncharset=windows-1252,Île\n")).g.tolist() == ["Île"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_the_sample_for_the_encoding_may_end_inside_a_character(save, monkeypatch, encoding):
    path = save("\ufeffy,g\n1,é語😀\n2,b\n".encode(encoding))
    for size in range(8, 28, 2):
        monkeypatch.setattr(text_files, "_SNIFFED_BYTES", size)
        assert tables.load(path).g.tolist() == ["é語😀", "b"]


def test_another_encoding_can_be_named(save):
    path = save("y,g\n1,Łódź\n2,Kraków\n".encode("cp1250"))
    assert tables.load(read(path, encoding="cp1250")).g.tolist() == ["Łódź", "Kraków"]
    with pytest.raises(InputError, match="encoding"):
        tables.load(read(path, encoding="ascii"))
