"""A fit for every model, prior and method, and the answers that a saved one must keep.

``python -m tests.saved.catalogue FOLDER`` writes them. Run it once for each format, with the
release that wrote that format installed.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bayesaudit as ba
from bayesaudit import priors

ENGINES = ("nuts", "smc", "advi", "fullrank_advi", "laplace", "map")
SHORT_RUN = {
    "nuts": {"draws": 150, "chains": 2},
    "smc": {"draws": 150, "chains": 2},
    "gibbs": {"draws": 150, "chains": 2},
    **{method: {"draws": 200} for method in ("advi", "fullrank_advi", "laplace")},
}
WISHART = priors.NormalInverseWishart([0.5, 0.0], 0.5, 5, [[2.0, 0.5], [0.5, 1.0]])
CONJUGATE = priors.NormalInverseGamma(0, 9, 3, 2)


def table(rows, seed):
    rng = np.random.default_rng(seed)
    x, z, noise, other, u, v = rng.normal(size=(6, rows))
    cluster = np.arange(rows) % 2
    columns = {
        "x": x,
        "z": z + 0.5 * x,
        "t": np.linspace(0, 10, rows),
        "g": np.resize(["a", "b", "c"], rows),
        "w": rng.uniform(0.5, 2, rows),
        "y": 10 + 2 * x - z + noise,
        "y2": 3 - x + 0.6 * noise + other,
        "u": u + 9 * cluster,
        "v": v - 4 * cluster,
        "two": np.where(x + noise > 0, "yes", "no"),
        "three": np.array(["p", "q", "r"])[np.digitize(x + other, [-0.6, 0.6])],
    }
    return pd.DataFrame(columns).round(3)


TRAINING, LATER = table(60, 0), table(12, 1)


def regression(formula="y ~ x + z", **settings):
    return ba.LinearRegression(formula, **settings)


def outputs(**settings):
    return regression("y + y2 ~ x", **settings)


def mixture(components=2, columns=("u", "v"), **settings):
    return ba.GaussianMixture(components, columns, **settings)


def noisy(noise):
    return priors.Normal(0, 100, noise=noise)


MODELS = {
    "regression": (regression(), "exact", "vb", "ml", "sgd", *ENGINES),
    "interaction": (regression("y ~ x * g + C(two, Sum)"), "exact"),
    "no-intercept": (regression("y ~ 0 + g + I(x**2)"), "exact"),
    "transforms": (regression("log(y) ~ scale(x) + center(z) + C(g, Treatment('b'))"), "exact"),
    "polynomial": (regression("y ~ poly(x, 2) + bs(t, df=4)"), "exact"),
    "bumps": (regression("y ~ x + gaussian(t, 3)"), "exact"),
    "steps": (regression("y ~ x + sigmoid(t, 2) + tanh(w, 2)"), "exact"),
    "waves": (regression("y ~ x + fourier(t, 1, period=5) + wavelet(w, 2)"), "exact"),
    "weights": (regression(weights="w"), "exact", "ml"),
    "known-noise": (regression(prior=priors.Normal(0, 100), noise_sd=1.0), "exact", "vb", "nuts"),
    "default-known-noise": (regression(noise_sd=1.0), "exact"),
    "half-cauchy": (regression(prior=noisy(priors.HalfCauchy(1))), "exact", "vb"),
    "half-normal": (regression(prior=noisy(priors.HalfNormal(2))), "exact"),
    "exponential": (regression(prior=noisy(priors.Exponential(1))), "exact"),
    "inverse-gamma": (regression(prior=noisy(priors.InverseGamma(2, 2))), "exact", "vb"),
    "conjugate": (regression(prior=CONJUGATE), "exact", "vb", "laplace"),
    "zellner": (regression(prior=priors.ZellnerG()), "exact"),
    "flat": (regression(prior=priors.Flat()), "exact", "nuts"),
    "ridge": (regression(prior=priors.Ridge(2)), "map", "exact", "nuts"),
    "lasso": (regression(prior=priors.Lasso(5)), "map", "nuts"),
    "lq": (regression(prior=priors.Lq(0.5, 4)), "map", "laplace"),
    "empirical-bayes": (regression(prior=priors.EmpiricalBayes()), "exact", "nuts"),
    "ard": (regression("y ~ x + z + g", prior=priors.ARD()), "exact", "vb"),
    "hierarchical": (regression(prior=priors.Hierarchical(2, 2)), "exact", "vb", "nuts", "map"),
    "full-noise": (outputs(), "exact", "ml", "sgd", "nuts", "laplace", "map"),
    "full-noise-conjugate": (outputs(prior=CONJUGATE), "exact"),
    "full-noise-zellner": (outputs(prior=priors.ZellnerG()), "exact"),
    "full-noise-flat": (outputs(prior=priors.Flat()), "exact"),
    "full-noise-ridge": (outputs(prior=priors.Ridge(2), noise="full"), "map", "exact"),
    "diagonal-noise": (outputs(noise="diagonal"), "exact", "vb", "ml", "nuts"),
    "diagonal-noise-lasso": (outputs(prior=priors.Lasso(5)), "map"),
    "diagonal-noise-ard": (outputs(prior=priors.ARD()), "exact"),
    "diagonal-noise-hierarchical": (outputs(prior=priors.Hierarchical(2, 2)), "exact"),
    "isotropic-noise": (outputs(noise="isotropic"), "exact", "ml", "nuts"),
    "mean": (ba.GaussianMean("y"), "exact", "ml", "nuts"),
    "mean-known-noise": (ba.GaussianMean("y", prior=priors.Normal(0, 100), noise_sd=2.0), "exact"),
    "vector-mean": (ba.GaussianMean(["x", "z"], prior=WISHART), "exact", "advi"),
    "vector-mean-known-noise": (
        ba.GaussianMean(["x", "z"], prior=priors.Normal(0, [[4, 1], [1, 4]]), noise_sd=[2, 1.5]),
        "exact",
    ),
    "mixture": (mixture(), "gibbs", "vb", "em", "ml", *ENGINES),
    "mixture-one": (mixture(1), "exact"),
    "mixture-few-rows": (mixture(columns="u"), "exact"),
    "mixture-diagonal": (mixture(covariance="diagonal"), "gibbs", "vb"),
    "mixture-spherical": (mixture(covariance="spherical"), "gibbs", "em"),
    "mixture-tied": (mixture(covariance="tied", prior=WISHART), "gibbs", "vb"),
    "mixture-independent": (
        mixture(columns="u", prior=noisy(priors.InverseGamma(3, 3))),
        "gibbs",
        "vb",
    ),
    "mixture-half-normal": (mixture(prior=noisy(priors.HalfNormal(2))), "gibbs"),
    "logistic": (ba.LogisticRegression("two ~ x + g"), "ml", *ENGINES),
    "logistic-classes": (ba.LogisticRegression("three ~ x"), "nuts", "ml"),
    "logistic-normal": (ba.LogisticRegression("two ~ x", prior=priors.Normal(0, 4)), "nuts"),
    "logistic-flat": (ba.LogisticRegression("two ~ x", prior=priors.Flat()), "laplace"),
    "logistic-ridge": (ba.LogisticRegression("two ~ x", prior=priors.Ridge(2)), "map", "nuts"),
    "classifier": (ba.GaussianClassifier("two ~ x + z"), "exact", "nuts", "laplace", "map"),
    "classifier-diagonal": (ba.GaussianClassifier("three ~ x + g", covariance="diagonal"), "exact"),
    "classifier-shared": (
        ba.GaussianClassifier("three ~ x + z", covariance="shared", prior=WISHART),
        "exact",
    ),
    "discriminant": (ba.LinearDiscriminant("three ~ x + z"), "ml"),
    "proportion": (ba.Proportion("two", success="yes"), "exact", "ml", "nuts", "map"),
    "proportion-beta": (ba.Proportion("two", success="no", prior=priors.Beta(2, 3)), "exact"),
}
CASES = {
    f"{name}.{method}": (model, method)
    for name, (model, *methods) in MODELS.items()
    for method in methods
}
WITH_ROWS = {"interaction.exact", "weights.exact", "logistic.nuts", "mixture.gibbs", "mixture.em"}


def training(name):
    return TRAINING[:10] if "few-rows" in name else TRAINING


def answers(fit, data):
    """What a user can ask of the fit, as plain values. A refusal is recorded as such."""
    members = {
        "summary": fit.summary,
        "log_evidence": lambda: [fit.log_evidence().value, fit.log_evidence().se],
        "predict": lambda: fit.predict(LATER[:4]),
        "predict_proba": lambda: fit.predict_proba(LATER[:4]),
        "log_density": lambda: fit.log_density(LATER[:4]),
        "loo": lambda: [float(fit.loo(data).elpd)],
    }
    found = {"method": fit.method, "n_rows": fit.n_rows, "verdict": fit.verdict}
    found["reasons"] = fit.reasons
    for name, member in members.items():
        try:
            answer = pd.DataFrame(member())
        except ba.InputError:
            found[name] = "refused"
        else:
            found[name] = {str(key): column.to_dict() for key, column in answer.items()}
    return json.loads(json.dumps(found))


def write(folder):
    warnings.simplefilter("ignore", ba.InferenceWarning)
    recorded = {}
    for name, (model, method) in CASES.items():
        fit = ba.fit(model, training(name), method=method, seed=0, **SHORT_RUN.get(method, {}))
        path = fit.save(folder / f"{name}.nc", rows=name in WITH_ROWS)
        recorded[name] = answers(ba.load(path), training(name))
    lines = [f"{json.dumps(name)}: {json.dumps(found)}" for name, found in recorded.items()]
    (folder / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
