"""Print the page that sets each tool's defaults against the exact answer: `make accuracy`."""

import logging
import textwrap
import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets

import bayesaudit as ba
from bayesaudit.inference.external import FITTERS
from benchmarks import hard_posteriors

HEAD = """# Accuracy beside the peers

Made by `make accuracy`. Every tool runs with its defaults and a fixed seed. The data sets are those
that scikit-learn ships, or are simulated. For speed, see [performance](performance.md).
"""


def markdown(title: str, text: str, rows: list[dict[str, Any]]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]
    table = "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
    return f"## {title}\n\n{textwrap.fill(text, 100)}\n\n{table}\n"


def winner(ours: float, theirs: float, margin: float) -> str:
    """For scores where higher is better."""
    return (
        "a tie" if abs(ours - theirs) <= margin else "bayesaudit" if ours > theirs else "**peer**"
    )


def raw_diabetes() -> tuple[str, pd.DataFrame]:
    frame = datasets.load_diabetes(as_frame=True, scaled=False).frame
    return f"target ~ {' + '.join(frame.columns[:-1])}", frame


def posteriors() -> str:
    import bambi

    formula, frame = raw_diabetes()
    model = ba.LinearRegression(formula)
    theirs = bambi.Model(formula, frame).fit(random_seed=0, progressbar=False).posterior
    slopes = np.stack([theirs[name] for name in ("Intercept", *frame.columns[:-1])], axis=-1)
    draws = {"Bambi's fit": {"coefficients": slopes, "noise_sd": theirs["sigma"].values}}
    methods = ["nuts", "smc", "advi", "fullrank_advi", "laplace", "map", *FITTERS]
    audit = ba.audit(model, frame, methods=methods, draws=draws, seed=0)

    def shown(value: float, form: str) -> str:
        return "" if np.isnan(value) else format(value, form)

    rows = [
        {
            "method": f"`{name}`" if name in methods else name,
            "worst mean, in sds": shown(row.mean_error, ".2f"),
            "worst sd ratio": shown(row.sd_ratio, ".2f"),
            "evidence error": shown(row.evidence_error, "+,.2f"),
            "verdict": "fails" if name in audit.failures else row.verdict,
        }
        for name, row in audit.table.iterrows()
    ]
    text = (
        "One call of `ba.audit`, on a regression of the raw diabetes data: 442 rows, and 10 "
        "correlated predictors in their own units. The truth is the exact posterior, which is the "
        "default fit. The `pymc.` methods are PyMC's and pymc-extras' own fitters, on the same "
        "declaration. Bambi's draws are passed in, and are under its own default priors, which "
        "differ a little. An ELBO's error is negative, since it is a bound."
    )
    return markdown("Posteriors", text, rows)


def verdicts() -> str:
    text = (
        "`ba.fit` on hand-written PyMC models whose answers are known from a grid or a closed "
        "form, half of them with `accelerate=False`. Right means that each mean is within 0.2 sd "
        "and each sd within 20%, which are the limits of `trust` with its allowance for Monte "
        "Carlo error, and that the evidence is within 0.1 nats plus three of its standard errors. "
        "`python -m benchmarks.hard_posteriors --seed N` draws other data."
    )
    return markdown("Hard posteriors", text, hard_posteriors.table())


def least_squares() -> str:
    import statsmodels.api as sm
    from sklearn.linear_model import LinearRegression

    def digits(estimates: Any) -> float:
        return float(-np.log10(max(np.abs(np.asarray(estimates) - 1).max(), 1e-16)))

    rows = []
    for degree in (3, 5, 8):
        powers = np.array([[x**k for k in range(degree + 1)] for x in range(21)], float)
        y = powers.sum(axis=1)
        ours = ba.fit(ba.LinearRegression(), (powers[:, 1:], y), method="ml").summary()["mean"][:-1]
        learned = LinearRegression().fit(powers[:, 1:], y)
        peers = digits([learned.intercept_, *learned.coef_]), digits(sm.OLS(y, powers).fit().params)
        shown = (f"{each:.1f}" for each in (digits(ours), *peers))
        row = dict(zip(("bayesaudit", "scikit-learn", "statsmodels"), shown, strict=True))
        rows.append({"degree": degree, **row, "best": winner(digits(ours), max(peers), 0.5)})
    text = "Correct digits in the worst coefficient of y = 1 + x + x² + …, at x = 0 … 20."
    return markdown("Least squares", text, rows)


def mixtures() -> str:
    from sklearn.mixture import GaussianMixture

    rows = []
    for name, count in (("iris", 3), ("iris", 5), ("wine", 3), ("breast_cancer", 2)):
        values = getattr(datasets, f"load_{name}")().data
        ours = ba.fit(ba.GaussianMixture(count), values, method="ml", seed=0).log_likelihood
        theirs = GaussianMixture(count, random_state=0).fit(values).score(values) * len(values)
        scores = {"bayesaudit": f"{ours:.1f}", "scikit-learn": f"{theirs:.1f}"}
        rows.append({"data": name, "K": count, **scores, "best": winner(ours, theirs, 0.1)})
    return markdown("Mixtures", "The maximum log likelihood found, with full covariances.", rows)


def predictions() -> str:
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.linear_model import BayesianRidge, LogisticRegressionCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    def marked(loss: float, other: float) -> str:
        return f"**{loss:.4g}**" if loss < other else f"{loss:.4g}"

    logistic = make_pipeline(StandardScaler(), LogisticRegressionCV(scoring="neg_log_loss"))
    pairs = [
        (
            "diabetes",
            ba.LinearRegression(),
            make_pipeline(StandardScaler(), BayesianRidge()),
            "squared",
        ),
        *(
            (name, ba.LogisticRegression(), logistic, "log")
            for name in ("breast_cancer", "wine", "iris")
        ),
        *(
            (name, ba.GaussianClassifier(covariance="shared"), LinearDiscriminantAnalysis(), "log")
            for name in ("breast_cancer", "wine")
        ),
    ]
    rows = []
    for name, model, peer, loss in pairs:
        data = getattr(datasets, f"load_{name}")(return_X_y=True)
        ours, theirs = (
            ba.cross_validate(each, data, folds=5, loss=loss, seed=0) for each in (model, peer)
        )
        error = (ours.pointwise - theirs.pointwise).sem()
        rows.append(
            {
                "data": name,
                "model": type(model).__name__,
                "peer": type(peer[-1] if hasattr(peer, "steps") else peer).__name__,
                "loss": loss,
                "bayesaudit": marked(ours.mean, theirs.mean),
                "the peer's": marked(theirs.mean, ours.mean),
                "best": winner(-ours.mean, -theirs.mean, 2 * error),
            }
        )
    text = (
        "Mean loss over five folds, the lower in bold. The peers that need it get standardised "
        "columns. A tie is a gap within two standard errors. A peer that tunes its penalty can win "
        "where the default prior's fixed width suits the data badly."
    )
    return markdown("Held-out prediction", text, rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    sections = posteriors, verdicts, least_squares, mixtures, predictions
    print(HEAD, *(section() for section in sections), sep="\n", end="")
