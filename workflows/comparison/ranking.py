"""From each model's scores and evidence to the table of a comparison, and what to say of it."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError, quoted
from bayesaudit.inference.loo.stacking import stacking_weights
from bayesaudit.inference.solution import Evidence
from bayesaudit.numerics.arrays import Vector

COLUMNS = ("elpd", "se", "elpd_diff", "dse", "weight", "log_evidence", "probability")
# Below 4 nats the standard error of a difference is itself unreliable (Sivula et al. 2020).
_MIN_ELPD_GAP = 4.0
_MIN_LOG_BAYES_FACTOR = np.log(3.0)

type _Kind = tuple[frozenset[str], str | None]
"""What an evidence covers beyond the response, and its convention. Only like kinds compare."""


@dataclass(frozen=True, eq=False)
class ModelScores:
    """All that is known of one model, on the scale that all the models share."""

    scores: Vector | None
    """Each row's held-out score, higher being better."""
    evidence: Evidence | str
    """Text says why there is none."""
    covers: frozenset[str] = frozenset()
    """The predictors that the evidence covers too, as a generative classifier's does."""


@dataclass(frozen=True, eq=False)
class Criterion:
    """How the rows' scores are to be read."""

    name: str
    total_se: Callable[[Vector], float]
    """The standard error of a sum over the rows."""
    is_log: bool = True

    def gap(self, better: ModelScores, worse: ModelScores) -> tuple[float, float, bool]:
        """The gap between two totals, its standard error, and whether it is too small to count."""
        assert better.scores is not None
        assert worse.scores is not None
        with np.errstate(invalid="ignore"):
            gaps = better.scores - worse.scores
            gap, error = abs(float(np.nansum(gaps))), self.total_se(gaps)
        return gap, error, bool(gap <= np.maximum(2 * error, _MIN_ELPD_GAP * self.is_log))


def ranked(
    models: Mapping[Hashable, ModelScores], criterion: Criterion, *, by_evidence: bool
) -> tuple[pd.DataFrame, list[str]]:
    """The table, best first, and its notes, the most important first."""
    names = list(models)
    models, corrections = corrected(models)
    columns = {column: np.full(len(names), np.nan) for column in COLUMNS}
    _add_scores(columns, models, criterion)
    exclusions = _add_evidence(columns, models, is_required=by_evidence)
    # Probabilities underflow, so the order comes from the log evidence of those that have one.
    evidence = np.where(np.isnan(columns["probability"]), np.nan, columns["log_evidence"])
    by_score, by_factor = (
        [names[at] for at in np.argsort(-values, kind="stable") if not np.isnan(values[at])]
        for values in (columns["elpd"], evidence)
    )
    order = list(dict.fromkeys([*(by_factor if by_evidence else by_score), *names]))
    if by_evidence:
        notes = _ties_in_evidence(by_factor, models)
    else:
        notes = _ties(by_score, models, criterion)
    notes += _disagreement(by_score, by_factor, models, criterion)
    places = {name: at for at, name in enumerate(names)}
    values = np.column_stack(list(columns.values()))[[places[name] for name in order]]
    index = pd.Index(order, name="model", tupleize_cols=False)
    return pd.DataFrame(values, index, list(COLUMNS)), notes + exclusions + corrections


def corrected(
    models: Mapping[Hashable, ModelScores],
) -> tuple[dict[Hashable, ModelScores], list[str]]:
    """With each bound whose shortfall is known put on the scale of the true evidences."""
    raised = {
        name: replace(model, evidence=model.evidence.corrected())
        for name, model in models.items()
        if isinstance(model.evidence, Evidence) and model.evidence.shortfall is not None
    }
    note = (
        f"The evidence of {quoted(raised)} is VB's lower bound, with Laplace's correction for any "
        "overlap of the clusters."
    )
    return {**models, **raised}, [note] if raised else []


def _add_scores(
    columns: Mapping[str, Vector], models: Mapping[Hashable, ModelScores], criterion: Criterion
) -> None:
    scored = [model.scores is not None for model in models.values()]
    scores = np.array([each.scores for each in models.values() if each.scores is not None])
    if not len(scores):
        return
    columns["elpd"][scored] = totals = np.nansum(scores, axis=1)
    with np.errstate(invalid="ignore"):
        columns["se"][scored] = [criterion.total_se(each) for each in scores]
        columns["elpd_diff"][scored] = totals - totals.max()
        columns["dse"][scored] = [
            criterion.total_se(each - scores[totals.argmax()]) for each in scores
        ]
    columns["dse"][~np.isfinite(columns["elpd"])] = np.nan
    if criterion.is_log:
        columns["weight"][scored] = stacking_weights(scores.T)


