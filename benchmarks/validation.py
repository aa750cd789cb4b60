"""Cross-validation and subset selection, beside refitting."""

from collections.abc import Iterator

import numpy as np
from sklearn.linear_model import BayesianRidge, Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score

import bayesaudit as ba
from benchmarks.harness import Row, Timing, correlated_regression, timed

SCORING = "neg_mean_squared_error"


def nested_ridge() -> Iterator[Row]:
    yield from _nested_ridge(KFold(5), "")


def nested_ridge_shuffled() -> Iterator[Row]:
    yield from _nested_ridge(KFold(5, shuffle=True, random_state=0), ", by a shuffling splitter")


def _nested_ridge(folds: KFold, detail: str) -> Iterator[Row]:
    X, y = correlated_regression(100_000, 50)
    penalties = np.logspace(-2, 4, 20)
    models = {lam: ba.LinearRegression(prior=ba.priors.Ridge(lam)) for lam in penalties}
    ours = timed(lambda: ba.nested_cv(models, (X, y), outer=folds, inner=folds, loss="squared"))
    search = GridSearchCV(Ridge(), {"alpha": penalties}, cv=folds, scoring=SCORING)
    for name, estimator, target in (
        ("GridSearchCV", search, 100),
        ("RidgeCV", RidgeCV(penalties), 10),
    ):
        theirs = timed(
            lambda each=estimator: -cross_val_score(each, X, y, cv=folds, scoring=SCORING).mean(),
            repeats=2,
        )
        note = f"estimates differ by {abs(ours.result.mean - theirs.result):.0e}"
        job = f"nested 5 × 5 cross-validation of 20 ridge penalties, 10⁵ × 50{detail}"
        yield Row(job, f"cross_val_score({name})", theirs, ours, target, note=note)


def ten_fold_log_loss() -> Iterator[Row]:
    X, y = correlated_regression(100_000, 50)

    def refits() -> float:
        total = 0.0
        for train, test in KFold(10, shuffle=True, random_state=0).split(X):
            mean, sd = BayesianRidge().fit(X[train], y[train]).predict(X[test], return_std=True)
            total += np.sum(((y[test] - mean) / sd) ** 2 + np.log(2 * np.pi * sd**2)) / 2
        return total / len(y)

    ours = timed(lambda: ba.cross_validate(ba.LinearRegression(), (X, y), folds=10, seed=0))
    theirs = timed(refits, repeats=2)
    note = f"log loss {ours.result.mean:.4f} against {theirs.result:.4f}"
    yield Row("10-fold log loss, 10⁵ × 50", "ten BayesianRidge fits", theirs, ours, 20, note=note)


def all_subsets() -> Iterator[Row]:
    X, y = correlated_regression(1000, 20)
    model, chosen = ba.LinearRegression(), np.random.default_rng(0).random((300, 20)) < 0.5
    loop = timed(lambda: [ba.fit(model, (X[:, has], y)).log_evidence().value for has in chosen])
    ours = timed(lambda: ba.select(model, (X, y)), repeats=2)
    found = ours.result.table["log_evidence"]
    labels = [" + ".join(f"x{term}" for term in np.flatnonzero(has)) for has in chosen]
    note = f"evidences differ by {np.abs(found[labels] - loop.result).max():.0e}"
    theirs = Timing(loop.seconds * 2**20 / len(chosen))
    job = "evidence of all 2²⁰ subsets, 1,000 rows"
    yield Row(job, "a loop of ba.fit, extrapolated", theirs, ours, 100, note=note)


JOBS = (nested_ridge, nested_ridge_shuffled, ten_fold_log_loss, all_subsets)
