"""From each model's scores and evidence to the table of a comparison, and what to say of it."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesaudit.data.arrays import Vector
from bayesaudit.errors import InputError, quoted
from bayesaudit.inference.stacking import stacking_weights
from bayesaudit.models.solution import Evidence

COLUMNS = ("elpd", "se", "elpd_diff", "dse", "weight", "log_evidence", "probability")
# Below 4 nats the standard error of a difference is itself unreliable (Sivula et al. 2020).
_LEAST_ELPD_GAP = 4.0
_LEAST_LOG_BAYES_FACTOR = np.log(3.0)

type _Kind = tuple[frozenset[str], str | None]
"""What an evidence covers beyond the response, and its convention. Only like kinds compare."""


@dataclass(frozen=True, eq=False)
class Standing:
    """All that is known of one model, on the scale that all the models share."""

    scores: Vector | None
    """Each row's held-out score, higher being better."""
    evidence: Evidence | str
    """Text says why there is none."""
    covers: frozenset[str] = frozenset()
    """The predictors that the evidence covers too, as a generative classifier's does."""


@dataclass(frozen=True, eq=False)
class Scoring:
    """How the rows' scores are to be read."""

    name: str
    total_se: Callable[[Vector], float]
    """The standard error of a sum over the rows."""
    is_log: bool = True


def ranked(
    standings: Mapping[Hashable, Standing], scoring: Scoring, *, by_evidence: bool
) -> tuple[pd.DataFrame, list[str]]:
    """The table, best first, and its notes, the most important first."""
    names = pd.Index(list(standings), name="model", tupleize_cols=False)
    table = pd.DataFrame(np.nan, names, list(COLUMNS))
    _add_scores(table, standings, scoring)
    exclusions = _add_evidence(table, standings, is_required=by_evidence)
    # Probabilities underflow, so the order comes from the log evidence of those that have one.
    evidence = table["log_evidence"].where(table["probability"].notna())
    by_score = table["elpd"].dropna().sort_values(ascending=False, kind="stable").index
    by_factor = evidence.dropna().sort_values(ascending=False, kind="stable").index
    first = by_factor if by_evidence else by_score
    table = table.iloc[names.get_indexer(first.append(names.difference(first, sort=False)))]
    notes = _ties_in_evidence(by_factor, standings) if by_evidence else _ties(table, scoring)
    if len(by_score) > 1 and len(by_factor) > 1:
        notes += _disagreement(table, by_score, by_factor, scoring.name)
    return table, notes + exclusions


def _add_scores(
    table: pd.DataFrame, standings: Mapping[Hashable, Standing], scoring: Scoring
) -> None:
    scored = [standing.scores is not None for standing in standings.values()]
    scores = [standing.scores for standing in standings.values() if standing.scores is not None]
    if not scores:
        return
    totals = np.array([np.nansum(each) for each in scores])
    best = int(totals.argmax())
    with np.errstate(invalid="ignore"):
        columns = {
            "elpd": totals,
            "se": [scoring.total_se(each) for each in scores],
            "elpd_diff": totals - totals[best],
            "dse": [scoring.total_se(each - scores[best]) for each in scores],
        }
    columns["dse"] = np.where(np.isfinite(totals), columns["dse"], np.nan)
    if scoring.is_log:
        columns["weight"] = stacking_weights(np.column_stack(scores))
    for column, values in columns.items():
        table.loc[scored, column] = values


