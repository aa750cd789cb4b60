"""Generalised linear and multilevel models."""

import numpy as np
import pandas as pd

import bayesaudit as ba


def table():
    rng = np.random.default_rng(0)
    x, g, days = rng.normal(size=90), np.arange(90) % 9, rng.integers(1, 5, 90)
    y = x + rng.normal(size=9)[g] + rng.normal(size=90)
    visits = rng.poisson(days * np.exp(0.5 * x))
    return pd.DataFrame({"x": x, "g": g, "days": days, "y": y, "visits": visits})


CASES = {
    "a rate": lambda: (ba.GLM("visits ~ x + offset(log(days))", family="poisson"), table()),
    "groups": lambda: (ba.GLM("y ~ x + (1 | g)"), table()),
}
