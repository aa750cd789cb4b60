"""Generalised and multilevel fits, with every kind of term and prior part that a file can hold.

``python -m tests.saved.glms FOLDER`` writes them, as `catalogue` does its own.
"""

import json
import sys
import warnings
from pathlib import Path

import bayesaudit as ba
from tests.saved.catalogue import SHORT_RUN, TRAINING, answers

CASES = {
    "groups": ba.LinearRegression("y ~ x + (1 | g)", weights="w"),
    "slopes": ba.GLM("y ~ x + (x | g) + s(t, k=5)", family="student_t"),
    "ratings": ba.GLM("C(three, levels=['p', 'q', 'r']) ~ x + (1 | g:two)", family="ordinal"),
    "rate": ba.GLM("round(y) ~ x + offset(log(w))", family="negative_binomial"),
    "trials": ba.GLM("cbind(round(y), 20 - round(y)) ~ x", family="binomial", link="probit"),
    "series": ba.GLM("y ~ x + ar1(t, by=g)"),
}


def kept_answers(path):
    """Without LOO, whose refits would be made by the sampler of the day."""
    return answers(ba.load(path), TRAINING[:1])


def write(folder):
    warnings.simplefilter("ignore", ba.InferenceWarning)
    folder.mkdir()
    recorded = {}
    for name, model in CASES.items():
        fit = ba.fit(model, TRAINING, seed=0, **SHORT_RUN["nuts"])
        recorded[name] = kept_answers(fit.save(folder / f"{name}.nc", rows=name == "series"))
    (folder / "answers.json").write_text(json.dumps(recorded, indent=0) + "\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
