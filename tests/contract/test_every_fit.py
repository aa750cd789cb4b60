"""What every model promises under every method. Whatever may be refused is named here."""

import subprocess
import sys
from pathlib import Path

import arviz as az
import cloudpickle
import numpy as np
import pandas as pd
import pytest

import bayesaudit as ba
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.solve import run
from bayesaudit.inference.target import Target
from tests.contract.catalogue import (
    CASES,
    FIRST_CASES,
    PAIRS,
    POINT_METHODS,
    WITH_DATA,
    WITH_POSTERIOR,
    best_method,
    fitted,
    is_improper,
    reopened,
    table,
)

pytestmark = pytest.mark.filterwarnings("ignore::bayesaudit.errors.InferenceWarning")
ROOT = str(Path(__file__).parents[2])
FAMILIES = f"import sys; sys.path.insert(0, {ROOT!r}); import tests.contract.cases.declared"


@pytest.mark.parametrize(("name", "method"), PAIRS)
def test_one_face(name, method):
    (model, data), (fit, caught) = CASES[name](), fitted(name, method)
    summary, is_point = fit.summary(), method in POINT_METHODS

    assert [each.category for each in caught] == [ba.InferenceWarning] * (fit.verdict != "trust")
    assert (fit.method, fit.n_rows, fit.n_dropped) == (method, len(fit.problem.rows), 0)
    assert fit.reasons[0] in repr(fit)
    assert list(summary.columns[:4]) == ["mean", "sd", "lower", "upper"]
    assert ("ess_tail" in summary) == (method in ("nuts", "smc", "gibbs"))
    assert summary.index.is_unique
    assert np.isfinite(summary["mean"]).all()
    assert len(fit.to_arviz(log_likelihood=False, predictive=False)["posterior"].data_vars)
    if is_point:
        assert fit.verdict != "trust"
        with pytest.raises(ba.InputError, match="point estimate"):
            fit.loo()
    else:
        assert (summary["lower"] <= summary["upper"]).all()
    if is_point or is_improper(name):
        with pytest.raises(ba.InputError, match="point estimate|improper|labels only"):
            fit.log_evidence()
    else:
        assert np.isfinite(fit.log_evidence().value)
    if name in FIRST_CASES:
        assert ba.fit(model, data, method=method, seed=0).summary().equals(summary)
        assert data is None or data.equals(CASES[name]()[1])


@pytest.mark.parametrize(("name", "method"), PAIRS)
def test_it_predicts_and_is_the_same_after_saving(name, method, tmp_path):
    fit, few = fitted(name, method)[0], table(name).iloc[[5, 2, 3]]

    loaded = reopened(name, fit.save(tmp_path / "fit.nc"))

    assert fit.predict(few).index.equals(few.index)
    assert loaded.predict(few).equals(fit.predict(few))
    assert loaded.summary().equals(fit.summary())
    assert loaded.reasons == fit.reasons
    if method not in POINT_METHODS:
        assert np.isfinite(fit.log_density(few)).all()
        assert is_improper(name) or loaded.log_evidence() == fit.log_evidence()


@pytest.mark.parametrize("name", sorted(set(CASES) - set(WITH_DATA)))
def test_a_model_that_holds_its_data_is_averaged_but_not_updated(name):
    fits = {method: fitted(name, method)[0] for method in (best_method(name), "fullrank_advi")}
    few, comparison = table(name).iloc[[5, 2, 3]], ba.compare(fits)

    def averaged(value):
        return sum(weight * value(fits[method]) for method, weight in comparison.weights.items())

    if isinstance(predicted := comparison.predict(few), pd.DataFrame):
        assert np.allclose(predicted["mean"], averaged(lambda fit: fit.predict(few)["mean"]))
    else:
        assert np.allclose(comparison.predict_proba(few), averaged(lambda f: f.predict_proba(few)))
    densities = averaged(lambda fit: np.exp(fit.log_density(few)))
    assert np.allclose(comparison.log_density(few), np.log(densities))
    with pytest.raises(ba.InputError, match="Fit it again"):
        fits["fullrank_advi"].update(few)


@pytest.mark.parametrize(("name", "method"), [pair for pair in PAIRS if pair[0] in WITH_POSTERIOR])
def test_samplers_are_trusted_and_whatever_is_trusted_is_right(name, method):
    fit, truth = fitted(name, method)[0], fitted(name, best_method(name))[0]
    if method in ("exact", "nuts", "gibbs") and "a few rows" not in name:
        assert fit.verdict == "trust", fit.reasons
    if fit.verdict != "trust" or fit is truth:
        return
    ours, theirs = fit.summary(0.6827), truth.summary(0.6827)
    middle, half = ((theirs["upper"] + side * theirs["lower"]) / 2 for side in (1, -1))
    varies = half > 0

    # The limits of trust, 0.1, and four Monte Carlo errors of a quantile of 4,000 draws.
    assert (((ours["upper"] + ours["lower"]) / 2 - middle) / half)[varies].abs().max() < 0.2
    assert ((ours["upper"] - ours["lower"]) / 2 / half - 1)[varies].abs().max() < 0.2
    if not is_improper(name):
        found, true = fit.log_evidence(), truth.log_evidence()
        error = 4 * np.hypot(found.se, true.se)
        if found.is_bound:
            assert true.value - 1 < found.value < true.value + error + 1e-9
        else:
            bias = {"laplace": 0.3, "ep": 0.05}.get(method, 0.0)
            assert found.value == pytest.approx(true.value, abs=error + bias)


