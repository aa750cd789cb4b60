"""A tour on the Palmer penguins: fit, audit, compare and cluster, with a page for each."""

import argparse
import textwrap
import warnings
from pathlib import Path

import pandas as pd

import bayesaudit as ba
from bayesaudit.cli.analyses import mixtures
from bayesaudit.errors import InferenceWarning, InputError
from bayesaudit.numerics.seeds import generator
from bayesaudit.reports.tables import as_text
from bayesaudit.workflows.pages.headlines import audit_brief, comparison_brief, fit_brief

_REGRESSIONS = {
    "flipper": "body_mass_g ~ flipper_length_mm",
    "flipper + species": "body_mass_g ~ flipper_length_mm + species",
    "flipper + species + sex": "body_mass_g ~ flipper_length_mm + species + sex",
    "flipper + species * sex": "body_mass_g ~ flipper_length_mm + species * sex",
}
_MEASURES = ("bill_length_mm", "bill_depth_mm")


def demo(options: argparse.Namespace) -> None:
    """``bayesaudit demo``."""
    folder, seed = Path(options.folder), options.seed
    generator(seed)  # A bad seed is refused before anything is written.
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Can't make the folder '{folder}': {error.strerror}.") from error
    everyone = ba.example("penguins")
    penguins = everyone.dropna()
    print(
        f"The Palmer penguins (Gorman, Williams and Fraser; CC0): the {len(penguins)} of "
        f"{len(everyone)} with every measurement."
    )
    with warnings.catch_warnings():
        # Every doubt is printed beside its result.
        warnings.simplefilter("ignore", InferenceWarning)
        pages = [*_regress(penguins, folder, seed), _cluster(penguins, folder, seed)]
    _heading("The reports", "Open any of these in a browser.")
    print(*pages, sep="\n")


def _regress(penguins: pd.DataFrame, folder: Path, seed: int) -> list[Path]:
    regressions = {name: ba.LinearRegression(formula) for name, formula in _REGRESSIONS.items()}
    model, mean = regressions["flipper + species"], ba.GaussianMean("body_mass_g")

    _heading("1. Fit", "This regression has a closed form, so nothing is sampled.")
    exact = ba.fit(model, penguins, seed=seed)
    print(fit_brief(exact, exact.evidence).text())

    _heading(
        "2. Audit the regression",
        "The same PyMC model by each approximation. mean_error is the largest error of a mean, in "
        "exact sds, and sd_ratio should be 1.",
    )
    audited = ba.audit(model, penguins, seed=seed)
    print(audit_brief(audited).text())

    _heading(
        "3. Audit PyMC's own ADVI",
        "pm.fit with its defaults, on that model. PyMC takes some seconds to compile it.",
    )
    audited_pymc = ba.audit(model, penguins, methods=["pymc.advi"], seed=seed)
    print(audit_brief(audited_pymc).text())

    _heading("4. Audit a Gaussian mean", "With no correlation to ignore, ADVI has an easier job.")
    audited_mean = ba.audit(mean, penguins, seed=seed)
    print(audit_brief(audited_mean).text())

    _heading("5. Compare", "Which predictors does body mass need?")
    ranked = ba.compare({"mean only": mean, **regressions}, penguins, seed=seed)
    print(comparison_brief(ranked).text())
    by_evidence = ranked.table["log_evidence"].sort_values(ascending=False).index
    print(f"\nBy evidence, best first: {'; '.join(by_evidence)}.")

    return [
        exact.to_html(folder / "fit.html"),
        audited.to_html(folder / "audit.html"),
        audited_pymc.to_html(folder / "audit-pymc.html"),
        audited_mean.to_html(folder / "audit-mean.html"),
        ranked.to_html(folder / "compare.html"),
    ]


def _cluster(penguins: pd.DataFrame, folder: Path, seed: int) -> Path:
    _heading("6. Cluster", "How many groups do the bills show, with the species hidden?")
    ranked = ba.compare(mixtures(range(1, 5), _MEASURES), penguins, by="evidence", seed=seed)
    print(comparison_brief(ranked).text())
    clusters = ranked.fits[ranked.best].predict(penguins).map("cluster {}".format)
    print(f"\n{as_text(pd.crosstab(penguins['species'], clusters))}")
    return ranked.to_html(folder / "clusters.html")


def _heading(title: str, text: str) -> None:
    print(f"\n{title}\n{'=' * len(title)}\n{textwrap.fill(text, 100)}\n", flush=True)
