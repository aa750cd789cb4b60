"""`compare`: several models on the same rows, by LOO, by evidence or by cross-validation."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesaudit.errors import InputError, check_choice, check_fraction, quoted
from bayesaudit.io.inputs import Data
from bayesaudit.numerics.seeds import definite_seed, generator
from bayesaudit.reports.tables import as_text
from bayesaudit.workflows.base_fit import Fit
from bayesaudit.workflows.comparison import averaging
from bayesaudit.workflows.comparison.fits import fitted_alike
from bayesaudit.workflows.comparison.odds import bayes_factor, leading_odds
from bayesaudit.workflows.comparison.ranking import ModelScores, corrected, ranked
from bayesaudit.workflows.comparison.scores import (
    LEAVE_FUTURE_OUT,
    announce_doubts,
    cross_validated,
    left_out,
    model_scores,
)
from bayesaudit.workflows.cross_validate import Comparable, FoldsLike
from bayesaudit.workflows.decide import LossLike
from bayesaudit.workflows.family_fits import as_fit
from bayesaudit.workflows.origin import Origin
from bayesaudit.workflows.pages.comparison_page import comparison_figure, write_comparison
from bayesaudit.workflows.pages.headlines import comparison_brief
from bayesaudit.workflows.pymc_arguments import RandomSeed, like_pm_sample
from bayesaudit.workflows.results import ComparisonResult
from bayesaudit.workflows.validation.complete_cases import complete_cases, named
from bayesaudit.workflows.validation.cross_validator import CrossValidator
from bayesaudit.workflows.validation.sklearn_adapter import is_estimator

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CRITERIA = {
    "loo": "LOO",
    "evidence": "evidence",
    "cv": "cross-validation",
    "lfo": LEAVE_FUTURE_OUT,
}


class Comparison(ComparisonResult[Fit]):
    """Models side by side. Read `notes` before the weights.

    Attributes
    ----------
    table : DataFrame
        One row a model, best first; NaN where a figure does not exist or does not compare. ``elpd``
        is the sum of the held-out log densities (or minus the total of another loss), with its
        ``se``; ``elpd_diff`` is the gap to the highest, with its ``dse``; ``weight`` is by
        stacking; ``probability`` is by ``log_evidence``, all models being equally likely
        beforehand.
    by : str
        What ranked them. It is ``"lfo"``, for leave-future-out, where LOO was asked of time series.
    fits : dict
        Each model's `Fit` on all the shared rows. scikit-learn estimators have no entry.
    notes : tuple of str
        What the table does not show, in plain words, the most important first.
    n_rows : int
        How many rows the models share.
    pointwise : DataFrame
        The terms of ``elpd``: a row for each row of the data, and a column a model.

    Notes
    -----
    Its printout and page give the Bayes factor of the two likeliest models, and its range as the
    priors go from half to twice as wide.
    """

    def bayes_factor(self, a: Any, b: Any) -> float:
        """How many times more probable the data are under model ``a`` than under model ``b``.

        It is refused where their evidences do not compare, or one is only a bound.

        Parameters
        ----------
        a, b
            Names of the models.

        Returns
        -------
        float
            Infinite past 1e308. The table's ``log_evidence`` has no such limit.

        Examples
        --------
        >>> penguins = ba.example("penguins").dropna()
        >>> models = {x: ba.LinearRegression(f"bill_length_mm ~ {x}") for x in ("1", "sex")}
        >>> ba.compare(models, penguins).bayes_factor("sex", "1") > 1000
        True
        """
        return bayes_factor(self, a, b).value

    def predict(self, data: Data, interval: float = 0.95) -> pd.DataFrame | pd.Series:
        """Predict from the models' predictive distributions, averaged by `weights`.

        Where the models transform the response differently, it is of the column itself.

        Parameters
        ----------
        data : Data
            Rows with the predictors.
        interval : float, default 0.95
            The probability within the central interval.

        Returns
        -------
        DataFrame or Series
            As from `Fit.predict`.
        """
        check_fraction("interval", interval)
        return self._average.predict(data, interval)

    def predict_proba(self, data: Data) -> pd.DataFrame:
        """Class probabilities averaged by `weights`; for mixtures, those of the best one.

        Parameters
        ----------
        data : Data
            Rows with the predictors.

        Returns
        -------
        DataFrame
            As from `Fit.predict_proba`.
        """
        return self._average.predict_proba(data)

    def log_density(self, data: Data) -> pd.Series:
        """The log of the averaged predictive density of each row.

        Parameters
        ----------
        data : Data
            Rows with the predictors and the response.

        Returns
        -------
        Series
            With the index of ``data``.
        """
        return self._average.log_density(data)

    @property
    def _average(self) -> averaging.Average:
        shares = self.weights
        if estimators := [name for name in shares.index[shares > 0] if name not in self.fits]:
            raise InputError(
                f"{quoted(estimators)} is a scikit-learn estimator. Fit it to predict."
            )
        known = {name: share for name, share in shares.items() if name in self.fits}
        return averaging.Average([self.fits[name] for name in known], np.array([*known.values()]))

    def plot(self) -> Figure:
        """Each model's gap to the best. Names that are numbers lie along the axis."""
        return comparison_figure(self)

    def to_html(self, path: str | Path) -> Path:
        """Write one self-contained page on the comparison.

        Parameters
        ----------
        path : str or Path
            Where to write it.

        Returns
        -------
        Path
            Of the page.
        """
        return write_comparison(self, path)

    def __repr__(self) -> str:
        title = f"Best by {_CRITERIA[self.by]}, on {self.n_rows:,} rows: '{self.best}'"
        table, odds = as_text(self.table.dropna(axis=1, how="all")), leading_odds(self)
        lines = [f"{title}. {odds.warning}" if odds and odds.warning else title]
        lines += [str(odds)] if odds else []
        return "\n".join([*lines, *(f"  - {note}" for note in self.notes), table])

    def _repr_html_(self) -> str:
        return comparison_brief(self).html()


