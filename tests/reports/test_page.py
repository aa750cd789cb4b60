import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from bayesaudit.errors import InputError
from bayesaudit.reports import style
from bayesaudit.reports.page import Banner, Brief, Page, Panel, embed
from tests.reports.reading import Document, drawn_words

MARKUP = '<script>alert("x")</script> & <b>'


def page_of(text):
    table = pd.DataFrame({text: [text], "verdict": [text]}, pd.Index([text], name=text))
    brief = Brief(text, "trust", text, [text], [(text, text)], table)
    panel = Panel(text, text, style.new_figure()[0], table, text)
    brief = dataclasses.replace(brief, model=Banner("caution", text, [text]))
    return Page("Fit", brief, {text: [panel], "Nothing": []})


def test_markup_in_any_field_stays_text_on_a_page_and_a_card():
    page = page_of(MARKUP)

    for document in (Document(page.html()), Document(page.brief.html())):
        assert not {"script", "b"} & set(document.tags)
        assert document.text.count(MARKUP) >= 8
    assert Document(page.html()).images[0]["alt"] == MARKUP


def test_a_section_without_panels_is_left_out():
    assert "Nothing" not in Document(page_of("a").html()).headings


def test_a_page_that_cannot_be_written_says_why(tmp_path):
    with pytest.raises(InputError, match="Can't write the page .*No such file"):
        page_of("a").write(tmp_path / "absent" / "page.html")


@settings(max_examples=10)
@given(st.text("$\\_^{}<&a語%#", min_size=1, max_size=12))
@example("$\\frac{a$")
@example("_a \\$b$")
def test_a_label_is_drawn_as_it_was_written(text):
    figure, axes = style.new_figure()
    axes.plot([0, 1], label=style.literal(text))
    style.label(axes, x=text, title=text)
    style.legend(axes)

    words = [word.lstrip("\u200b") for word in drawn_words(embed(figure).source)]

    assert words.count(text) == 3


def test_characters_that_svg_forbids_become_spaces():
    figure, axes = style.new_figure()
    style.label(axes, x="a\x00b\ufffec")

    assert "a b c" in drawn_words(embed(figure).source)


def test_a_dense_figure_stays_small():
    figure, axes = style.new_figure()
    axes.scatter(*np.random.default_rng(0).normal(size=(2, 50_000)), s=4)

    assert len(embed(figure).source) < 300_000


def test_a_figure_shows_itself_in_a_notebook_even_after_pickling():
    figure = pickle.loads(pickle.dumps(style.new_figure()[0]))

    assert figure._repr_png_().startswith(b"\x89PNG")
