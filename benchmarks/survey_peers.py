"""What the survey sets beside each job: the fastest library that does it."""

import importlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.core import pm_sample
from benchmarks.survey_cases import CASES, PENALTY, Shape


@dataclass(frozen=True)
class Peer:
    name: str
    run: Callable[[Shape, Any], Any]


def arrays(data: Any) -> tuple[Any, ...]:
    if isinstance(data, pd.DataFrame):
        return pd.get_dummies(data[["x", "level"]], drop_first=True, dtype=float), data["y"]
    return data if isinstance(data, tuple) else (data,)


def scikit(path: str, at: Callable[[Shape], dict[str, Any]] = lambda _: {}, **fixed: Any) -> Peer:
    """An estimator's fit. ``at`` gives the options that depend on the shape."""
    module, name = path.split(".")

    def fit(shape: Shape, data: Any) -> Any:
        estimator = getattr(importlib.import_module(f"sklearn.{module}"), name)
        return estimator(**fixed, **at(shape)).fit(*arrays(data))

    return Peer(name, fit)


def mixture(name: str, covariance: str = "full") -> Peer:
    options = {"covariance_type": covariance, "random_state": 0, "n_init": 10}
    return scikit(f"mixture.{name}", lambda shape: {"n_components": shape.groups}, **options)


def newton(shape: Shape) -> dict[str, Any]:
    """Its fastest solver to 1e-6: with many columns, the one that forms no Hessian."""
    return {"solver": "newton-cg" if shape.columns > 500 else "newton-cholesky", "tol": 1e-6}


def lasso_options(shape: Shape) -> dict[str, Any]:
    return {"alpha": PENALTY / 2 / shape.rows, "precompute": shape.rows > shape.columns}


BAYESIAN_RIDGE = scikit("linear_model.BayesianRidge")
MIN_SQUARES = scikit("linear_model.LinearRegression")
ESTIMATORS = {
    ("regression", "exact"): BAYESIAN_RIDGE,
    ("levels", "exact"): BAYESIAN_RIDGE,
    ("EmpiricalBayes", "exact"): BAYESIAN_RIDGE,
    ("regression", "ml"): MIN_SQUARES,
    ("outputs", "ml"): MIN_SQUARES,
    ("regression", "sgd"): scikit("linear_model.SGDRegressor", penalty=None, random_state=0),
    ("ARD", "exact"): scikit("linear_model.ARDRegression"),
    ("Ridge", "map"): scikit("linear_model.Ridge", alpha=PENALTY),
    ("Lasso", "map"): scikit("linear_model.Lasso", lasso_options, tol=1e-8, max_iter=100_000),
    ("logistic", "ml"): scikit("linear_model.LogisticRegression", newton, C=np.inf),
    ("logistic", "map"): scikit("linear_model.LogisticRegression", newton),
    ("softmax", "map"): scikit("linear_model.LogisticRegression", newton),
    ("Gaussian classifier", "exact"): scikit("discriminant_analysis.QuadraticDiscriminantAnalysis"),
    ("discriminant", "ml"): scikit(
        "discriminant_analysis.LinearDiscriminantAnalysis", solver="lsqr"
    ),
    ("mixture", "em"): mixture("GaussianMixture"),
    ("diagonal mixture", "em"): mixture("GaussianMixture", "diag"),
    ("mixture", "vb"): mixture("BayesianGaussianMixture"),
    ("spherical mixture", "vb"): mixture("BayesianGaussianMixture", "spherical"),
    ("tied mixture", "vb"): mixture("BayesianGaussianMixture", "tied"),
}
"""By case and method. PyMC is the peer of the rest."""

PYMC_CALLS: dict[str, tuple[str, dict[str, Any]]] = {
    "advi": ("pymc.fit", {"method": "advi"}),
    "vb": ("pymc.fit", {"method": "advi"}),
    "fullrank_advi": ("pymc.fit", {"method": "fullrank_advi"}),
    "laplace": ("pymc_extras.fit_laplace", {}),
    "map": ("pymc.find_MAP", {}),
    "ml": ("pymc.find_MAP", {}),
    "smc": ("pymc.sample_smc", {"chains": 2, "cores": 2}),
}


def of_fit(name: str, method: str) -> Peer:
    def declared(shape: Shape, data: Any) -> Any:
        return CASES[name].model(shape).to_pymc(data)

    if (name, method) in ESTIMATORS:
        return ESTIMATORS[name, method]
    if method not in PYMC_CALLS:
        return Peer("pm.sample", lambda shape, data: pm_sample(declared(shape, data)))
    path, options = PYMC_CALLS[method]
    module, function = path.split(".")

    def run(shape: Shape, data: Any) -> Any:
        call = getattr(importlib.import_module(module), function)
        return call(model=declared(shape, data), progressbar=False, **options)

    return Peer(path.replace("pymc_extras.", "").replace("pymc", "pm"), run)


def ols(data: Any) -> Any:
    from statsmodels.regression.linear_model import OLS

    predictors, response = arrays(data)
    return OLS(np.asarray(response), np.column_stack([np.ones(len(response)), predictors])).fit()


