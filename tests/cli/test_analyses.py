import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesaudit as ba

FORMULA = "body_mass_g ~ flipper_length_mm + species"
FIT = ("fit", "penguins.csv", "--formula", FORMULA)


def test_fit_prints_the_librarys_numbers_and_warns_on_standard_error(run):
    outcome = run(*FIT, "--json", "--interval", 0.5, "--html", "fit.html")
    with pytest.warns(ba.InferenceWarning):
        fit = ba.fit(ba.LinearRegression(FORMULA), "penguins.csv")

    result = outcome.json
    assert (result["method"], result["n_rows"], result["verdict"]) == ("exact", 342, "trust")
    assert result["log_evidence"] == fit.log_evidence().value
    assert result["summary"] == fit.summary(0.5).to_dict("index")
    assert "warning: 2 of 344 rows were left out" in outcome.err
    assert FORMULA in Path("fit.html").read_text(encoding="utf-8")


def test_what_a_point_estimate_lacks_is_null(run):
    result = run(*FIT, "--method", "map", "--json").json

    assert result["log_evidence"] is None
    assert result["summary"]["Intercept"]["sd"] is None


def test_the_same_seed_gives_the_same_text(run):
    first, again, other = (run(*FIT, "--method", "nuts", "--seed", seed).out for seed in (1, 1, 2))

    assert first == again != other
    assert first.index("Trust") < first.index("r_hat")


def test_a_small_fit_imports_nothing_heavy(run):
    command = [sys.executable, "-X", "importtime", "-m", "bayesaudit", *FIT]

    done = subprocess.run(command, capture_output=True, text=True, check=True)

    imported = set(re.findall(r"\| +([\w.]+)", done.stderr))
    assert "pandas" in imported
    assert not imported & {"matplotlib", "numba", "pymc", "xarray", "jinja2", "sklearn"}
    assert not imported & {"scipy.stats", "scipy.optimize"}
    assert "flipper_length_mm" in done.stdout


def test_audit_gives_a_verdict_for_each_method(run):
    words = ("audit", *FIT[1:], "--methods", "advi,fullrank_advi,map", "--seed", 0, "--json")

    table = run(*words).json["table"]

    assert [row["verdict"] for row in table.values()] == ["reject", "trust", "caution"]
    assert table["map"]["sd_ratio"] is None


def test_audit_runs_a_script_and_keeps_its_prints_out_of_the_json(run):
    Path("observed.py").write_text("VALUES = [1.0, 2.0, 3.0]")
    Path("mine.py").write_text(
        "import pymc as pm\n"
        "from observed import VALUES\n"
        "print('building')\n"
        "with pm.Model() as model:\n"
        "    pm.Normal('y', pm.Normal('mu', 0, 1), 1, observed=VALUES)\n"
        "if __name__ == '__main__':\n"
        "    raise SystemExit('The main block ran.')\n"
    )

    outcome = run(
        "audit", "--model", "mine.py:model", "--methods", "laplace", "--json", "--seed", 0
    )

    # y is N(0, I + 11ᵀ), whose determinant is 4 and whose quadratic form here is 14 − 36/4.
    exact = -1.5 * np.log(2 * np.pi) - np.log(4) / 2 - 5 / 2
    assert outcome.json["table"]["laplace"]["log_evidence"] == pytest.approx(exact, abs=1e-4)
    assert "building" in outcome.err


def test_a_pymc_models_fit_is_saved_and_reported_without_the_model(run):
    Path("mean.py").write_text(
        "import pymc as pm\nwith pm.Model() as model:\n"
        "    pm.Normal('y', pm.Normal('level'), observed=[1.0, 2.0, 3.0])\n"
    )

    fitted = run("fit", "--model", "mean.py:model", "--save", "fit.nc")
    reported = run("report", "fit.nc", "--html", "fit.html")

    assert (fitted.status, reported.status) == (0, 0)
    assert ba.load("fit.nc").summary().loc["level", "mean"] == pytest.approx(6 / 4)
    assert "level" in Path("fit.html").read_text()


