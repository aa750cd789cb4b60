import csv
import io
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesaudit as ba
from bayesaudit.cli.outputs import write_csv


def saved(run, formula, *options):
    assert (
        run("fit", "penguins.csv", "--formula", formula, "--save", "fit.nc", *options).status == 0
    )
    return ba.load("fit.nc")


def predicted(run, *options):
    outcome = run("predict", "fit.nc", "penguins.csv", *options)
    assert outcome.status == 0, outcome.err
    return pd.read_csv(io.StringIO(outcome.out))


def test_predictions_keep_every_row_and_every_digit(run):
    fit = saved(run, "body_mass_g ~ flipper_length_mm + sex")

    table = predicted(run, "--interval", 0.8, "--keep", "island")

    penguins = ba.example("penguins")
    expected = pd.concat([penguins["island"], fit.predict(penguins, 0.8)], axis=1)
    pd.testing.assert_frame_equal(table, expected, check_exact=True)
    assert table["mean"].isna().sum() == 11


def test_several_outputs_have_one_header_row_with_a_name_for_each_column(run):
    fit = saved(run, "body_mass_g + bill_depth_mm ~ sex")

    table = predicted(run)

    assert table.shape == (344, 8)
    expected = fit.predict("penguins.csv")["upper", "bill_depth_mm"]
    np.testing.assert_array_equal(table["upper[bill_depth_mm]"], expected)


def test_blocks_are_written_as_they_come_under_one_header(tmp_path):
    blocks = []

    def made():
        for start in range(5):
            assert sum(block() is not None for block in blocks) <= 1
            table = pd.DataFrame({"label": pd.array([start, None])})
            blocks.append(weakref.ref(table))
            yield table

    write_csv(made(), str(tmp_path / "out.csv"))

    labels = pd.read_csv(tmp_path / "out.csv")["label"]
    assert list(labels[::2]) == [0, 1, 2, 3, 4]
    assert labels.isna().sum() == 5


def test_a_bad_row_in_a_late_block_leaves_the_old_output_alone(tmp_path):
    def made():
        yield pd.DataFrame({"mean": [1.0], "sd": [2.0]})
        raise ba.InputError("a new category")

    (path := tmp_path / "out.csv").write_text("old")
    with pytest.raises(ba.InputError):
        write_csv(made(), str(path))

    assert path.read_text() == "old"


def test_kept_identifiers_are_copied_as_written(run):
    saved(run, "body_mass_g ~ sex")
    Path("new.csv").write_text("id,sex\n007,male\n12345678901234567890,female\nNA,male\n")

    lines = run("predict", "fit.nc", "new.csv", "--keep", "id").out.splitlines()

    assert [row[0] for row in csv.reader(lines)] == ["id", "007", "12345678901234567890", "NA"]


def test_decisions_flip_where_the_loss_matrix_says_and_doubtful_rows_are_rejected(run):
    saved(run, "sex ~ body_mass_g + bill_depth_mm", "--family", "gaussian-classifier")
    Path("loss.csv").write_text(";male;female\nmale;0;9\nfemale;1;0\n", encoding="utf-8-sig")

    table = predicted(run, "--loss", "loss.csv", "--reject-below", 0.6).dropna(subset="p[male]")

    is_doubtful = table["p[male]"].between(0.4, 0.6)
    decided = table[~is_doubtful]
    assert is_doubtful.any()
    assert table["decision"].isna().equals(is_doubtful)
    assert list(decided["decision"]) == list(np.where(decided["p[male]"] > 0.1, "male", "female"))


def test_a_discriminant_writes_labels_alone(run):
    fit = saved(run, "species ~ bill_length_mm", "--family", "discriminant")

    table = predicted(run)

    assert list(table) == ["decision"]
    assert list(table["decision"].dropna()) == list(fit.predict("penguins.csv").dropna())
    assert len(table) == 344


@pytest.mark.parametrize(
    ("family", "formula", "options", "cause"),
    [
        ("linear", "body_mass_g ~ sex", "--reject-below 0.5", "--reject-below"),
        ("linear", "body_mass_g ~ sex", "--keep iland", "Did you mean 'island'"),
        ("linear", "body_mass_g ~ sex", "--out fit.nc", "would overwrite"),
        ("generative", "sex ~ body_mass_g", "--interval 2", "--interval"),
        ("generative", "sex ~ body_mass_g", "--loss absent.csv", "absent.csv"),
        ("generative", "sex ~ body_mass_g", "--loss fit.nc", "not a UTF-8 CSV"),
        ("generative", "sex ~ body_mass_g", "--loss penguins.csv", "a row for each true class"),
    ],
)
def test_bad_input_to_predict_exits_with_2(run, family, formula, options, cause):
    saved(run, formula, "--family", family)

    outcome = run("predict", "fit.nc", "penguins.csv", *options.split())

    assert (outcome.status, outcome.out, len(outcome.err.splitlines())) == (2, "", 1)
    assert cause in outcome.err


@pytest.mark.parametrize(
    ("saving", "reporting", "is_checked"),
    [((), (), False), (("--save-rows",), (), True), ((), ("--data", "penguins.csv"), True)],
)
def test_a_report_has_the_rows_only_on_request(run, saving, reporting, is_checked):
    saved(run, "body_mass_g ~ 1", *saving)

    assert run("report", "fit.nc", "--html", "page.html", *reporting).status == 0
    assert ("LOO-PIT" in Path("page.html").read_text(encoding="utf-8")) == is_checked


def test_no_written_cell_is_a_spreadsheets_formula(tmp_path):
    cells = ["=1+1", "@SUM(A1)", "+a", "-2+3", " =x", "\t=x", "a\r=1", "-1.5", "-", "Größe"]
    table = pd.DataFrame({"=name": pd.Categorical(cells), "value": -1.0})

    write_csv([table], str(tmp_path / "out.csv"))

    with open(tmp_path / "out.csv", encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "value"]
    assert [row[0] for row in rows] == [f"'{cell}" for cell in cells[:6]] + cells[6:]
    assert {row[1] for row in rows} == {"-1"}


def test_a_closed_pipe_ends_the_command_quietly(run):
    saved(run, "body_mass_g ~ 1")
    command = [sys.executable, "-m", "bayesaudit", "predict", "fit.nc", "penguins.csv"]

    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_predictions_replace_earlier_ones_but_not_the_training_data(run):
    run("fit", "penguins.csv", "--formula", "body_mass_g ~ sex", "--save", "fit.nc")
    Path("new.csv").write_bytes(before := Path("penguins.csv").read_bytes())

    for keep in ("species", "island"):
        assert run("predict", "fit.nc", "new.csv", "--keep", keep, "--out", "out.csv").status == 0
    refused = [
        run("predict", "fit.nc", "new.csv", "--out", "penguins.csv"),
        run("report", "fit.nc", "--html", "penguins.csv"),
    ]

    assert Path("out.csv").read_text().startswith("island,mean")
    assert all(each.status == 2 and "would overwrite" in each.err for each in refused)
    assert Path("penguins.csv").read_bytes() == before