@pytest.mark.parametrize("name", WITH_POSTERIOR)
def test_loo_equals_a_refit_and_suits_arviz(name):
    fit = fitted(name, best_method(name))[0]
    loo, rows = fit.loo(), fit.problem.rows
    row = int(np.argsort(loo.elpd_i.values)[len(rows) // 4])
    left_out = np.arange(len(rows)) == row
    problem = fit.problem.without(left_out)
    rng = np.random.default_rng(0)
    if isinstance(getattr(fit.model, "prior", None), ba.priors.EmpiricalBayes | ba.priors.ARD):
        problem = fit.model.bind(problem.dataset)  # their LOO learns the prior again

    refit = run(problem, fit.method, rng).posterior

    # A pm.Model or a GLM scores new rows by draws, even where its posterior is exact.
    error = 1e-6 if fit.method == "exact" and refit.balanced_draws is None else 0.05
    expected = refit.log_density(rows.take(left_out))[0]
    assert loo.elpd_i.shape == (len(rows),)
    assert loo.elpd_i.values[row] == pytest.approx(expected, abs=error)
    assert az.compare({"a": loo, "b": loo}, round_to="none")["elpd"].iloc[0] == pytest.approx(
        loo.elpd
    )


@pytest.mark.parametrize("name", WITH_POSTERIOR)
def test_a_loaded_fit_gives_its_loo_again(name, tmp_path):
    fit, data = fitted(name, best_method(name))[0], CASES[name]()[1]

    again = ba.load(fit.save(tmp_path / "fit.nc")).loo(data)

    assert again.elpd == pytest.approx(fit.loo().elpd, abs=1e-9)
    assert again.elpd < fit.log_density(table(name)).sum()


@pytest.mark.parametrize("name", sorted(set(WITH_POSTERIOR) & set(WITH_DATA)))
def test_updating_a_loaded_fit_equals_fitting_all_rows(name, tmp_path):
    (model, data), method = CASES[name](), best_method(name)
    cut, whole = 2 * len(data) // 3, fitted(name, method)[0]
    has_no_summary = isinstance(model, ba.GaussianMixture | ba.GLM) or method != "exact"
    first = ba.fit(model, data[:cut], method=method, seed=0)

    updated = ba.load(first.save(tmp_path / "fit.nc", rows=has_no_summary)).update(data[cut:])

    error = 1e-9 if method == "exact" else 0.15
    assert updated.n_rows == whole.n_rows
    assert np.allclose(updated.log_density(data), whole.log_density(data), rtol=0, atol=error)
    if not is_improper(name):
        assert updated.log_evidence().value == pytest.approx(whole.log_evidence().value, abs=error)


@pytest.mark.parametrize("name", sorted(set(FIRST_CASES) & set(WITH_POSTERIOR)))
def test_every_workflow_takes_it(name, tmp_path):
    model, data = CASES[name]()
    fit = fitted(name, best_method(name))[0]

    audit = ba.audit(model, data, methods=["fullrank_advi"], seed=0)
    held_out = ba.cross_validate(model, data, folds=3, seed=0)
    comparison = ba.compare({"a": fit, "b": fit})

    assert audit.table.loc["fullrank_advi", "mean_error"] < 0.5
    assert abs(held_out.mean + fit.loo().elpd / fit.n_rows) < 2 * held_out.se + 0.01
    assert comparison.table["weight"].tolist() == pytest.approx([0.5, 0.5])
    assert ba.sensitivity(fit).table.index.equals(fit.summary().index)
    assert fit.summary().index[-1].split("[")[0] in fit.to_html(tmp_path / "a.html").read_text()


@pytest.mark.slow
def test_a_new_process_reproduces_every_models_predictions(tmp_path):
    expected = []
    for number, name in enumerate(CASES):
        method = best_method(name) if name in WITH_POSTERIOR else "ml"
        fit, data = fitted(name, method)[0], table(name)
        fit.save(tmp_path / f"{number}.nc")
        data.to_parquet(tmp_path / f"{number}.parquet")
        expected.append(pd.DataFrame(fit.predict(data)).to_csv())
    script = f"""{FAMILIES}
import importlib, bayesaudit as ba, pandas as pd
for number, name in enumerate({list(CASES)}):
    model = None
    if name not in {WITH_DATA}:
        stem, own = name.split(": ", 1)
        model = importlib.import_module(f"tests.contract.cases.{{stem}}").CASES[own]()[0]
    predicted = ba.load(f"{{number}}.nc", model=model).predict(f"{{number}}.parquet")
    pd.DataFrame(predicted).to_csv(f"{{number}}.csv")
"""

    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)

    assert [(tmp_path / f"{at}.csv").read_text() for at in range(len(CASES))] == expected


def test_a_pickled_fit_finds_its_compiled_density_in_another_process(tmp_path):
    names = [name for name in FIRST_CASES if name in WITH_DATA and (name, "advi") in PAIRS]
    fits = [fitted(name, "advi")[0] for name in names]
    (tmp_path / "fits").write_bytes(cloudpickle.dumps(fits))
    script = f"""{FAMILIES}
import pickle
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.target import Target
for fit in pickle.load(open("fits", "rb")):
    target = methods_for(fit.problem).target()
    print(Target.evaluate(target, target.start[None])[0][0], fit.log_evidence().value)
"""

    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)

    targets = [methods_for(fit.problem).target() for fit in fits]
    densities = [Target.evaluate(target, target.start[None])[0][0] for target in targets]
    expected = np.column_stack([densities, [fit.evidence.value for fit in fits]])
    assert np.loadtxt(printed.splitlines()) == pytest.approx(expected)
