"""The Bayes factor of two compared models, and how far it rests on the width of their priors."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import pandas as pd

from bayesaudit.errors import InputError, suggestion
from bayesaudit.inference.solution import Evidence
from bayesaudit.progress import timer_shown
from bayesaudit.workflows.bayes_factors import BayesFactor
from bayesaudit.workflows.comparison.ranking import why_unlike
from bayesaudit.workflows.results import ComparisonResult, Result
from bayesaudit.workflows.sensitivity import evidence_change

_WIDTHS = {"half as wide": 0.5, "as given": 1.0, "twice as wide": 2.0}
_known: WeakKeyDictionary[ComparisonResult[Result], Odds | None] = WeakKeyDictionary()


@dataclass(frozen=True)
class Odds:
    """The Bayes factor of the first model against the second."""

    names: tuple[Hashable, Hashable]
    factor: BayesFactor
    by_width: dict[str, BayesFactor]
    """It lacks a width at which an evidence is not known."""

    @property
    def warning(self) -> str | None:
        """For the headline, where the range crosses 1."""
        if min(each.log_value for each in self.by_width.values()) >= 0:
            return None
        return "Which model the evidence favours depends on the priors' width."

    def table(self) -> pd.DataFrame:
        columns = ["Bayes factor", "log Bayes factor"]
        rows = [(str(each), each.log_value) for each in self.by_width.values()]
        return pd.DataFrame(rows, pd.Index(self.by_width, name="priors"), columns)

    def __str__(self) -> str:
        error = f" (± {100 * self.factor.se:.2g}%)" if self.factor.se else ""
        text = f"Bayes factor: {self.factor}{error} for '{self.names[0]}' against '{self.names[1]}'"
        ordered = self.by_width.values()
        if len(ordered) == 1:
            return f"{text}. How it moves with the priors' width is not known: see ba.sensitivity."
        low, *_, high = sorted(ordered, key=lambda each: each.log_value)
        first, *_, last = self.by_width
        span = f"{first} to {last}".replace("half as wide to twice", "half to twice")
        crosses = ", which crosses 1" * bool(self.warning)
        return f"{text}; {low} to {high} with priors from {span}{crosses}."


def bayes_factor(comparison: ComparisonResult[Result], a: Hashable, b: Hashable) -> BayesFactor:
    """See `Comparison.bayes_factor`."""
    found = []
    for name in (a, b):
        if name not in comparison._evidences:
            hint = suggestion(name, comparison._evidences)
            raise InputError(f"The comparison has no model '{name}'. {hint}")
        evidence = comparison._evidences[name]
        if not isinstance(evidence, Evidence):
            raise InputError(f"'{name}' has no evidence, and so no Bayes factor. {evidence}")
        if evidence.failure or evidence.is_bound:
            cause = evidence.failure or "it is only a lower bound. Fit it by 'exact' or 'nuts'"
            raise InputError(f"The evidence of '{name}' gives no Bayes factor: {cause}.")
        found.append((evidence, (comparison._covers[name], evidence.convention)))
    (first, kind), (second, other) = found
    if kind != other:
        cause = why_unlike(*((kind, other) if kind[0] else (other, kind)))
        raise InputError(f"'{a}' and '{b}' have no Bayes factor. {cause}")
    return BayesFactor(first.value - second.value, math.hypot(first.se, second.se))


def leading_odds(comparison: ComparisonResult[Result]) -> Odds | None:
    """Those of the two likeliest models, if they have any. They are worked out when first shown."""
    if comparison not in _known:
        _known[comparison] = _leading_odds(comparison)
    return _known[comparison]


@timer_shown("Bayes factor")
def _leading_odds(comparison: ComparisonResult[Result]) -> Odds | None:
    table = comparison.table
    if len(ranked := table["log_evidence"][table["probability"].notna()].nlargest(2)) < 2:
        return None
    a, b = ranked.index.tolist()
    try:
        factor = bayes_factor(comparison, a, b)
    except InputError:  # One is a bound.
        return None
    by_width = {}
    for words, width in _WIDTHS.items():
        try:
            first, second = (evidence_change(comparison.fits[name], width) for name in (a, b))
        except InputError:  # A prior has no width.
            continue
        if math.isfinite(first - second):
            by_width[words] = BayesFactor(factor.log_value + first - second)
    return Odds((a, b), factor, by_width)
