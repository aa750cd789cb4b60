"""The manual is true: its code runs, and its links lead somewhere."""

import re
import runpy
import warnings
from pathlib import Path

import pytest

import bayesaudit as ba

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def stray(caught):
    """Bambi's own calls warn of what it uses of pandas and xarray."""
    others = (each for each in caught if Path(each.filename).parent.name != "bambi")
    return [str(each.message) for each in others if each.category is not ba.InferenceWarning]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name
)
def test_every_block_runs_with_no_stray_warning(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}

    with warnings.catch_warnings(record=True, action="always") as caught:
        for block in blocks(page):
            exec(compile(block, page.name, "exec"), namespace)

    assert stray(caught) == []


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_every_example_runs_and_leaves_a_picture_or_a_page(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    with warnings.catch_warnings(record=True, action="always") as caught:
        runpy.run_path(str(script), run_name="__main__")

    assert stray(caught) == []
    assert {path.suffix for path in tmp_path.rglob("*")} & {".png", ".html"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text())

    assert [target for target in targets if not (page.parent / target).exists()] == []
