"""What each model of a comparison scores: on held-out rows, and by its evidence."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayesaudit.errors import InputError, quoted, warn
from bayesaudit.inference.diagnostics.verdicts import LABEL_FREE, POINT_ESTIMATE
from bayesaudit.inference.loo.psis import reliable_k
from bayesaudit.inference.loo.scores import draws_behind
from bayesaudit.models.priors.precision import ARD
from bayesaudit.numerics.arrays import Vector
from bayesaudit.progress import with_progress
from bayesaudit.workflows.comparison.ranking import Criterion, ModelScores
from bayesaudit.workflows.results import Result, evidence_or_cause
from bayesaudit.workflows.validation.cross_validator import CrossValidator

LEAVE_FUTURE_OUT = "leave-future-out"

type HeldOut = tuple[dict[Hashable, Vector], Criterion, list[str]]
"""Each model's score for each row, how to read those, and what is doubtful about them."""


def left_out(
    fits: Mapping[Hashable, Result], jacobians: Mapping[Hashable, Vector], *, is_required: bool
) -> HeldOut:
    """Each fit's LOO scores. Where they rank the fits, only a rejected one may lack them."""
    scores, doubts, unscored, starts = {}, [], [], {}
    for name, fit in with_progress(fits.items(), len(fits), "LOO"):
        try:
            loo = fit.leave_one_out
        except InputError as error:
            unscored.append(f"'{name}' can't be ranked by LOO. {error}")
            if is_required and (fit.verdict != "reject" or len(unscored) == len(fits)):
                raise InputError(unscored[-1]) from error
            if is_required:
                doubts.append(
                    f"'{name}' is rejected, so it has no LOO. It is last, but may be best."
                )
            continue
        scores[name], k = loo.log_density + jacobians.get(name, 0.0), loo.pareto_k
        if loo.min_observations is not None:
            starts[name] = loo.min_observations
        if k is not None and (
            count := np.count_nonzero(k > reliable_k(draws_behind(fit.posterior)))
        ):
            doubts.append(
                f"The LOO of '{name}' is unreliable in {count} of its rows, whose Pareto k is too "
                "high. Use by='cv'."
            )
    for doubt in doubts if is_required else ():
        warn(doubt)
    if not starts:
        return scores, Criterion("LOO", _total_se), doubts
    if others := {name: each for name, each in scores.items() if name not in starts}:
        cause = (
            f"{quoted(starts)} is a time series, scored from the earlier rows alone "
            f"(leave-future-out), and {quoted(others)} from all the other rows (LOO). The two "
            "can't be ranked together."
        )
        if is_required:
            raise InputError(
                f"{cause} Use by='evidence', or by='cv' with folds that run forward in time, such "
                "as scikit-learn's TimeSeriesSplit."
            )
        return others, Criterion("LOO", _total_se), [*doubts, f"{cause} Only LOO is shown."]
    first = max(starts.values())
    scores = {name: each[first - starts[name] :] for name, each in scores.items()}
    note = (
        f"These are time series, so elpd is leave-future-out, not LOO: each row after the first "
        f"{first:,} is forecast one step ahead, from the earlier rows alone."
    )
    return scores, Criterion(LEAVE_FUTURE_OUT, _total_se), [*doubts, note]


def _total_se(values: Vector) -> float:
    return float(np.sqrt(len(values) * values.var()))


def cross_validated(validator: CrossValidator, folds: Any) -> HeldOut:
    """Minus each row's held-out loss under each model."""
    splits = validator.folds("folds", folds)
    losses = validator.losses(splits, *([name] * len(splits) for name in validator.candidates))
    count = np.count_nonzero(~np.isnan(losses[0].values))
    criterion = Criterion(
        "cross-validation",
        lambda values: count * losses[0].mean_se(values),
        validator.loss.name == "log",
    )
    notes = validator.announce_doubts()
    if not criterion.is_log:
        notes.append(f"Here elpd is minus the total {validator.loss.title} of {count:,} rows.")
    scores = {name: -each.values for name, each in zip(validator.candidates, losses, strict=True)}
    return scores, criterion, notes


def model_scores(
    fit: Result | None, scores: Vector | None, log_jacobian: Vector | None
) -> ModelScores:
    """The held-out scores beside the evidence on their scale, or why there is none."""
    if fit is None:
        return ModelScores(scores, "A scikit-learn estimator has none.")
    if isinstance(getattr(fit.problem.model, "prior", None), ARD):
        return ModelScores(scores, "ARD maximises it over a precision for each column.")
    if isinstance(evidence := evidence_or_cause(fit), str):
        return ModelScores(scores, evidence)
    if log_jacobian is not None:
        evidence = replace(evidence, value=evidence.value + float(log_jacobian.sum()))
    covers = frozenset(fit.problem.evidence_outcome) - set(fit.problem.outcome)
    return ModelScores(scores, evidence, covers)


def announce_doubts(
    fits: Mapping[Hashable, Result], models: Mapping[Hashable, ModelScores]
) -> list[str]:
    """Warn of fits that can't be trusted, and of evidence that failed."""
    sharing: dict[str, list[Hashable]] = {}
    for name, fit in fits.items():
        found = [each for each in fit.findings if each not in (POINT_ESTIMATE, LABEL_FREE)]
        if reasons := [each.reason for each in found if each.verdict != "trust"]:
            sharing.setdefault(f"'{fit.verdict}': {' '.join(reasons)}", []).append(name)
        elif failure := getattr(models[name].evidence, "failure", None):
            warn(f"The evidence estimate of '{name}' failed: {failure}")
    notes = [f"The fit of {quoted(names)} is judged {why}" for why, names in sharing.items()]
    for note in notes:
        warn(note)
    return notes
