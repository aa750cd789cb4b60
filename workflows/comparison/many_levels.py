"""Bayes factors that the default prior's width decides, as it can for a category of many levels.

Each level that varies less than the prior expects costs some evidence. Over dozens of levels that
can outweigh a difference between them that the rows leave in no doubt.
"""

import dataclasses
import math
from collections.abc import Hashable, Mapping

from bayesaudit.inference.methods import solve
from bayesaudit.models.linear.problem import LinearProblem
from bayesaudit.models.solution import Evidence
from bayesaudit.workflows.comparison.ranking import Standing
from bayesaudit.workflows.fit import Fit

MIN_LEVELS = 15
_NARROWING = 0.25
"""Level effects of this share of the response's sd are about the least that JZS's prior favours."""


def without_reversible(
    fits: Mapping[Hashable, Fit], standings: Mapping[Hashable, Standing]
) -> dict[Hashable, Standing]:
    """With no evidence for a model that trails another, but would lead it under narrower priors."""
    values = {
        name: standing.evidence.value
        for name, standing in standings.items()
        if isinstance(standing.evidence, Evidence)
        and not standing.evidence.failure
        and isinstance(problem := fits[name].problem, LinearProblem)
        and problem.model.prior is None
    }
    checked, highest = dict(standings), max(values.values(), default=0.0)
    trailing = [name for name in values if values[name] < highest and _has_many_levels(fits[name])]
    if not trailing:
        return checked
    narrowed = {name: value + _gain(fits[name]) for name, value in values.items()}
    best = max(values, key=values.__getitem__)
    for name in trailing:
        if (lead := narrowed[name] - max(highest, narrowed[best])) > math.log(3):
            reason = (
                f"The levels of a category differ by less than the default prior expects: it "
                f"trails '{best}' by {highest - values[name]:.3g} nats, but leads by {lead:.3g} "
                f"under a prior {_NARROWING:g} times as wide. For a Bayes factor, give a prior."
            )
            checked[name] = dataclasses.replace(standings[name], evidence=reason)
    return checked


def _has_many_levels(fit: Fit) -> bool:
    design = fit.problem.design
    return not design.is_plain and any(
        effect.columns.size + 1 >= MIN_LEVELS for effect in design.effects
    )


def _gain(fit: Fit) -> float:
    """What the narrower prior adds to the fit's log evidence."""
    narrower = fit.problem.widened(_NARROWING)
    exact = Fit(narrower, *solve(narrower, "exact", fit.rng("evidence")))
    return exact.log_evidence().value - fit.log_evidence().value
