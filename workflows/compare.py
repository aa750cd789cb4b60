"""`compare`: several models on the same rows, by LOO, by evidence or by cross-validation."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError, check_choice, check_fraction, quoted, warn
from bayesaudit.models.priors.learned import ARD
from bayesaudit.numerics.arrays import Vector
from bayesaudit.numerics.seeds import generator
from bayesaudit.reports.tables import as_text
from bayesaudit.workflows.base_fit import Fit
from bayesaudit.workflows.comparison import averaging
from bayesaudit.workflows.comparison.fits import fitted_alike
from bayesaudit.workflows.comparison.ranking import Scoring, Standing, ranked
from bayesaudit.workflows.family_fits import as_fit
from bayesaudit.workflows.pages.comparison_page import comparison_figure, write_comparison
from bayesaudit.workflows.pages.headlines import comparison_brief
from bayesaudit.workflows.results import ComparisonResult, Result
from bayesaudit.workflows.validation.complete_cases import is_estimator, named, shared_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bayesaudit.workflows.validation.cross_validator import CrossValidator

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
        if foreign := [name for name in shares.index[shares > 0] if name not in self.fits]:
            raise InputError(f"{quoted(foreign)} is a scikit-learn estimator. Fit it to predict.")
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
    if by != "cv" and (foreign := [name for name in entries if is_estimator(entries[name])]):
        raise InputError(f"{quoted(foreign)} is a scikit-learn estimator, so it needs by='cv'.")
    shared = shared_rows(entries, data, groups)
    held_out = None
    if by == "cv":
        from bayesaudit.workflows.validation.cross_validator import CrossValidator

        trial = CrossValidator(entries, shared, loss, groups, method, options, rng)
        held_out = _cross_validated(trial, 10 if folds is None else folds)
    fits, jacobians, index, mismatch = fitted_alike(entries, shared, by, method, options, rng)
    scores, scoring, doubts = held_out or _left_out(fits, jacobians, is_required=by == "loo")
    standings = {
        name: Standing(scores.get(name), mismatch)
        if mismatch
        else _standing(fits.get(name), scores.get(name), jacobians.get(name))
        for name in entries
    }
    table, notes = ranked(standings, scoring, by_evidence=by == "evidence")
    notes += doubts + _doubts(fits, standings)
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


type _HeldOut = tuple[dict[Hashable, Vector], Scoring, list[str]]


def _left_out(
    fits: Mapping[Hashable, Result], jacobians: Mapping[Hashable, Vector], *, is_required: bool
) -> _HeldOut:
    from bayesaudit.workflows.comparison.left_out import left_out_scores

    scores, doubts = left_out_scores(fits, is_required=is_required)
    moved = {name: values + jacobians.get(name, 0.0) for name, values in scores.items()}
    return moved, Scoring("LOO", _total_se), doubts


def _total_se(values: Vector) -> float:
    return float(np.sqrt(len(values) * values.var()))


def _cross_validated(trial: CrossValidator, folds: Any) -> _HeldOut:
    splits = trial.folds("folds", folds)
    losses = trial.losses(splits, *([name] * len(splits) for name in trial.candidates))
    count = np.count_nonzero(~np.isnan(losses[0].values))
    scoring = Scoring(
        "cross-validation",
        lambda values: count * losses[0].mean_se(values),
        trial.loss.name == "log",
    )
    notes = trial.announce_doubts()
    if not scoring.is_log:
        notes.append(f"Here elpd is minus the total {trial.loss.title} of {count:,} rows.")
    scores = {name: -each.values for name, each in zip(trial.candidates, losses, strict=True)}
    return scores, scoring, notes


def _standing(fit: Result | None, scores: Vector | None, log_jacobian: Vector | None) -> Standing:
    if fit is None:
        return Standing(scores, "A scikit-learn estimator has none.")
    if isinstance(getattr(fit.problem.model, "prior", None), ARD):
        return Standing(scores, "ARD maximises it over a precision for each column.")
    try:
        evidence = fit.evidence or fit.log_evidence()
    except InputError as error:
        return Standing(scores, str(error))
    if log_jacobian is not None:
        evidence = dataclasses.replace(evidence, value=evidence.value + float(log_jacobian.sum()))
    covers = frozenset(fit.problem.evidence_outcome) - set(fit.problem.outcome)
    return Standing(scores, evidence, covers)


def _doubts(fits: Mapping[Hashable, Result], standings: Mapping[Hashable, Standing]) -> list[str]:
    """Warn of fits that can't be trusted, and of evidence that failed."""
    from bayesaudit.inference.diagnostics.verdicts import POINT_ESTIMATE

    sharing: dict[str, list[Hashable]] = {}
    for name, fit in fits.items():
        found = [each for each in fit.findings if each is not POINT_ESTIMATE]
        if reasons := [each.reason for each in found if each.verdict != "trust"]:
            sharing.setdefault(f"'{fit.verdict}': {' '.join(reasons)}", []).append(name)
        elif failure := getattr(standings[name].evidence, "failure", None):
            warn(f"The evidence estimate of '{name}' failed: {failure}")
    notes = [f"The fit of {quoted(names)} is judged {why}" for why, names in sharing.items()]
    for note in notes:
        warn(note)
    return notes
