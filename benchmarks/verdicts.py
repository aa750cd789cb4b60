"""Each method's own verdict beside its true error, on posteriors with published reference draws.

    python -m benchmarks.verdicts FOLDER

FOLDER holds a ``pdb-*`` folder for each posteriordb case, with ``data.csv`` and ``expected.json``.
"""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import bayesaudit as ba
from benchmarks.known_evidence import hierarchy

METHODS = ("nuts", "smc", "fullrank_advi", "laplace", "advi")


def declare(data, expected, centred=False):
    """The case's model, and the rows of its summary in the order of the reference values."""
    name = expected["name"]
    if name == "pdb-eight-schools":
        return hierarchy(centred)[0], [*(f"theta[{i}]" for i in range(8)), "mu", "tau"]
    with pm.Model() as model:
        if name == "pdb-low-dim-gauss-mix":
            mu = pm.Normal("mu", 0, 2, shape=2, transform=pm.distributions.transforms.ordered)
            sigma, theta = pm.HalfNormal("sigma", 2, shape=2), pm.Beta("theta", 5, 5)
            pm.NormalMixture("y", [theta, 1 - theta], mu, sigma=sigma, observed=data["y"])
            return model, ["mu[0]", "mu[1]", "sigma[0]", "sigma[1]", "theta"]
        design = data[expected["predictors"]].to_numpy(dtype=float)
        if expected["intercept"]:
            design = np.column_stack([np.ones(len(data)), design])
        width = design.shape[1]
        if name.startswith("pdb-sblr"):
            beta, sigma = pm.Normal("beta", 0, 10, shape=width), pm.HalfNormal("sigma", 10)
        elif name == "pdb-kilpisjarvi":
            beta = pm.Normal("beta", [9.31290322580645, 0], [100, 1 / 30])
            sigma = pm.HalfFlat("sigma")
        else:
            beta = pm.Flat("beta", shape=width)
            sigma = pm.HalfCauchy("sigma", 2.5) if "kidiq" in name else pm.HalfFlat("sigma")
        pm.Normal("y", design @ beta, sigma, observed=data[expected["response"]])
    return model, [*(f"beta[{i}]" for i in range(width)), "sigma"]


def true_errors(fit, labels, expected):
    """The largest error of a mean, in reference sds, and the sd ratio furthest from 1."""
    truth, summary = pd.DataFrame(expected["reference"]).T, fit.summary().loc[labels]
    mean, sd = truth["mean"].to_numpy(float), truth["sd"].to_numpy(float)
    ratios = summary["sd"].to_numpy() / sd
    return np.abs((summary["mean"].to_numpy() - mean) / sd).max(), ratios[
        np.abs(np.log(ratios)).argmax()
    ]


def is_wrong(error, ratio):
    return error > 0.5 or not 2 / 3 <= ratio <= 3 / 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--as-written", action="store_true", help="pass accelerate=False")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ba.InferenceWarning)
    cases = [(folder, False) for folder in sorted(arguments.folder.glob("pdb-*"))]
    cases.append((arguments.folder / "pdb-eight-schools", True))
    print(f"| posterior | {' | '.join(METHODS)} |\n|---|{'---|' * len(METHODS)}")
    wrong = trusted_and_wrong = 0
    for folder, centred in cases:
        expected = json.loads((folder / "expected.json").read_text())
        model, labels = declare(pd.read_csv(folder / "data.csv"), expected, centred)
        cells = [folder.name.removeprefix("pdb-") + ", centred" * centred]
        for method in METHODS:
            fit = ba.fit(
                model, method=method, seed=arguments.seed, accelerate=not arguments.as_written
            )
            error, ratio = true_errors(fit, labels, expected)
            mark = "**" * int(is_wrong(error, ratio))
            cells.append(f"{fit.verdict} {mark}{error:.2f}, {ratio:.2f}{mark}")
            wrong += bool(mark)
            trusted_and_wrong += bool(mark) and fit.verdict == "trust"
        print(f"| {' | '.join(cells)} |", flush=True)
    print(f"\n{wrong} results are wrong (bold), and {trusted_and_wrong} of those were trusted.")


if __name__ == "__main__":
    main()
