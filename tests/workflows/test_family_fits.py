"""Each family's fit declares the members that it has, and has no others."""

import doctest
import inspect

import pytest

import bayesaudit as ba
from bayesaudit.workflows import family_fits
from bayesaudit.workflows.family_fits import ClassifierFit, MixtureFit, RegressionFit
from bayesaudit.workflows.results import members_of

pytestmark = pytest.mark.filterwarnings("ignore::bayesaudit.InferenceWarning")

PENGUINS = ba.example("penguins").dropna()
MASS, SPECIES = "body_mass_g ~ bill_depth_mm", "species ~ bill_depth_mm"
CASES = {
    "default": (ba.LinearRegression(MASS), "auto", RegressionFit),
    "least squares": (ba.LinearRegression(MASS), "ml", RegressionFit),
    "ridge": (ba.LinearRegression(MASS, prior=ba.priors.Ridge(1.0)), "auto", RegressionFit),
    "ARD": (ba.LinearRegression(MASS, prior=ba.priors.ARD()), "auto", RegressionFit),
    "EM": (ba.GaussianMixture(2, ["bill_depth_mm"]), "em", MixtureFit),
    "VB": (ba.GaussianMixture(2, ["bill_depth_mm"]), "vb", MixtureFit),
    "generative": (ba.GaussianClassifier(SPECIES), "auto", ClassifierFit),
    "discriminant": (ba.LinearDiscriminant(SPECIES), "auto", ClassifierFit),
}


@pytest.mark.parametrize(("model", "method", "kind"), CASES.values(), ids=CASES)
def test_a_fit_has_just_those_declared_members_that_its_family_gives(model, method, kind, tmp_path):
    fit = ba.fit(model, PENGUINS, method=method, seed=0)
    declared = {name for name in vars(kind) if not name.startswith("_")}

    for each in (fit, ba.load(fit.save(tmp_path / "fit.nc", rows=True))):
        assert type(each) is kind
        assert {name for name in declared if hasattr(each, name)} == set(members_of(each))
        assert declared.intersection(dir(each)) == set(members_of(each))


def test_every_verb_hands_back_the_familys_class():
    model = ba.LinearRegression(MASS)
    audit = ba.audit(model, PENGUINS, methods=["laplace"], seed=0)
    compared = ba.compare({"only": model}, PENGUINS).fits["only"]
    fits = [audit.reference, audit.fits["laplace"], compared, compared.update(PENGUINS)]

    assert {type(fit) for fit in fits} == {RegressionFit}


def test_a_misspelt_member_suggests_the_right_one():
    fit = ba.fit(ba.LinearRegression(MASS), PENGUINS, method="ml")

    with pytest.raises(AttributeError, match="residual_sd"):
        _ = fit.residuals_sd


@pytest.mark.parametrize(
    "method",
    [
        method
        for _, kind in inspect.getmembers(family_fits, inspect.isclass)
        if ba.Fit in kind.__bases__
        for name, method in inspect.getmembers(kind, inspect.isfunction)
        if name in vars(kind)
    ],
)
def test_a_familys_method_has_an_example_that_runs(method):
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(method), {"ba": ba}, "", None, 0)
    result = doctest.DocTestRunner().run(example)

    assert result.attempted
    assert not result.failed