def _add_evidence(
    columns: Mapping[str, Vector], models: Mapping[Hashable, ModelScores], *, is_required: bool
) -> list[str]:
    """Fill in the evidences that compare with one another, and say why the others do not."""
    found = {
        name: model.evidence
        for name, model in models.items()
        if isinstance(model.evidence, Evidence)
    }
    kinds = {name: (models[name].covers, found[name].convention) for name in found}
    counts = Counter(kinds.values())
    usual = min(
        counts, key=lambda kind: (bool(kind[0]), -counts[kind], bool(kind[1])), default=None
    )
    unlike = {
        name: str(model.evidence) if name not in found else why_unlike(kinds[name], usual)
        for name, model in models.items()
        if name not in found or kinds[name] != usual
    }
    found = {name: evidence for name, evidence in found.items() if name not in unlike}
    unsafe = {name: f"Its estimate failed: {e.failure}" for name, e in found.items() if e.failure}
    bounds = [name for name, evidence in found.items() if evidence.is_bound and name not in unsafe]
    known = [e.value for e in found.values() if not (e.failure or e.is_bound)]
    # A bound above every true evidence does beat them all. One below says nothing.
    below = [name for name in bounds if found[name].value <= max(known, default=-np.inf)]
    unsafe |= dict.fromkeys(below, "It has only a lower bound. Use 'exact' or 'nuts'.")
    notes = _kept_out(unlike | unsafe)
    values = {name: evidence.value for name, evidence in found.items() if name not in unsafe}
    is_enough = len(values) >= min(2, len(models))
    if is_required and (unlike or not is_enough):
        raise InputError(
            f"These models can't be ranked by evidence. {' '.join(notes)} Use by='loo'."
        )
    columns["log_evidence"][:] = [
        found[name].value if name in found and not found[name].failure else np.nan
        for name in models
    ]
    if is_enough:
        logs = np.array([values.get(name, np.nan) for name in models])
        odds = np.exp(logs - np.nanmax(logs))
        columns["probability"][:] = odds / np.nansum(odds)
        if known and (above := [name for name in bounds if name not in below]):
            notes.append(
                f"The evidence of {quoted(above)} is a lower bound (an ELBO), so its lead over the "
                "true evidences is at least that shown. Bounds rank among themselves only if they "
                "are equally tight."
            )
        elif not known:
            notes.append(
                "Every evidence here is a lower bound (an ELBO). The probabilities hold only if "
                "the bounds are equally tight."
            )
    return notes


def why_unlike(kind: _Kind, usual: _Kind | None) -> str:
    """Why an evidence of this kind can't be set beside one of the usual kind."""
    assert usual is not None
    if kind[0] != usual[0]:
        other = f"of {quoted(sorted(usual[0]))}" if usual[0] else "conditional on them"
        return (
            f"It is a joint evidence, of the class and of {quoted(sorted(kind[0]))}, and can't be "
            f"set beside one that is {other}."
        )
    return (
        f"An evidence with an arbitrary constant ({kind[1] or usual[1]}) compares only with "
        "its own kind."
    )


def _kept_out(reasons: Mapping[Hashable, str]) -> list[str]:
    sharing: dict[str, list[Hashable]] = {}
    for name, reason in reasons.items():
        sharing.setdefault(reason, []).append(name)
    return [
        f"The evidence of {quoted(names)} is kept out of the Bayes factors. {reason}"
        for reason, names in sharing.items()
    ]


def _ties(
    order: list[Hashable], models: Mapping[Hashable, ModelScores], criterion: Criterion
) -> list[str]:
    gaps = {name: criterion.gap(models[order[0]], models[name]) for name in order[1:]}
    if not (close := [name for name, (_, _, is_small) in gaps.items() if is_small]):
        return []
    gap, error, _ = gaps[close[0]]
    measure = "elpd" if criterion.is_log else "total loss"
    others = f" Nor can {quoted(close[1:], 5)} be ruled out." if len(close) > 1 else ""
    return [
        f"Cannot tell apart '{order[0]}' and '{close[0]}' by {criterion.name}: their "
        f"{measure} differs by {gap:.3g} ± {error:.2g}.{others} Do not read the order or the "
        "weights as a preference."
    ]


def _ties_in_evidence(order: list[Hashable], models: Mapping[Hashable, ModelScores]) -> list[str]:
    if len(order) < 2:
        return []
    first, second = (models[name].evidence for name in order[:2])
    assert isinstance(first, Evidence)
    assert isinstance(second, Evidence)
    gap, error = first.value - second.value, float(np.hypot(first.se, second.se))
    if gap - 2 * error > _MIN_LOG_BAYES_FACTOR:
        return []
    margin = f" ± {error:.2g}" if error else ""
    return [
        f"Cannot tell apart '{order[0]}' and '{order[1]}' by evidence: their log evidence differs "
        f"by {gap:.3g}{margin}, and a Bayes factor under 3 (1.1 nats) settles nothing."
    ]


def _disagreement(
    by_score: list[Hashable],
    by_factor: list[Hashable],
    models: Mapping[Hashable, ModelScores],
    criterion: Criterion,
) -> list[str]:
    """A note where the scores can tell their choice from that of the evidence."""
    if not by_factor or (likeliest := by_factor[0]) not in by_score:
        return []
    best = next(name for name in by_score if name in by_factor)
    if best == likeliest:
        return []
    gap, _, is_small = criterion.gap(models[best], models[likeliest])
    if is_small:
        return []
    margin = float(models[likeliest].evidence) - float(models[best].evidence)
    return [
        f"{criterion.name[0].upper()}{criterion.name[1:]} and the evidence disagree: '{best}' "
        f"predicts best, by {gap:.3g}, but '{likeliest}' has the higher log evidence, by "
        f"{margin:.3g}. The evidence asks which model made the data, and depends on the priors' "
        "widths; held-out scores ask which predicts best."
    ]
