"""Full posteriors of generalised and multilevel models, beside nutpie and lme4."""

import functools
import json
import os
import statistics
import sys
import time

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from formulaic import model_matrix

import bayesaudit as ba
from benchmarks.harness import (
    Row,
    Timing,
    correlated_regression,
    least_ess,
    timed,
    with_peak_memory,
)
from benchmarks.multilevel_cases import CASES
from benchmarks.r_peers import lme4_seconds

CROSSED = """
import json, sys, time
import numpy as np, pandas as pd
import bayesaudit as ba

def fitted(rows):
    rng = np.random.default_rng(0)
    a, b = rng.integers([rows // 100, rows // 1000], size=(rows, 2)).T
    x = rng.normal(size=rows)
    eta = 0.5 * x + rng.normal(0, 0.5, rows // 100)[a] + rng.normal(0, 0.5, rows // 1000)[b]
    y = eta + rng.normal(size=rows) if sys.argv[1] == "gaussian" else eta > rng.logistic(size=rows)
    data, started = pd.DataFrame({"y": y, "x": x, "a": a, "b": b}), time.perf_counter()
    fit = ba.fit(ba.GLM("y ~ x + (1 | a) + (1 | b)", family=sys.argv[1]), data, seed=0)
    return time.perf_counter() - started, fit.verdict

fitted(10**5)
print(json.dumps([fitted(10**5), fitted(10**6)]))
"""


def by_nutpie(model):
    """One whole run, after one of a few draws that fills the compiler's caches."""
    options = {"nuts_sampler": "nutpie", "chains": 4, "cores": os.cpu_count(), "random_seed": 0}
    pm.sample(5, tune=5, model=model, progressbar=False, **options)
    started = time.perf_counter()
    tree = pm.sample(model=model, progressbar=False, **options)
    return Timing(time.perf_counter() - started), least_ess(tree)


def by_us(model, data=None, **options):
    timing = timed(lambda: ba.fit(model, data, seed=0, **options), repeats=3)
    tree = timing.result.to_arviz(log_likelihood=False, predictive=False)
    return timing, least_ess(tree)


@functools.cache
def by_formula(name):
    return by_us(CASES[name].model(), CASES[name].data())


def _row(job, peer, theirs, ours, target):
    note = f"verdict {ours[0].result.verdict}"
    return Row(job, peer, theirs[0], ours[0], target, (theirs[1], ours[1]), note)


def beside_nutpie():
    rows = []
    for name, case in CASES.items():
        theirs = by_nutpie(case.model().to_pymc(case.data()))
        rows.append(_row(f"ESS/s, {name}", "nutpie", theirs, by_formula(name), 5))
        yield rows[-1]
    rates = [
        Timing(1000 * statistics.geometric_mean(times))
        for times in (
            [row.theirs.seconds / row.work[0] for row in rows],
            [row.ours.seconds / row.work[1] for row in rows],
        )
    ]
    yield Row("1,000 effective draws, geometric mean of those seven", "nutpie", *rates, 30)


def hand_written(case, data):
    """As PyMC's examples write it: centred intercepts, and non-centred correlated slopes."""
    response, _, right = case.formula.partition(" ~ ")
    fixed, *groups = right.split(" + (")
    y = data[response] if data[response].dtype.kind in "if" else data[response] == "Y"
    unit, columns = y.std() if case.family == "gaussian" else 1, model_matrix(fixed, data)
    scales = unit / columns.std().where(columns.std() > 0, 0.1)
    with pm.Model() as model:
        eta = columns.to_numpy() @ pm.Normal("beta", 0, 2.5 * scales.to_numpy())
        for term, _, name in (group.rstrip(")").partition(" | ") for group in groups):
            codes, levels = pd.factorize(data[name])
            if term == "1":
                sd = pm.HalfNormal(f"sd_{name}", unit)
                eta += pm.Normal(name, 0, sd, shape=len(levels))[codes]
                continue
            sds = pm.HalfNormal.dist(unit, shape=2)
            root = pm.LKJCholeskyCov(f"cov_{name}", n=2, eta=2, sd_dist=sds)[0]
            effects = pm.Deterministic(name, root @ pm.Normal("z", shape=(2, len(levels))))
            slope = model_matrix(term, data).to_numpy()[:, 1]
            eta += effects[0, codes] + effects[1, codes] * slope
        if case.family == "gaussian":
            pm.Normal("y", eta, pm.HalfNormal("sigma", unit), observed=y)
        elif case.family == "poisson":
            pm.Poisson("y", pt.exp(eta), observed=y)
        else:
            pm.Bernoulli("y", logit_p=eta, observed=y)
    return model


def by_bambi(case, data):
    formula = case.formula.replace(" ~ ", "['Y'] ~ ", case.family == "bernoulli")
    model = bambi.Model(formula, data, family=case.family)
    model.build()
    return model


def other_ways_in():
    for name, case in CASES.items():
        for way, declare in {"by hand": hand_written, "by Bambi": by_bambi}.items():
            ours = by_us(declare(case, case.data()))
            yield _row(f"ESS/s, {name}, {way}", "our formula", by_formula(name), ours, 1 / 1.5)


def beside_lme4():
    for name in ("Contraception", "guImmun", "VerbAgg", "InstEval"):
        if (seconds := lme4_seconds(name)) is None:
            return
        for draws in (300, 500, 1000, 1500, 2000):
            ours, ess = by_us(CASES[name].model(), CASES[name].data(), draws=draws)
            if ess >= 1000:
                break
        job, note = f"1,000 effective draws, {name}", f"`draws={draws}` gave {ess:,.0f}"
        yield Row(job, "lme4's point estimate", Timing(seconds), ours, 1, note=note)


def crossed_at_scale():
    for family in ("gaussian", "bernoulli"):
        output, peak = with_peak_memory(sys.executable, "-c", CROSSED, family)
        small, large = json.loads(output)
        note = f"verdict {large[1]}; peak memory {peak / 1e9:.2f} GB (target: under 2)"
        yield Row(
            f"{family}, 10⁶ rows, 10⁴ × 10³ crossed levels",
            "a tenth of the rows and levels",
            Timing(small[0]),
            Timing(large[0]),
            1 / 15,
            note=note + ("" if peak < 2e9 else ", **missed**"),
        )


def counts():
    predictors, signal = correlated_regression(20_000, 20)
    rng, mean = np.random.default_rng(1), np.exp(1 + 0.7 * signal / signal.std())
    responses = {
        "poisson": rng.poisson(mean),
        "negative_binomial": rng.negative_binomial(3, 3 / (3 + mean)),
    }
    for family, y in responses.items():
        model, data = ba.GLM("y ~ .", family=family), pd.DataFrame(predictors).add_prefix("x")
        data["y"] = y
        theirs = by_nutpie(model.to_pymc(data))
        yield _row(f"ESS/s, {family}, 20,000 × 20", "nutpie", theirs, by_us(model, data), 30)


JOBS = [beside_nutpie, other_ways_in, beside_lme4, crossed_at_scale, counts]
