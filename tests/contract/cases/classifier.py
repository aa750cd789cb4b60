import numpy as np
import pandas as pd

import bayesaudit as ba


def labelled(classes=("no", "yes"), rows=120):
    rng = np.random.default_rng(0)
    codes = np.arange(rows) % len(classes)
    x = 0.8 * codes + rng.normal(size=rows)
    z = 0.4 * x - 0.6 * codes + rng.normal(size=rows)
    return pd.DataFrame({"y": np.array(classes)[codes], "x": x, "z": z})


def trials():
    return pd.DataFrame({"y": (np.random.default_rng(0).random(60) < 0.3).astype(int)})


THREE = ("a", "b", "c")
WISHART = ba.priors.NormalInverseWishart([0.5, 0.0], 0.5, 5, [[2.0, 0.5], [0.5, 1.0]])


def logistic(prior=None, classes=("no", "yes")):
    return lambda: (ba.LogisticRegression("y ~ x + z", prior=prior), labelled(classes))


def generative(**settings):
    return lambda: (ba.GaussianClassifier("y ~ x + z", **settings), labelled(THREE))


CASES = {
    "logistic": logistic(),
    "logistic_three_classes": logistic(classes=THREE),
    "logistic_normal": logistic(ba.priors.Normal(0, [9, 4, 1])),
    "logistic_named": logistic({"c:x": ba.priors.Normal(1, sd=0.5)}, THREE),
    "logistic_flat": logistic(ba.priors.Flat()),
    "logistic_ridge": logistic(ba.priors.Ridge(2.0)),
    "gaussian_classifier": generative(),
    "gaussian_classifier_diagonal": generative(covariance="diagonal"),
    "gaussian_classifier_shared": generative(covariance="shared", prior=WISHART),
    "discriminant": lambda: (ba.LinearDiscriminant("y ~ x + z"), labelled(THREE)),
    "proportion": lambda: (ba.Proportion("y", prior=ba.priors.Beta(2, 3)), trials()),
}