def test_compare_tries_each_family_on_each_formula(run):
    families = ("--family", "logistic", "--family", "gaussian_classifier")
    formulas = (
        "--formula",
        "sex ~ bill_length_mm",
        "--formula",
        "sex ~ body_mass_g + bill_depth_mm",
    )

    result = run("compare", "penguins.csv", *families, *formulas, "--seed", 0, "--json").json

    assert len(result["table"]) == 4
    assert result["best"] == next(iter(result["table"]))
    assert result["best"].endswith(": sex ~ body_mass_g + bill_depth_mm")


def test_cluster_finds_two_groups_and_writes_a_row_for_each_row(run):
    rng = np.random.default_rng(0)
    group = np.arange(80) % 2
    data = pd.DataFrame(
        {"id": np.arange(80), "a, b": rng.normal(10 * group), "c": rng.normal(size=80)}
    )
    data.loc[3, "c"] = np.nan
    data.to_csv("points.csv", index=False)
    words = ("--columns", '"a, b",c', "--components", "1-2", "--keep", "id", "--seed", 0, "--json")

    result = run("cluster", "points.csv", *words, "--out", "out.csv", "--save", "best.nc").json

    written = pd.read_csv("out.csv")
    assert (result["best"], result["components"], set(result["table"])) == ("2", 2, {"1", "2"})
    assert list(written) == ["id", "cluster", "p[0]", "p[1]"]
    np.testing.assert_array_equal(written["cluster"], np.where(data["c"].isna(), np.nan, group))
    np.testing.assert_allclose(written.drop(3)[["p[0]", "p[1]"]].sum(axis=1), 1)
    assert (
        run("predict", "best.nc", "points.csv", "--keep", "id").out == Path("out.csv").read_text()
    )


def test_a_reading_option_settles_an_ambiguous_file(run):
    Path("marks.csv").write_text("y;x\n1,250;1\n2,500;2\n3,125;3\n5,000;4\n")
    words = ("fit", "marks.csv", "--formula", "y ~ 1", "--method", "ml", "--json")

    assert "--decimal" in run(*words).err
    mean = run(*words, "--decimal", ",").json["summary"]["Intercept"]["mean"]
    assert mean == pytest.approx(11.875 / 4)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("", "required: COMMAND"),
        ("fit penguins.csv", "--formula --model is required"),
        ("fit --formula y~x", "needs DATA"),
        ("fit absent.csv --formula y~x", "no file 'absent.csv'"),
        ("fit penguins.csv --formula body_mas_g~1", "Did you mean 'body_mass_g'"),
        ("fit penguins.csv --formula body_mass_g~1 --method magic", "'exact'"),
        ("fit penguins.csv --formula body_mass_g~1 --draws 5", "no option 'draws'"),
        ("fit penguins.csv --formula body_mass_g~1 --seed -1", "seed must be"),
        ("fit penguins.csv --formula body_mass_g~1 --interval 95", "--interval must"),
        ("fit penguins.csv --formula body_mass_g~1 --family poison", "poisson"),
        ("fit penguins.csv --formula body_mass_g~1 --html absent/page.html", "no folder 'absent'"),
        ("fit penguins.csv --formula body_mass_g~1 --html .", "is a folder"),
        ("fit penguins.csv --formula body_mass_g~1 --save ./penguins.csv", "would overwrite"),
        ("fit penguins.csv --formula body_mass_g~1 --save-rows", "needs --save"),
        ("audit --model mine.py", "FILE.py:NAME"),
        ("audit --model absent.py:model", "no script 'absent.py'"),
        ("audit --model mine.py:modle", "Its models are 'model'"),
        ("audit --model mine.py:broken", "failed at line 4: ZeroDivisionError"),
        ("compare penguins.csv --formula body_mass_g~1", "two different models"),
        ("cluster penguins.csv --components 3-1", "such as 3, 2,4 or 1-6"),
        ("cluster penguins.csv --components 1-999999999", "from 1 to 1000"),
        ("cluster penguins.csv --columns year --covariance round", "'spherical'"),
        ("predict penguins.csv penguins.csv", "penguins.csv"),
        ("report absent.nc --html page.html", "no file 'absent.nc'"),
        ("demo --out penguins.csv", "Can't make the folder"),
    ],
)
def test_bad_input_exits_with_2_and_one_message(run, command, cause):
    Path("mine.py").write_text(
        "import bayesaudit as ba\nmodel = ba.GaussianMean()\ndef broken():\n    return 1 / 0\n"
    )

    outcome = run(*command.split())

    assert (outcome.status, outcome.out) == (2, "")
    assert len(outcome.err.splitlines()) == 1
    assert cause in outcome.err


