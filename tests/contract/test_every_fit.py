"""What every model promises under every method."""

import pickle
import subprocess
import sys
import warnings

import arviz as az
import numpy as np
import pandas as pd
import pytest

import bayesaudit as ba
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.sampled import PointEstimate
from tests.contract.catalogue import CASES, FIRST_CASES, answer, methods_of

pytestmark = pytest.mark.filterwarnings("ignore::bayesaudit.errors.InferenceWarning")

with warnings.catch_warnings(action="ignore"):
    # SMC is the slowest, and sees nothing of a model that the other engines don't.
    PAIRS = [
        (name, method)
        for name in CASES
        for method in methods_of(name)
        if method != "smc" or name in FIRST_CASES
    ]


@pytest.mark.parametrize(("name", "method"), PAIRS)
def test_one_face_and_the_same_after_saving(name, method, tmp_path):
    model, data = CASES[name]()
    untouched, few = data.copy(), data.iloc[[5, 2, 3]]
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = ba.fit(model, data, method=method, seed=0)
    summary, evidence = fit.summary(), answer(fit.log_evidence)

    assert [warning.category for warning in caught] == [ba.InferenceWarning] * (
        fit.verdict != "trust"
    )
    assert (fit.method, fit.n_rows, fit.n_dropped) == (method, len(data), 0)
    assert fit.reasons[0] in repr(fit)
    assert list(summary.columns[:4]) == ["mean", "sd", "lower", "upper"]
    assert summary.index.is_unique
    assert np.isfinite(summary["mean"]).all()
    assert fit.predict(few).index.equals(few.index)
    assert len(fit.to_arviz(log_likelihood=False, predictive=False)["posterior"].data_vars)
    if isinstance(fit.posterior, PointEstimate):
        assert (evidence, answer(fit.loo)) == (None, None)
        assert fit.verdict != "trust"
    else:
        assert (summary["lower"] <= summary["upper"]).all()
        assert np.isfinite(fit.log_density(few)).all()
    if name in FIRST_CASES:
        assert ba.fit(model, data, method=method, seed=0).summary().equals(summary)
    assert data.equals(untouched)

    loaded = ba.load(fit.save(tmp_path / "fit.nc"))

    assert loaded.summary().equals(summary)
    assert loaded.predict(few).equals(fit.predict(few))
    assert (loaded.reasons, answer(loaded.log_evidence)) == (fit.reasons, evidence)


@pytest.mark.parametrize("name", CASES)
def test_loo_suits_arviz_and_a_loaded_fit_gives_it_again(name, tmp_path):
    model, data = CASES[name]()
    method = methods_for(model.on(data)).posterior_method
    if method is None:
        pytest.skip("It has no posterior.")
    fit = ba.fit(model, data, method=method, seed=0)

    loo, again = fit.loo(), ba.load(fit.save(tmp_path / "fit.nc")).loo(data)

    assert loo.elpd_i.shape == (len(data),)
    assert loo.elpd < fit.log_density(data).sum()
    assert az.compare({"a": loo, "b": again}, round_to="none")["elpd_diff"].abs().max() < 1e-9


@pytest.mark.parametrize("name", [name for name, method in PAIRS if method == "exact"])
def test_updating_a_loaded_fit_equals_fitting_all_rows(name, tmp_path):
    model, data = CASES[name]()
    cut = 2 * len(data) // 3
    has_no_summary = isinstance(model, ba.GaussianMixture)
    first = ba.fit(model, data[:cut], method="exact", seed=0)
    path = first.save(tmp_path / "fit.nc", rows=has_no_summary)

    updated, whole = ba.load(path).update(data[cut:]), ba.fit(model, data, method="exact", seed=0)

    assert updated.n_rows == whole.n_rows
    assert np.allclose(updated.log_density(data), whole.log_density(data), rtol=0, atol=1e-9)
    if whole.evidence is not None:
        assert updated.evidence.value == pytest.approx(whole.evidence.value, abs=1e-9)


def test_a_new_process_reproduces_every_models_predictions(tmp_path):
    expected = []
    for number, case in enumerate(CASES.values()):
        model, data = case()
        fit = ba.fit(model, data, seed=0)
        fit.save(tmp_path / f"{number}.nc")
        data.to_parquet(tmp_path / f"{number}.parquet")
        expected.append(pd.DataFrame(fit.predict(data)).to_csv())
    script = f"""
import bayesaudit as ba
from bayesaudit.inference.methods import methods_for, pandas as pd
for number in range({len(CASES)}):
    predicted = ba.load(f"{{number}}.nc").predict(f"{{number}}.parquet")
    pd.DataFrame(predicted).to_csv(f"{{number}}.csv")
"""

    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)

    assert [(tmp_path / f"{at}.csv").read_text() for at in range(len(CASES))] == expected


def test_a_pickled_fit_finds_its_compiled_density_in_another_process(tmp_path):
    fits = [
        ba.fit(*CASES[name](), method="advi", seed=0)
        for name in FIRST_CASES
        if (name, "advi") in PAIRS
    ]
    (tmp_path / "fits").write_bytes(pickle.dumps(fits))
    script = """
import pickle
from bayesaudit.inference.target import Target
for fit in pickle.load(open("fits", "rb")):
    target = methods_for(fit.problem).target()
    print(Target.evaluate(target, target.start[None])[0][0], fit.log_evidence().value)
"""

    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)

    targets = [methods_for(fit.problem).target() for fit in fits]
    densities = [target.log_density(target.start[None])[0] for target in targets]
    expected = np.column_stack([densities, [fit.evidence.value for fit in fits]])
    assert np.loadtxt(printed.splitlines()) == pytest.approx(expected)