@like_pm_sample
def compare(
    models: Mapping[Any, Comparable],
    data: Data | None = None,
    *,
    by: str = "loo",
    seed: int | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool | None = None,
    method: str = "auto",
    folds: FoldsLike | None = None,
    loss: LossLike = "log",
    groups: str | ArrayLike | None = None,
    **options: Any,
) -> Comparison:
    """Rank several models on the rows that all of them can use.

    If they transform the response differently, the Jacobian puts them on one scale.

    Parameters
    ----------
    models : dict
        By name: built-in models, `pm.Model`s, fits or, for ``by="cv"``, scikit-learn estimators.
    data : Data, optional
        Needed unless every entry holds its rows.
    by : {"loo", "evidence", "cv"}, default "loo"
        What ranks them. The table shows the other figures too, where they exist.
    seed : int, optional
        Makes the result repeatable.
    random_seed : optional
        PyMC's name for ``seed``. Give only one of the two.
    progressbar : bool, optional
        By default, slow work shows one on a terminal.
    method : str, default "auto"
        For the models that are not fitted yet.
    folds, loss, groups : optional
        For ``by="cv"``, as in `cross_validate`. There are 10 folds by default.
    **options
        They go to the method. Of ``initvals`` and ``var_names``, as in `fit`, each model takes the
        names that it has.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> penguins = ba.example("penguins").dropna()
    >>> models = {x: ba.LinearRegression(f"body_mass_g ~ {x}") for x in ("sex", "species")}
    >>> ba.compare(models, penguins).best
    'species'
    """
    check_choice("by", by, ("loo", "evidence", "cv"))
    entries, rng = named(models), generator(seed := definite_seed(seed))
    is_plain = folds is None and groups is None and isinstance(loss, str) and loss == "log"
    if by != "cv" and not is_plain:
        raise InputError("folds, loss and groups are for cross-validation. Add by='cv'.")
    if by != "cv" and (estimators := [name for name in entries if is_estimator(entries[name])]):
        raise InputError(f"{quoted(estimators)} is a scikit-learn estimator, so it needs by='cv'.")
    # Listed folds and groups tell of the rows, so the recorded call only names them.
    asked = {
        name: value if isinstance(value, str | int | None) else ...
        for name, value in {"folds": folds, "loss": loss, "groups": groups}.items()
        if not is_plain
    }
    origin = Origin.of("compare", data, seed, {"by": by, "method": method} | asked | options)
    cases = complete_cases(entries, data, groups)
    held_out = None
    if by == "cv":
        validator = CrossValidator(entries, cases, loss, groups, method, options, rng)
        held_out = cross_validated(validator, 10 if folds is None else folds)
    fits, jacobians, index, mismatch = fitted_alike(entries, cases, by, method, options, rng)
    scores, criterion, doubts = held_out or left_out(fits, jacobians, is_required=by == "loo")
    scored = {
        name: ModelScores(scores.get(name), mismatch)
        if mismatch
        else model_scores(fits.get(name), scores.get(name), jacobians.get(name))
        for name in entries
    }
    table, notes = ranked(scored, criterion, by_evidence=by == "evidence")
    notes += doubts + announce_doubts(fits, scored)
    if jacobians:
        notes.append(
            f"The scores and evidence of {quoted(jacobians)} include the Jacobian of the "
            "transformed response, so that all are densities of the same column."
        )
    n_rows = next(iter(fits.values())).n_rows if fits else len(next(iter(scores.values())))
    if criterion.name == LEAVE_FUTURE_OUT and index is not None:
        index = index[-len(next(iter(scores.values()))) :]
    pointwise = pd.DataFrame(scores, index=index if scores else None)
    return Comparison(
        table,
        "lfo" if (by, criterion.name) == ("loo", LEAVE_FUTURE_OUT) else by,
        {name: as_fit(fit) for name, fit in fits.items()},
        tuple(notes),
        n_rows,
        pointwise,
        {name: each.evidence for name, each in corrected(scored)[0].items()},
        {name: each.covers for name, each in scored.items()},
        origin,
        entries,
    )
