import numpy as np
import pandas as pd

import bayesaudit as ba
from bayesaudit.models import priors


def table(rows=60):
    rng = np.random.default_rng(0)
    x, z, noise, other = rng.normal(size=(4, rows))
    return pd.DataFrame(
        {
            "x": x,
            "z": z + 0.5 * x,
            "group": np.resize(["a", "b", "c"], rows),
            "w": rng.uniform(0.5, 2, rows),
            "y": 1 + 2 * x - z + noise,
            "y2": 3 - x + 0.6 * noise + other,
        }
    )


def regression(formula="y ~ x + z", **options):
    return lambda: (ba.LinearRegression(formula, **options), table())


def mean(column, **options):
    return lambda: (ba.GaussianMean(column, **options), table())


CASES = {
    "regression": regression("y ~ x * z + group"),
    "weighted regression": regression(weights="w"),
    "known noise": regression(prior=priors.Normal(0, 9), noise_sd=1.0),
    "normal prior": regression(prior=priors.Normal(0, 9, noise=priors.HalfCauchy(1))),
    "conjugate prior": regression(prior=priors.NormalInverseGamma(0, 9, 3, 2)),
    "Zellner's g": regression(prior=priors.ZellnerG()),
    "flat prior": regression(prior=priors.Flat()),
    "ridge": regression(prior=priors.Ridge(2)),
    "lasso": regression(prior=priors.Lasso(5)),
    "fourth power": regression(prior=priors.Lq(0.5, 4)),
    "empirical Bayes": regression(prior=priors.EmpiricalBayes()),
    "ARD": regression("y ~ x + z + group", prior=priors.ARD()),
    "hierarchical": regression(prior=priors.Hierarchical(2, 2)),
    "by name": regression("y ~ x * z + group", prior={"x": priors.Normal(1, sd=0.3)}),
    "JZS": regression("y ~ x + group", prior=priors.JZS(), weights="w"),
    "JZS mean": mean("y", prior=priors.JZS()),
    "full noise": regression("y + y2 ~ x + z"),
    "diagonal noise": regression("y + y2 ~ x + z", noise="diagonal"),
    "isotropic noise": regression("y + y2 ~ x + z", noise="isotropic"),
    "mean": mean("y"),
    "mean with known noise": mean("y", prior=priors.Normal(0, 4), noise_sd=2.0),
    "vector mean": mean(["y", "y2"], prior=priors.NormalInverseWishart(0, 0.1, 4, 1)),
    "vector mean with known noise": mean(
        ["y", "y2"], prior=priors.Normal(0, [[4, 1], [1, 4]]), noise_sd=[2, 1.5]
    ),
}