def cross_validation(_: Shape, data: Any) -> Any:
    from sklearn.linear_model import BayesianRidge
    from sklearn.model_selection import cross_val_score

    return cross_val_score(BayesianRidge(), *arrays(data), cv=10)


def nested(_: Shape, data: Any) -> Any:
    from sklearn.linear_model import RidgeCV
    from sklearn.model_selection import cross_val_score

    return cross_val_score(RidgeCV(np.logspace(-2, 2, 5)), *data, cv=5)


def every_subset(shape: Shape, data: Any) -> Any:
    masks = itertools.product([False, True], repeat=shape.columns)
    return [ols((data[0][:, list(mask)], data[1])).bic for mask in masks]


WORKFLOWS = {
    ("cross_validate", "regression"): Peer("BayesianRidge", cross_validation),
    ("cross_validate", "levels"): Peer("BayesianRidge", cross_validation),
    ("nested_cv of 5", "regression"): Peer("RidgeCV", nested),
    ("select", "regression"): Peer("statsmodels", every_subset),
}


def of_workflow(workflow: str, name: str) -> Peer:
    """Where PyMC is the peer it would sample once at the least, so that is what is timed."""
    return WORKFLOWS.get((workflow, name)) or Peer("one pm.sample", of_fit(name, "nuts").run)


type Members = dict[str, Callable[[], Any]]


def statsmodels_members(_: Shape, data: Any) -> Members:
    from scipy.stats import norm

    fit = ols(data)

    def loo() -> Any:
        influence = fit.get_influence()
        spread = np.sqrt(fit.scale / (1 - influence.hat_matrix_diag))
        return norm.logpdf(influence.resid_press, scale=spread)

    return {
        "summary": fit.summary,
        "loo": loo,
        "predict": lambda: fit.get_prediction(fit.model.exog).summary_frame(),
    }


def scikit_members(peer: Peer, shape: Shape, data: Any) -> Members:
    fit, rows = peer.run(shape, data), arrays(data)[0]
    density = getattr(fit, "score_samples", None) or fit.predict_log_proba
    return {"predict": lambda: fit.predict(rows), "log_density": lambda: density(rows)}


def pymc_members(name: str, shape: Shape, data: Any) -> Members:
    """On 4,000 prior draws, which cost as much to score and spare the peer its sampling."""
    import arviz as az
    import pymc as pm

    model = CASES[name].model(shape).to_pymc(data)
    drawn = zip(model.free_RVs, pm.draw(model.free_RVs, 4000, random_seed=0), strict=True)
    chains = {rv.name: values.reshape(4, -1, *values.shape[1:]) for rv, values in drawn}
    tree, quiet = az.from_dict({"posterior": chains}), {"model": model, "progressbar": False}

    def scored() -> Any:
        return pm.compute_log_likelihood(tree.copy(), **quiet)

    return {
        "summary": lambda: az.summary(tree),
        "loo": lambda: az.loo(scored()),
        "predict": lambda: pm.sample_posterior_predictive(tree, **quiet),
        "log_density": scored,
    }


def of_members(name: str, method: str, shape: Shape) -> tuple[Peer, tuple[str, ...]]:
    """A peer that gives the members' counterparts, and which members have one."""
    estimator = ESTIMATORS.get((name, method))
    if estimator is BAYESIAN_RIDGE:
        if shape.rows > shape.columns:
            return Peer("statsmodels", statsmodels_members), ("summary", "loo", "predict")
    elif estimator:
        peer = Peer(estimator.name, lambda *given: scikit_members(estimator, *given))
        return peer, ("predict", "log_density")
    if shape.rows > 5_000 or shape.columns > 10:  # PyMC would take minutes, or gigabytes.
        return Peer("", lambda *_: {}), ()
    peer = Peer("PyMC and ArviZ", lambda *given: pymc_members(name, *given))
    return peer, ("summary", "loo", "predict", "log_density")


_READ = "import pandas as pd; data = pd.read_csv('data.csv'); "
_FORMULA = "'y ~ ' + ' + '.join(data.columns[:-1])"
_OLS = f"{_READ} import statsmodels.formula.api as smf; fit = smf.ols({_FORMULA}, data).fit(); "
SCRIPTS = {
    "fit": ("statsmodels", f"{_OLS} print(fit.summary())"),
    "compare": ("statsmodels", f"{_OLS} print(fit.aic, smf.ols('y ~ x0 + x1', data).fit().aic)"),
    "predict": ("statsmodels", f"{_OLS} fit.get_prediction(data).summary_frame().to_csv('p.csv')"),
    "audit": ("Bambi's fit", f"{_READ} import bambi; bambi.Model({_FORMULA}, data).fit()"),
    "cluster": (
        "one pm.sample_smc",
        f"{_READ} import bayesaudit as ba, pymc as pm; "
        "pm.sample_smc(model=ba.GaussianMixture(2, ['x0', 'y']).to_pymc(data), chains=2, cores=2)",
    ),
}
"""By command: the peer, and a script that does the job with it."""
