"""The posterior of a `pm.Model` as a file keeps it, whichever method found it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bayesaudit.formula.rows import Rows
from bayesaudit.inference.methods import Methods
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.inference.solution import Marginals, WithMedians
from bayesaudit.models.distributions.predictive import Predictive
from bayesaudit.models.layout import Draws
from bayesaudit.models.saved_problem import SavedProblem
from bayesaudit.numerics.arrays import Vector

SAVED_INTERVAL = 0.95


class SavedMethods(Methods[SavedProblem], of=SavedProblem):
    """Nothing can be fitted without the model."""

    @property
    def is_differentiable(self) -> bool:
        return False


@dataclass(frozen=True, eq=False, kw_only=True)
class SummarisedPosterior(SampledPosterior, kind="summarised draws"):
    """Draws, with the summary that the fit gave, which may have been exact."""

    summary: Mapping[str, Mapping[str, Vector]]
    """By variable, the fields of its `Marginals` at `SAVED_INTERVAL`."""
    balanced: Draws | None = None
    """See `Posterior.balanced_draws`."""

    def marginals(self, interval: float) -> Marginals:
        columns, start = dict(vars(super().marginals(interval))), 0
        if any("median" in own for own in self.summary.values()):
            columns["median"] = np.median(self.problem.layout.flatten(self.draws), axis=0)
        for variable in self.problem.layout.variables:
            own = slice(start, start := start + len(variable.labels))
            for name, values in self.summary.get(variable.name, {}).items():
                if interval == SAVED_INTERVAL or name not in ("lower", "upper"):
                    columns[name][own] = values
        return (WithMedians if "median" in columns else Marginals)(**columns)

    @property
    def balanced_draws(self) -> Draws | None:
        return self.balanced

    def predictive(self, rows: Rows) -> Predictive:
        return self.problem.predictive(self.balanced or self.draws, rows)

    def log_density(self, rows: Rows) -> Vector:
        return self.problem.log_density(self.balanced or self.draws, rows)
