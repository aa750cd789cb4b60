"""Regression: the exact fit, the engines, the audit and the command line."""

import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

import bayesaudit as ba
from benchmarks.harness import Row, Timing, correlated_regression, least_ess, timed, timed_process

MODEL = ba.LinearRegression()


def framed(rows: int, columns: int) -> tuple[str, pd.DataFrame]:
    predictors, response = correlated_regression(rows, columns)
    frame = pd.DataFrame(predictors).add_prefix("x")
    return f"y ~ {' + '.join(frame.columns)}", frame.assign(y=response)


def exact_from_arrays() -> Iterator[Row]:
    from sklearn.linear_model import BayesianRidge, RidgeCV

    data = correlated_regression(1_000_000, 50)
    ours = timed(lambda: ba.fit(MODEL, data).log_evidence())
    job = "exact fit and evidence, arrays, 10⁶ × 50"
    yield Row(job, "BayesianRidge", timed(lambda: BayesianRidge().fit(*data)), ours, 10)
    yield Row(job, "X.T @ X", timed(lambda: data[0].T @ data[0]), ours, 1 / 2.5)
    ours = timed(lambda: ba.fit(MODEL, data).loo())
    theirs = timed(lambda: RidgeCV(alphas=[1.0]).fit(*data))
    yield Row("fit and exact LOO, 10⁶ × 50", "RidgeCV, one penalty", theirs, ours, 2)


def exact_by_formula() -> Iterator[Row]:
    import statsmodels.formula.api as smf

    formula, frame = framed(1_000_000, 50)
    ours = timed(lambda: ba.fit(ba.LinearRegression(formula), frame).log_evidence())
    theirs = timed(lambda: smf.ols(formula, frame).fit().llf)
    yield Row("exact fit and evidence, formula, 10⁶ × 50", "statsmodels ols", theirs, ours, 5)


def pm_sample(model: Any) -> Any:
    import pymc as pm

    options = {"chains": 4, "cores": os.cpu_count(), "random_seed": 0, "progressbar": False}
    return pm.sample(model=model, **options)


def our_nuts(data: Any) -> Any:
    return ba.fit(MODEL, data, method="nuts", seed=0)


def our_ess(fit: Any) -> float:
    return least_ess(fit.to_arviz(log_likelihood=False, predictive=False))


def nuts_and_audit() -> Iterator[Row]:
    import nutpie

    data = correlated_regression(20_000, 20)
    ours, theirs = timed(lambda: our_nuts(data)), timed(lambda: pm_sample(MODEL.to_pymc(data)))
    job, ess = "NUTS ESS/s, 20,000 × 20", our_ess(ours.result)
    yield Row(job, "pm.sample", theirs, ours, 100, (least_ess(theirs.result), ess))
    audit = timed(lambda: ba.audit(MODEL, data, seed=0))
    yield Row("a whole audit, 20,000 × 20", "one pm.sample", theirs, audit, 5)

    compiled = nutpie.compile_pymc_model(MODEL.to_pymc(data))
    options = {"chains": 4, "seed": 0, "adaptation": "low_rank", "progress_bar": False}
    theirs = timed(lambda: nutpie.sample(compiled, **options))
    yield Row(
        job, "nutpie, low rank, precompiled", theirs, ours, 20, (least_ess(theirs.result), ess)
    )


def nuts_small() -> Iterator[Row]:
    data = correlated_regression(300, 5)
    ours, theirs = timed(lambda: our_nuts(data)), timed(lambda: pm_sample(MODEL.to_pymc(data)))
    work = least_ess(theirs.result), our_ess(ours.result)
    yield Row("NUTS ESS/s, 300 × 5", "pm.sample", theirs, ours, 3, work)


def first_call(side: str) -> None:
    """In a new process: print the seconds of one call, late imports included, and its ESS."""
    data = correlated_regression(20_000, 20)
    started = time.perf_counter()
    result = our_nuts(data) if side == "ours" else pm_sample(MODEL.to_pymc(data))
    seconds = time.perf_counter() - started
    print(json.dumps([seconds, our_ess(result) if side == "ours" else least_ess(result)]))


def nuts_in_a_new_process() -> Iterator[Row]:
    def measured(side: str, runs: int) -> Timing:
        command = [sys.executable, "-c", f"import benchmarks.core as c; c.first_call('{side}')"]
        outputs = (subprocess.run(command, check=True, capture_output=True) for _ in range(runs))
        first, *later = (json.loads(output.stdout) for output in outputs)
        return Timing(min(later)[0], first[0], first[1])

    write_bytecode()
    ours, theirs = measured("ours", 4), measured("theirs", 2)
    job = "NUTS ESS/s, 20,000 × 20, first call of a process"
    yield Row(job, "pm.sample", theirs, ours, 20, (theirs.result, ours.result))


def approximations() -> Iterator[Row]:
    import pymc as pm
    import pymc_extras

    data = correlated_regression(20_000, 20)

    def declared(call: Callable[..., Any], **options: Any) -> Timing:
        return timed(lambda: call(model=MODEL.to_pymc(data), progressbar=False, **options))

    for method in ("advi", "fullrank_advi"):
        ours = timed(lambda method=method: ba.fit(MODEL, data, method=method, seed=0))
        theirs = declared(pm.fit, method=method, obj_optimizer=pm.adam(learning_rate=0.01))
        yield Row(f"{method} to convergence, 20,000 × 20", "pm.fit, 10,000 steps", theirs, ours, 10)
    ours = timed(lambda: ba.fit(MODEL, data, method="laplace", seed=0))
    theirs = declared(pymc_extras.fit_laplace, optimize_method="trust-exact", use_hess=True)
    yield Row("Laplace, 20,000 × 20", "fit_laplace", theirs, ours, 10)


def write_bytecode() -> None:
    """As an installer does for the peers; a checkout has none under PYTHONDONTWRITEBYTECODE."""
    for folder in ("src", "models", "inference", "reports", "workflows"):
        compileall.compile_dir(Path(__file__).parents[1] / folder, quiet=2)


def command_line() -> Iterator[Row]:
    formula, frame = framed(100, 5)
    write_bytecode()
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := f"{folder}/small.csv", index=False)
        program = str(Path(sys.executable).with_name("bayesaudit"))
        ours = timed_process(program, "fit", path, "--formula", formula, repeats=10)
        script = (
            "import pandas, statsmodels.formula.api as smf\n"
            f"print(smf.ols({formula!r}, pandas.read_csv({path!r})).fit().summary())"
        )
        theirs = timed_process(sys.executable, "-c", script, repeats=10)
    peer = "a script with pandas and statsmodels"
    yield Row("`bayesaudit fit`, small CSV, whole process", peer, theirs, ours, 2)


JOBS = [
    exact_from_arrays,
    exact_by_formula,
    nuts_and_audit,
    nuts_in_a_new_process,
    nuts_small,
    approximations,
    command_line,
]
