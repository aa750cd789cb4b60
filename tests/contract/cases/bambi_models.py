"""A Bambi model, whose intercept and group effects are not the variables that are sampled."""

import functools

import bambi
import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
X, GROUP = rng.normal(3, 1, size=72), np.arange(72) % 12
Y = rng.normal(rng.normal(0, 1.5, 12)[GROUP] + 2 * X)
TABLE = pd.DataFrame({"x": X, "group": np.array(list("abcdefghijkl"))[GROUP], "y": Y})


@functools.cache
def groups():
    return bambi.Model("y ~ x + (1 | group)", TABLE), None


CASES, TABLES = {"groups": groups}, {"groups": TABLE}
