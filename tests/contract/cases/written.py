"""Models that a user wrote. They hold their own data."""

import functools

import numpy as np
import pandas as pd
import pymc as pm

rng = np.random.default_rng(0)
X, GROUP = rng.normal(size=48), np.arange(48) % 6
COUNTS, VALUES = rng.poisson(np.exp(1 + 0.5 * X)), rng.normal(GROUP + 2 * X)


@functools.cache
def counts():
    with pm.Model() as model:
        level, slope = pm.Normal("level", 0, 2), pm.Normal("slope", 0, 1)
        pm.Deterministic("ratio", pm.math.exp(slope))
        pm.Poisson("y", pm.math.exp(level + slope * pm.Data("x", X)), observed=COUNTS)
    return model, None


@functools.cache
def groups():
    with pm.Model(coords={"group": list("abcdef")}) as model:
        effects = pm.Normal("effect", 0, 5, dims="group")
        mean = effects[pm.Data("code", GROUP)] + pm.Normal("slope", 0, 5) * pm.Data("x", X)
        pm.Normal("y", mean, pm.HalfNormal("noise", 2), observed=VALUES)
    return model, None


CASES = {"as written": counts, "collapsed": groups}
TABLES = {
    "as written": pd.DataFrame({"x": X, "y": COUNTS}),
    "collapsed": pd.DataFrame({"x": X, "code": GROUP, "y": VALUES}),
}
"""The rows that each holds."""