def test_the_manuals_commands_run(run):
    manual = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text(encoding="utf-8")
    for block in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(block, {"Path": Path})
    commands = re.findall(r"^\$ bayesaudit (.*)", manual, re.MULTILINE)

    assert len(commands) > 5
    for command in commands:
        assert (outcome := run(*shlex.split(command))).status == 0, outcome.err


@pytest.mark.slow
def test_the_demo_prints_each_step_and_writes_its_pages(run):
    outcome = run("demo")

    assert (outcome.status, outcome.err) == (0, "")
    assert re.search(r"^advi .* reject$", outcome.out, re.MULTILINE)
    assert re.search(r"^nuts .* trust$", outcome.out, re.MULTILINE)
    assert re.search(r"^pymc.advi .* reject$", outcome.out, re.MULTILINE)
    assert re.search(r"^3 components", outcome.out, re.MULTILINE)
    pages = {page.stem for page in Path("bayesaudit-demo").glob("*.html")}
    assert pages == {"fit", "audit", "audit-pymc", "audit-mean", "compare", "clusters"}


def test_a_comparisons_caution_is_printed_once(run):
    formulas = ("body_mass_g ~ year", "body_mass_g ~ year + I(2 * year)")
    words = ("compare", "penguins.csv", "--formula", formulas[0], "--formula", formulas[1])

    text, as_json = run(*words), run(*words, "--json")

    assert (text.out + text.err).count("is judged") == as_json.err.count("is judged") == 1


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (FIT, 0),
        ((*FIT, "--method", "map"), 1),
        (("audit", *FIT[1:], "--methods", "fullrank_advi", "--seed", 0), 0),
        (("audit", *FIT[1:], "--methods", "fullrank_advi,advi", "--seed", 0), 1),
        (("compare", *FIT[1:], "--formula", "body_mass_g ~ species"), 0),
        (("cluster", "penguins.csv", "--columns", "body_mass_g", "--components", 1), 0),
    ],
)
def test_strict_fails_unless_the_verdict_is_trust(run, words, status):
    outcome = run(*words, "--strict")

    assert (outcome.status, "--strict: the verdict is" in outcome.err) == (status, bool(status))
    assert outcome.out


def test_strict_fails_on_a_doubtful_saved_fit_and_still_writes_its_page(run):
    assert run(*FIT, "--method", "map", "--save", "point.nc").status == 0

    assert run("report", "point.nc", "--html", "point.html", "--strict").status == 1
    assert Path("point.html").exists()


def test_a_glm_takes_its_family_link_and_frequencies(run):
    Path("doses.csv").write_text("dose,died,n\n1,no,9\n1,yes,1\n2,no,5\n2,yes,5\n3,no,1\n3,yes,9\n")
    given = ["--family", "bernoulli", "--link", "probit", "--frequencies", "n", "--seed", 0]
    model = ba.GLM("died ~ dose", family="bernoulli", link="probit", frequencies="n")

    found = run("fit", "doses.csv", "--formula", "died ~ dose", *given, "--json").json

    expected = ba.fit(model, "doses.csv", seed=0).summary()
    assert found["summary"]["dose"]["mean"] == pytest.approx(expected.loc["dose", "mean"])
    wrong = ["--family", "negative-binomial", "--link", "probit"]
    refused = run("fit", "doses.csv", "--formula", "n ~ dose", *wrong)
    assert (refused.status, "'log'" in refused.err) == (2, True)
