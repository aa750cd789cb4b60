import warnings

import numpy as np
import pandas as pd

import bayesaudit as ba

COVARIANCES = ["full", "diagonal", "spherical", "tied"]


def two_clusters(rows=200, gap=6.0, columns=2, seed=0):
    """Round clusters of equal size; the second half of the rows lies ``gap`` sds further on."""
    values = np.random.default_rng(seed).normal(size=(rows, columns))
    values[rows // 2 :, 0] += gap
    return pd.DataFrame(values, columns=list("abcdef"[:columns]))


def quiet_fit(model, data, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ba.InferenceWarning)
        return ba.fit(model, data, **{"seed": 1, **options})


def evidence(model, data, **options):
    return quiet_fit(model, data, **options).log_evidence()
