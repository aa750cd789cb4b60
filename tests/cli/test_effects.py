"""``bayesaudit effects``, and ``predict --mean``."""

import html
import io
import re
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesaudit as ba

FORMULA = "body_mass_g ~ species * sex + flipper_length_mm"
COMMAND = ("effects", "penguins.csv", "--formula", FORMULA)


@pytest.fixture(scope="module")
def fit():
    return ba.fit(ba.LinearRegression(FORMULA), ba.example("penguins").dropna())


def table(outcome):
    return pd.DataFrame(outcome.json["table"]).T


def test_it_gives_the_librarys_tables(run, fit):
    assert_allclose(table(run(*COMMAND, "--json")), fit.effects())
    found = table(run(*COMMAND, "--of", "sex", "--by", "species", "--interval", 0.8, "--json"))
    assert found.index[0] == "sex, male - female, Adelie"
    assert_allclose(found, fit.effects("sex", "species", interval=0.8))
    found = table(run(*COMMAND, "--means", "--of=sex", "--at=flipper_length_mm=190,210", "--json"))
    assert_allclose(found, fit.marginal_means("sex", {"flipper_length_mm": [190, 210]}))
    found = table(run(*COMMAND, "--hypothesis", "sex[T.male] = 500", "--json"))
    expected = fit.hypothesis("sex[T.male] = 500").bayes_factor
    assert found["bayes_factor"].item() == pytest.approx(expected)


def test_it_prints_words_and_writes_a_page_with_a_plot_and_the_call(run):
    outcome = run(*COMMAND, "--scale", "ratio", "--html", "effects.html")
    assert "sex: male vs female" in outcome.out
    assert "Ratio of body_mass_g, with 95% credible intervals." in outcome.out
    assert "data:image/svg" in (markup := Path("effects.html").read_text())
    *fitting, call = html.unescape(re.search("<pre>(.*)</pre>", markup, re.S)[1]).splitlines()
    with pytest.warns(ba.InferenceWarning, match="left out"):
        exec("\n".join(fitting), scope := {})
    assert f"{eval(call, scope)['lower'].iloc[0]:.4f}" in outcome.out


def test_a_saved_fit_answers_when_it_is_handed_rows(run, fit):
    fit.save("fit.nc")
    assert_allclose(table(run("effects", "penguins.csv", "--fit=fit.nc", "--json")), fit.effects())
    refused = run("effects", "--fit", "fit.nc")
    assert (refused.status, "Pass them as data" in refused.err) == (2, True)
    assert "--prior does not go" in run("effects", "--fit=fit.nc", "--prior=JZS()").err
    means = pd.read_csv(io.StringIO(run("predict", "fit.nc", "penguins.csv", "--mean").out))
    assert_allclose(means, fit.predict(ba.example("penguins"), kind="mean"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--of", "Sex"], "Did you mean 'sex'"),
        (["--at", "sex"], "such as x=1,2"),
        (["--at", "sex=male", "--at", "sex=female"], "twice"),
        (["--means", "--scale", "ratio"], "--scale does not go with --means"),
        (["--fit", "fit.nc"], "not allowed with"),
    ],
)
def test_a_bad_question_gets_one_message(run, words, message):
    outcome = run(*COMMAND, *words)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
