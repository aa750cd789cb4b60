import arviz as az
import numpy as np
import pandas as pd
import pytest

import bayesaudit as ba

MODEL = ba.LinearRegression("body_mass_g ~ flipper_length_mm + species")
PENGUINS = ba.example("penguins")
COMPLETE = PENGUINS.dropna()


def test_missing_rows_are_counted_and_keep_their_place_in_predictions():
    with pytest.warns(ba.InferenceWarning, match="2 of 344 rows") as caught:
        fit = ba.fit(MODEL, PENGUINS)

    assert caught[0].filename == __file__
    assert (fit.n_rows, fit.n_dropped) == (342, 2)
    predicted = fit.predict(PENGUINS[::-1])
    assert predicted.index.equals(PENGUINS.index[::-1])
    assert predicted["mean"].isna().equals(PENGUINS["flipper_length_mm"][::-1].isna())


def test_arviz_finds_the_same_diagnostics_and_loo():
    fit, exact = ba.fit(MODEL, COMPLETE, method="nuts", seed=0), ba.fit(MODEL, COMPLETE)
    tree = fit.to_arviz()

    columns = ["mean", "sd", "ess_bulk", "r_hat"]
    expected = az.summary(tree, round_to="none")[columns].to_numpy()
    assert fit.summary()[columns].to_numpy() == pytest.approx(expected, rel=1e-3)
    assert fit.loo().elpd == pytest.approx(az.loo(tree).elpd, abs=0.01)
    compared = az.compare({"nuts": fit.loo(), "exact": exact.loo()}, round_to="none")
    assert compared["elpd_diff"].abs().max() < 0.2


def test_large_groups_are_made_only_on_request():
    fit = ba.fit(ba.GaussianMean(), np.random.default_rng(0).normal(size=5001))

    assert set(fit.to_arviz().children) == {"posterior", "log_prior", "observed_data"}
    assert fit.to_arviz(log_likelihood=True)["log_likelihood"].sizes["row"] == 5001


def test_too_short_a_run_is_not_trusted():
    with pytest.warns(ba.InferenceWarning, match="effective draws"):
        fit = ba.fit(MODEL, COMPLETE, method="nuts", draws=10, chains=2, seed=0)

    assert fit.verdict == "reject"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ba.fit(MODEL), "needs data"),
        (lambda: ba.fit("y ~ x", COMPLETE), "LinearRegression"),
        (lambda: ba.fit(MODEL, COMPLETE, method="gibbs"), "that work are 'exact'"),
        (lambda: ba.fit(MODEL, COMPLETE, method="nuts", draw=5), "Did you mean 'draws'"),
        (lambda: ba.fit(MODEL, COMPLETE, method="nuts", chains=0), "chains"),
        (lambda: ba.fit(MODEL, COMPLETE, seed=-1), "seed"),
        (lambda: ba.fit(MODEL, COMPLETE).summary(95), "interval"),
        (lambda: ba.fit(MODEL, COMPLETE).predict_proba(COMPLETE), "Use predict"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ba.InputError, match=message):
        call()


@pytest.mark.parametrize("name", ["rng", "problem"])
def test_an_option_named_as_an_inner_argument_is_refused_like_any_other(name):
    with pytest.raises(ba.InputError, match=f"no option '{name}'"):
        ba.fit(MODEL, COMPLETE, **{name: 1})


def test_a_long_table_is_predicted_in_pieces_with_the_same_result(monkeypatch):
    labelled = COMPLETE.assign(heavy=(COMPLETE["body_mass_g"] > 4000).astype(int))
    classifier = ba.fit(ba.GaussianClassifier("heavy ~ flipper_length_mm"), labelled)
    regression, new = ba.fit(MODEL, COMPLETE), labelled.copy()
    new.loc[new.index[:120], "flipper_length_mm"] = np.nan
    members = [regression.predict, regression.log_density]
    members += [classifier.predict, classifier.predict_proba]
    whole = [member(new) for member in members]

    monkeypatch.setattr("bayesaudit.data.dataset.BLOCK_CELLS", 100)

    for member, expected in zip(members, whole, strict=True):
        pd.testing.assert_frame_equal(pd.DataFrame(member(new)), pd.DataFrame(expected), rtol=1e-9)
