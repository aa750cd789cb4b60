"""What a PyMC user passes by habit."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesaudit as ba
from bayesaudit.workflows.pages.marginals import first_positions

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(5, 1, 120), "y": RNG.normal(size=120), "z": RNG.random(120)})
LINE = ba.LinearRegression("y ~ x")


def regression(rows=120):
    x, y = np.resize(DATA["x"], rows), np.resize(DATA["y"], rows)
    with pm.Model() as model:
        effects = pm.Normal("effects", 0, 0.1, shape=40)[np.arange(rows) % 40]
        mu = pm.Deterministic("mu", pm.Normal("level") + pm.Normal("slope") * x + effects)
        pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=y)
    return model


@pytest.fixture(scope="module")
def model():
    return regression()


def test_random_seed_is_the_seed():
    fit = ba.fit(LINE, DATA, method="nuts", random_seed=3)

    assert fit.sample(5, random_seed=1).equals(
        ba.fit(LINE, DATA, method="nuts", seed=3).sample(5, seed=1)
    )
    assert (
        ba.fit(LINE, DATA, random_seed=[1, 2]).seed != ba.fit(LINE, DATA, random_seed=[1, 3]).seed
    )


@pytest.mark.parametrize("verb", [ba.fit, ba.audit, ba.compare, ba.cross_validate, ba.calibrate])
def test_both_names_of_the_seed_are_refused(verb):
    with pytest.raises(ba.InputError, match="only one"):
        verb(LINE, DATA, seed=0, random_seed=0)


def test_the_enclosing_model_is_the_default(model):
    with model:
        assert ba.fit(random_seed=0).model is model
        assert pm.modelcontext(None) is model
    with pytest.raises(ba.InputError, match="No model was given"):
        ba.fit()


@pytest.mark.parametrize("name", ["", "named"])
def test_nothing_is_added_to_the_enclosing_model(name):
    models = [LINE, ba.LinearRegression("y + z ~ x"), ba.GaussianMixture(2, ["x"])]
    alone = [set(each.to_pymc(DATA).named_vars) for each in models]

    with pm.Model(name, coords={"row": [0]}) as outer:
        inside = [set(each.to_pymc(DATA).named_vars) for each in models]
        ba.DiscreteNetwork({"a": [0.5, 0.5]}).to_pymc()
        ba.compare({"line": LINE, "mean": ba.GaussianMean("y")}, DATA)

    assert inside == alone
    assert (outer.named_vars, list(outer.coords)) == ({}, ["row"])


def test_initvals_mend_a_start_that_has_no_density():
    with pm.Model() as model:
        shift = pm.Normal("shift", 5, 2)
        pm.LogNormal("y", pm.math.log(shift - 5), 0.1, observed=[2.9, 3.0, 3.1])

    with pytest.raises(ba.InputError, match="starting value"):
        ba.fit(model, seed=0)
    fit = ba.fit(model, seed=0, initvals=[{shift: 7}, {"shift": 9}])

    assert fit.summary().loc["shift", "mean"] == pytest.approx(8, abs=0.03)
    assert model.rvs_to_initial_values[shift] is None


def test_initvals_take_transformed_names_and_leave_an_exact_answer_alone(model):
    fit = ba.fit(model, initvals={"sigma_log__": 0.5, "effects": 0.1, "mu": np.zeros(120)})

    assert (fit.method, fit.problem.start[[0, -1]].tolist()) == ("exact", [0.1, 0.5])
    assert fit.evidence.value == pytest.approx(ba.fit(model).evidence.value, abs=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"initvals": {"sigm": 1}}, "Did you mean 'sigma'"),
        ({"initvals": {"sigma": -1}}, "'sigma' must be finite, lie strictly inside"),
        ({"initvals": {"effects": [1, 2]}}, r"shape \(40,\)"),
        ({"initvals": {"effects[0]": 1}}, "whole variables"),
        ({"initvals": 3}, "must be a dict"),
        ({"var_names": ["slop"]}, "Did you mean 'slope'"),
        ({"var_names": []}, "empty"),
        ({"random_seed": "a"}, "random_seed must be"),
    ],
)
def test_a_bad_argument_is_named(model, arguments, message):
    with pytest.raises(ba.InputError, match=message):
        ba.fit(model, **arguments)


def test_var_names_choose_what_is_shown_and_nothing_else(model):
    fit, whole = ba.fit(model, var_names=["sigma", "slope"], seed=0), ba.fit(model, seed=0)

    assert fit.summary().equals(whole.summary().loc[["sigma", "slope"]])
    assert list(fit.to_arviz().posterior) == list(fit.sample(2)) == ["sigma", "slope"]
    assert fit.loo().elpd == whole.loo().elpd
    assert list(fit.summary(var_names=["~mu", "~effects"]).index) == ["level", "slope", "sigma"]


def test_var_names_outlast_updating_and_saving(tmp_path):
    fit = ba.fit(LINE, DATA, var_names="x").update(DATA)

    assert list(ba.load(fit.save(tmp_path / "fit.nc")).summary().index) == ["x"]


def test_var_names_keep_a_large_deterministic():
    model = regression(1200)

    assert ba.fit(model, var_names="mu").to_arviz().posterior["mu"].shape[2:] == (1200,)
    assert "mu[0]" not in ba.fit(model).summary().index


def test_each_model_of_a_comparison_takes_the_names_that_it_has(model):
    models = {"own": model, "line": LINE}

    fits = ba.compare(models, DATA, initvals={"sigma": 2}, var_names=["slope", "x"]).fits

    assert [list(fit.summary().index) for fit in fits.values()] == [["slope"], ["x"]]
    with pytest.raises(ba.InputError, match="Did you mean 'sigma'"):
        ba.compare(models, DATA, initvals={"sigm": 2})


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progressbar_overrides_the_terminal(is_terminal, capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)

    ba.fit(LINE, DATA, method="nuts", seed=0, progressbar=not is_terminal)

    assert ("NUTS" in capsys.readouterr().err) != is_terminal


def test_printouts_lead_with_the_scales_and_blame_free_parameters(model):
    audit = ba.audit(model, methods=["advi"], seed=0)
    fit = audit.fits["advi"]

    rows = [line.split()[0] for line in repr(audit.reference).splitlines()]
    assert rows[rows.index("mean") + 1 :][:4] == ["level", "slope", "sigma", "effects[0]"]
    assert fit.verdict == "reject"
    assert "mu[" not in " ".join(fit.doubts)
    assert not fit.problem.layout.is_derived[first_positions(fit)].any()
