"""An evidence that is left for later must survive the way to another process."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import bayesaudit as ba

SCRIPT = """
import pickle, sys
for fit in pickle.load(sys.stdin.buffer):
    print(fit.log_evidence().value)
"""


def test_targets_that_adapt_or_call_other_kernels_give_the_same_evidence_once_pickled():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(300, 3)), columns=["a", "b", "x"])
    data["g"] = rng.integers(50, size=300)
    data["y"] = rng.normal(size=50)[data["g"]] > rng.logistic(size=300)
    models = [
        ba.GLM("y ~ x + (1 | g)", family="bernoulli"),
        ba.LinearRegression("a + b ~ x", noise="diagonal"),
    ]
    fits = [ba.fit(model, data, method="nuts", seed=0) for model in models]
    fits.append(ba.fit(ba.GLM("a ~ x + (1 | g)"), data, method="exact"))

    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], input=pickle.dumps(fits))

    expected = [fit.log_evidence().value for fit in fits]
    assert list(map(float, printed.split())) == pytest.approx(expected, rel=1e-10)
