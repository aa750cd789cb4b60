"""The manual is true: its code runs and prints what is shown, and its links lead somewhere."""

import inspect
import math
import pkgutil
import re
import runpy
import warnings
from pathlib import Path

import pytest

import bayesaudit as ba
from docs.refresh import ANALYSES, OUTPUT, blocks, run

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/**/*.md"))]
NUMBER = r"-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]\d+)?"
# The stacking weights of models that predict alike are noise.
UNSTEADY = {"ess_bulk", "ess_tail", "r_hat", "mcse_mean", "seconds", "weight"}


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def value(figure):
    return float(figure.replace(",", ""))


def last_digit(figure):
    digits, _, exponent = figure.partition("e")
    return 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2]))


def sampling_error(column, row):
    """About four standard errors of the gap between two runs of 1,000 effective draws."""
    if column in UNSTEADY:
        return math.inf
    if column in ("lower", "upper"):
        return abs(row[column] - row["mean"]) / 4
    if column in ("mean", "sd"):
        return row["sd"] / 5
    return min(max(abs(row[column]) / 5, 1 if column in ("elpd_diff", "dse") else 0.1), 5)


def figures(output):
    """Each number that was printed, with its sampling error."""
    columns = []
    for line in output.splitlines():
        found, cells = re.findall(NUMBER, line), line.removesuffix("trust").removesuffix("reject")
        if header := re.search(r" (mean|mean_error|elpd)  [a-z_ ]+$", line):
            columns = header[0].removesuffix("verdict").split()
        if columns and re.search(rf"( +{NUMBER}){{{len(columns)}}} *$", cells):
            row = dict(zip(columns, map(value, found[-len(columns) :]), strict=True))
            errors = [0] * (len(found) - len(row)) + [sampling_error(each, row) for each in row]
        elif "The chains converged" in line:
            errors = [math.inf] * len(found)
        else:
            errors = [max(abs(value(each)) / 5, 0.1) * ("." in each) for each in found]
        yield from zip(found, errors, strict=True)


def wrong_figures(shown, printed, *, is_sampled):
    pairs = zip(figures(shown), re.findall(NUMBER, printed), strict=True)
    return [
        (old, new)
        for (old, error), new in pairs
        if abs(value(old) - value(new)) > 1.01 * last_digit(old) + (error if is_sampled else 0)
    ]


def is_among(figure, text):
    """Whether the text has a number that rounds to it. A sentence may drop a sign, or use %."""
    return any(
        abs(abs(value(each)) * unit - value(figure)) <= 0.501 * last_digit(figure)
        for each in re.findall(NUMBER, text)
        for unit in (1, 100)
    )


def stray(caught):
    """Bambi's own calls warn of what it uses of pandas and xarray."""
    others = (each for each in caught if Path(each.filename).parent.name != "bambi")
    return [str(each.message) for each in others if each.category is not ba.InferenceWarning]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=name_of)
@pytest.mark.slow
def test_every_block_runs_cleanly_and_prints_what_is_shown(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    with warnings.catch_warnings(record=True, action="always") as caught:
        outputs = run(page)

    assert stray(caught) == []
    if page in ANALYSES:  # After a deliberate change, run `make docs-refresh`.
        text = page.read_text(encoding="utf-8")
        shown, printed = "".join(OUTPUT.findall(text)), "".join(outputs)
        assert re.sub(NUMBER, "#", shown).split() == re.sub(NUMBER, "#", printed).split()
        assert wrong_figures(shown, printed, is_sampled="seed=" in text) == []
        assert (tmp_path / f"{page.stem}.png").exists()


def test_a_figure_beyond_sampling_error_is_noticed():
    table = "   mean    sd  lower  upper  ess_bulk\nx  {}  1.00  3.04  6.96  {}\n".format
    shown = table("5.00", 900)

    assert wrong_figures(shown, table("5.10", 4000), is_sampled=True) == []
    assert wrong_figures(shown, table("5.30", 900), is_sampled=True) == [("5.00", "5.30")]
    assert wrong_figures(shown, table("5.02", 900), is_sampled=False) == [("5.00", "5.02")]


@pytest.mark.parametrize("page", ANALYSES, ids=name_of)
def test_an_analysis_reaches_its_sentence_in_five_lines(page):
    text = page.read_text(encoding="utf-8")
    _, *analysis, _ = blocks(page)  # The first writes the file, and the last draws.
    code, output = "".join(analysis), "".join(OUTPUT.findall(text))
    sentence = " ".join(re.findall(r"^> (.*)", text, re.MULTILINE)).replace("95%", "")
    intervals = re.findall(rf"({NUMBER}) to −?({NUMBER})", sentence)
    reported = re.findall(NUMBER, sentence)

    assert len([line for line in code.splitlines() if line]) <= 5
    assert reported
    assert [each for each in reported if not is_among(each, output + code)] == []
    for ends in intervals:
        assert any(all(is_among(end, line) for end in ends) for line in output.splitlines()), ends


def test_the_reference_has_every_public_name_and_method():
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    entries = re.findall(r"^::: (\S+)\n(?:\s+options:\s+members: \[(.*?)\])?", text, re.M | re.S)
    listed = {pkgutil.resolve_name(path): re.findall(r"\w+", names) for path, names in entries}
    public = [getattr(ba, name) for name in ba.__all__ if name != "priors"]
    public += [getattr(ba.priors, name) for name in ba.priors.__all__]
    assert [each for each in [*public, *ba.Fit.__subclasses__()] if each not in listed] == []

    for kind in filter(inspect.isclass, listed):
        shown = {name for base in kind.__mro__ for name in listed.get(base, ())}
        # Those that users call are the ones with numpydoc sections.
        for name, member in inspect.getmembers(kind, inspect.isfunction):
            is_ours = member.__module__.startswith("bayesaudit") and not name.startswith("_")
            if is_ours and "\n---" in (inspect.getdoc(member) or ""):
                assert name in shown, f"{kind.__name__}.{name}"
        assert [name for name in listed[kind] if not hasattr(kind, name)] == []


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
@pytest.mark.slow
def test_every_example_runs_and_leaves_a_picture_or_a_page(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    with warnings.catch_warnings(record=True, action="always") as caught:
        runpy.run_path(str(script), run_name="__main__")

    assert stray(caught) == []
    assert {path.suffix for path in tmp_path.rglob("*")} & {".png", ".html"}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text(encoding="utf-8"))

    assert [target for target in targets if not (page.parent / target).exists()] == []