def _add_evidence(
    table: pd.DataFrame, standings: Mapping[Hashable, Standing], *, is_required: bool
) -> list[str]:
    """Fill in the evidences that compare with one another, and say why the others do not."""
    found = {
        name: standing.evidence
        for name, standing in standings.items()
        if isinstance(standing.evidence, Evidence)
    }
    kinds = {name: (standings[name].covers, found[name].convention) for name in found}
    counts = Counter(kinds.values())
    usual = min(
        counts, key=lambda kind: (bool(kind[0]), -counts[kind], bool(kind[1])), default=None
    )
    unlike = {
        name: str(standing.evidence) if name not in found else _unlike(kinds[name], usual)
        for name, standing in standings.items()
        if name not in found or kinds[name] != usual
    }
    found = {name: evidence for name, evidence in found.items() if name not in unlike}
    unsafe = {name: f"Its estimate failed: {e.failure}" for name, e in found.items() if e.failure}
    bounds = [name for name, evidence in found.items() if evidence.is_bound and name not in unsafe]
    all_bounds = len(bounds) + len(unsafe) == len(found)
    if not all_bounds:
        unsafe |= dict.fromkeys(bounds, "It has only a lower bound. Use 'exact' or 'nuts'.")
    notes = _kept_out(unlike | unsafe)
    values = {name: evidence.value for name, evidence in found.items() if name not in unsafe}
    is_enough = len(values) >= min(2, len(standings))
    if is_required and (unlike or not is_enough):
        raise InputError(
            f"These models can't be ranked by evidence. {' '.join(notes)} Use by='loo'."
        )
    table["log_evidence"] = [
        found[name].value if name in found and not found[name].failure else np.nan
        for name in standings
    ]
    if is_enough:
        logs = np.array([values.get(name, np.nan) for name in standings])
        odds = np.exp(logs - np.nanmax(logs))
        table["probability"] = odds / np.nansum(odds)
        if all_bounds:
            notes.append(
                "Every evidence here is a lower bound (an ELBO). The probabilities hold only if "
                "the bounds are equally tight."
            )
    return notes


def _unlike(kind: _Kind, usual: _Kind | None) -> str:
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


def _ties(table: pd.DataFrame, scoring: Scoring) -> list[str]:
    rivals = table.iloc[1:]
    margin = np.maximum(2 * rivals["dse"], _LEAST_ELPD_GAP * scoring.is_log)
    close = rivals[-rivals["elpd_diff"] <= margin]
    if close.empty:
        return []
    gap, error = abs(close["elpd_diff"].iloc[0]), close["dse"].iloc[0]
    measure = "elpd" if scoring.is_log else "total loss"
    others = f" Nor can {quoted(close.index[1:], 5)} be ruled out." if len(close) > 1 else ""
    return [
        f"Cannot tell apart '{table.index[0]}' and '{close.index[0]}' by {scoring.name}: their "
        f"{measure} differs by {gap:.3g} ± {error:.2g}.{others} Do not read the order or the "
        "weights as a preference."
    ]


def _ties_in_evidence(order: pd.Index, standings: Mapping[Hashable, Standing]) -> list[str]:
    if len(order) < 2:
        return []
    first, second = (standings[name].evidence for name in order[:2])
    assert isinstance(first, Evidence)
    assert isinstance(second, Evidence)
    gap, error = first.value - second.value, float(np.hypot(first.se, second.se))
    if gap - 2 * error > _LEAST_LOG_BAYES_FACTOR:
        return []
    margin = f" ± {error:.2g}" if error else ""
    return [
        f"Cannot tell apart '{order[0]}' and '{order[1]}' by evidence: their log evidence differs "
        f"by {gap:.3g}{margin}, and a Bayes factor under 3 (1.1 nats) settles nothing."
    ]


def _disagreement(
    table: pd.DataFrame, by_score: pd.Index, by_factor: pd.Index, scoring: str
) -> list[str]:
    shared = by_score.intersection(by_factor, sort=False)
    if by_factor[0] not in shared or shared[0] == by_factor[0]:
        return []
    chosen, other = (table.iloc[table.index.get_loc(name)] for name in (shared[0], by_factor[0]))
    return [
        f"{scoring[0].upper()}{scoring[1:]} and the evidence disagree: '{chosen.name}' predicts "
        f"best, by {chosen['elpd'] - other['elpd']:.3g}, but '{other.name}' has the higher log "
        f"evidence, by {other['log_evidence'] - chosen['log_evidence']:.3g}. The evidence asks "
        "which model made the data, and depends on the priors' widths; held-out scores ask which "
        "predicts best."
    ]
