"""Simulation-based calibration of every family of `ba.GLM`, with and without a group term.

Run as ``python -m benchmarks.glm_calibration [simulations] [method]``. It prints a Markdown table.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd

import bayesaudit as ba
from bayesaudit.models.glm.families import FAMILIES

RESPONSES = {"binomial": "cbind(successes, failures)"}


def table(rows: int = 48, seed: int = 0) -> pd.DataFrame:
    """A response named for each family. Only the default prior's scales depend on them."""
    rng = np.random.default_rng(seed)
    eta = 0.5 + 0.6 * (x := rng.normal(size=rows))
    mean, share = np.exp(eta), 1 / (1 + np.exp(-eta))
    return pd.DataFrame(
        {
            "x": x,
            "group": np.arange(rows) % 6,
            "pair": np.arange(rows) // 2,
            "gaussian": rng.normal(eta),
            "student_t": eta + rng.standard_t(4, rows),
            "bernoulli": rng.binomial(1, share),
            "successes": (successes := rng.binomial(8, share)),
            "failures": 8 - successes,
            "poisson": rng.poisson(mean),
            "negative_binomial": rng.poisson(rng.gamma(2, mean)),
            "zero_inflated_poisson": rng.poisson(3 * mean) * rng.binomial(1, 0.7, rows),
            "gamma": rng.gamma(3, mean),
            "beta": rng.beta(9 * share, 9 - 9 * share),
            "ordinal": np.digitize(rng.logistic(eta), [-0.5, 0.5, 1.5]),
        }
    )


def model(family: str, terms: str, **arguments: str) -> ba.GLM:
    """Of that family's response in `table`."""
    return ba.GLM(f"{RESPONSES.get(family, family)} ~ {terms}", family=family, **arguments)


CASES = [
    *((family, terms) for terms in ("x", "x + (1 | group)") for family in FAMILIES),
    ("bernoulli", "x + (1 | pair)"),
]


def line(family: str, terms: str, simulations: int, method: str) -> str:
    started = time.process_time()
    found = ba.calibrate(
        model(family, terms), table(), method=method, simulations=simulations, seed=0
    )
    cells = family, terms.replace("|", r"\|"), found.verdict, len(found.ranks)
    figures = f"{found.table['p_value'].min():.3f} | {time.process_time() - started:.0f}"
    return f"| {' | '.join(map(str, cells))} | {figures} |"


def main(simulations: str = "200", method: str = "nuts") -> None:
    warnings.simplefilter("ignore", ba.InferenceWarning)
    print(f"| family | terms | verdict | simulations | least p | CPU seconds |\n|{'---|' * 6}")
    for family, terms in CASES:
        if method != "ep" or ("|" not in terms and family != "gaussian"):
            print(line(family, terms, int(simulations), method), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
