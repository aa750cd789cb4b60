"""A new likelihood, added by its declaration alone. The package knows nothing of it."""

import numpy as np
import pandas as pd
import pymc as pm

from bayesaudit.models.pymc.declared import DeclaredModel


class GumbelRegression(DeclaredModel):
    """For maxima: a linear location, with skewed noise."""

    def declare(self, design, rows, training):
        sds = training.sizes(True) / np.sqrt(training.count - 1)
        with pm.Model(coords={"predictor": design.columns}) as model:
            level = pm.Normal("level", training.mean[-1], 2.5 * sds[-1])
            slopes = pm.Normal("slope", 0, sds[-1] / sds[:-1], dims="predictor")
            scale = pm.Exponential("scale", 1 / sds[-1])
            location = level + (rows.predictors - training.mean[:-1]) @ slopes
            pm.Gumbel("response", location, scale, observed=rows.observed[:, 0])
        return model


def floods():
    rng = np.random.default_rng(0)
    rain, melt = rng.normal(size=(2, 60))
    height = rng.gumbel(3 + 2 * rain + melt, 0.5)
    return GumbelRegression("y ~ x + z"), pd.DataFrame({"x": rain, "z": melt, "y": height})


CASES = {"gumbel": floods}
