"""`compare`: several models on the same rows, by LOO, by evidence or by cross-validation."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError, check_choice, check_fraction, quoted
from bayesaudit.numerics.seeds import generator
from bayesaudit.reports.tables import as_text
from bayesaudit.workflows.base_fit import Fit
from bayesaudit.workflows.comparison import averaging
from bayesaudit.workflows.comparison.fits import fitted_alike
from bayesaudit.workflows.comparison.ranking import ModelScores, ranked
from bayesaudit.workflows.comparison.scores import (
    announce_doubts,
    cross_validated,
    left_out,
    model_scores,
)
from bayesaudit.workflows.family_fits import as_fit
from bayesaudit.workflows.pages.comparison_page import comparison_figure, write_comparison
from bayesaudit.workflows.pages.headlines import comparison_brief
from bayesaudit.workflows.results import ComparisonResult
from bayesaudit.workflows.validation.complete_cases import complete_cases, named
from bayesaudit.workflows.validation.cross_validator import CrossValidator
from bayesaudit.workflows.validation.sklearn_adapter import is_estimator

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CRITERIA = {"loo": "LOO", "evidence": "evidence", "cv": "cross-validation"}


class Comparison(ComparisonResult[Fit]):
    """Models side by side. Read `notes` before the weights."""

    def predict(self, data: Any, interval: float = 0.95) -> Any:
        """As `Fit.predict`, from the models' predictive distributions averaged by `weights`.

        Where the models transform the response differently, it is of the column itself.
        """
        check_fraction("interval", interval)
        return self._average.predict(data, interval)

    def predict_proba(self, data: Any) -> pd.DataFrame:
        """Class probabilities averaged by `weights`; for mixtures, those of the best one."""
        return self._average.predict_proba(data)

    def log_density(self, data: Any) -> pd.Series:
        """The log of the averaged predictive density of each row."""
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
        """Write one self-contained page, and return its path."""
        return write_comparison(self, path)

    def __repr__(self) -> str:
        title = f"Best by {_CRITERIA[self.by]}, on {self.n_rows:,} rows: '{self.best}'"
        table = as_text(self.table.dropna(axis=1, how="all"))
        return "\n".join([title, *(f"  - {note}" for note in self.notes), table])

    def _repr_html_(self) -> str:
        return comparison_brief(self).html()


def compare(
    models: Mapping[Any, Any],
    data: Any = None,
    *,
    by: str = "loo",
    seed: int | None = None,
    method: str = "auto",
    folds: Any = None,
    loss: Any = "log",
    groups: Any = None,
    **options: Any,
) -> Comparison:
    """Rank ``{name: model or fit}`` by ``"loo"``, ``"evidence"`` or ``"cv"``.

    Models are fitted by ``method``, with its ``options``, on the rows that all of them can use.
    If they transform the response differently, the Jacobian puts them on one scale. ``folds``
    (10 by default), ``loss`` and ``groups`` are for ``by="cv"``, as in `cross_validate`.
    """
    check_choice("by", by, _CRITERIA)
    entries, rng = named(models), generator(seed)
    is_plain = folds is None and groups is None and isinstance(loss, str) and loss == "log"
    if by != "cv" and not is_plain:
        raise InputError("folds, loss and groups are for cross-validation. Add by='cv'.")
    if by != "cv" and (estimators := [name for name in entries if is_estimator(entries[name])]):
        raise InputError(f"{quoted(estimators)} is a scikit-learn estimator, so it needs by='cv'.")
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
    pointwise = pd.DataFrame(scores, index=index if scores else None)
    return Comparison(
        table,
        by,
        {name: as_fit(fit) for name, fit in fits.items()},
        tuple(notes),
        n_rows,
        pointwise,
    )
