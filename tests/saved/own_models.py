"""Fits of users' own models, which format 2 was the first to hold.

``python -m tests.saved.own_models FOLDER`` writes them, as `catalogue` does the built-in ones.
"""

import json
import sys
from pathlib import Path

import bambi
import pandas as pd
import pymc as pm

import bayesaudit as ba
from tests.saved.catalogue import LATER, SHORT_RUN, TRAINING


def student():
    with pm.Model() as model:
        slope = pm.Normal("slope", 0, 5)
        pm.Deterministic("ratio", pm.math.exp(slope))
        mean = pm.Normal("level", 0, 5) + slope * pm.Data("x", TRAINING["x"].to_numpy())
        pm.StudentT("y", nu=4, mu=mean, sigma=pm.HalfNormal("noise", 3), observed=TRAINING["y"])
    return model


def conjugate():
    with pm.Model(coords={"term": ["level", "slope"]}) as model:
        line = pm.Normal("line", 0, 5, dims="term")
        mean = line[0] + line[1] * pm.Data("x", TRAINING["x"].to_numpy())
        pm.Normal("y", mean, 2, observed=TRAINING["y"])
    return model


def formula():
    return bambi.Model("y ~ x", TRAINING[["x", "y"]])


CASES = {
    "student": (student, {"method": "nuts", **SHORT_RUN["nuts"], "draws": 400}),
    "conjugate": (conjugate, {"method": "exact"}),
    "bambi": (formula, {}),
}


def answers(path):
    """What the file says alone, and then with its model."""
    alone, whole = ba.load(path), ba.load(path, model=CASES[path.stem][0]())
    found = {
        "summary": alone.summary(),
        "log_evidence": [alone.log_evidence().value],
        "loo": [float(alone.loo().elpd)],
        "predict": whole.predict(LATER[["x"]][:4])[["mean"]],
        "log_density": whole.log_density(LATER[["x", "y"]][:4]),
    }
    return {
        name: json.loads(pd.DataFrame(each).to_json(double_precision=15))
        for name, each in found.items()
    }


def write(folder):
    recorded = {}
    for name, (declare, options) in CASES.items():
        recorded[name] = answers(ba.fit(declare(), seed=0, **options).save(folder / f"{name}.nc"))
    (folder / "answers.json").write_text(json.dumps(recorded) + "\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
