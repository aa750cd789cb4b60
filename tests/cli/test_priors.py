"""``--prior``."""

import math

import pytest

import bayesaudit as ba
from bayesaudit.cli.priors import prior_of

FORMULA = "bill_depth_mm ~ species + year"


def test_compare_gives_each_model_the_names_that_it_has(run):
    formulas = FORMULA, "bill_depth_mm ~ species"
    priors = {"year": ba.priors.Normal(-0.1, sd=0.2)}, None
    models = {f: ba.LinearRegression(f, prior=p) for f, p in zip(formulas, priors, strict=True)}
    expected = ba.compare(models, ba.example("penguins").dropna(subset="bill_depth_mm"))
    command = "compare", "penguins.csv", *(f"--formula={each}" for each in formulas), "--json"

    found = run(*command, "--prior", "year=Normal(-0.1, sd=0.2)").json["bayes_factor"]

    factor = expected.bayes_factor(found["for"], found["against"])
    assert found["log"]["as given"] == pytest.approx(math.log(factor))
    assert "Did you mean 'year'" in run(*command, "--prior", "yeer=Normal(0, sd=1)").err


def test_a_prior_may_be_whole_or_named():
    whole = prior_of(["Normal(mean=0, sd=[1, 2], noise=HalfNormal(3))"])
    named = prior_of(["sd(Intercept | g) = Exponential(rate=2)", "bs(x, df=4)=Normal(0, 9)"])

    assert (whole.sd.tolist(), whole.noise) == ([1, 2], ba.priors.HalfNormal(3))
    assert named["sd(Intercept | g)"] == ba.priors.Exponential(2)
    assert named["bs(x, df=4)"].sd == 3


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["print(1)"], "no prior"),
        (["x=Normal(0, sd=len('ab'))"], "no prior"),
        (["x=Normal(0, sd=a)"], "plain numbers"),
        (["x=Normal(0, sigma=1)"], "sigma"),
        (["JZS"], "plain numbers"),
        (["JZS()", "x=Normal(0, 1)"], "Repeat"),
    ],
)
def test_nothing_else_is_run(texts, message):
    with pytest.raises(ba.InputError, match=message):
        prior_of(texts)
