"""`Fit`: the one face that every model and method shows the user."""

from __future__ import annotations

import dataclasses
import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from bayesaudit.errors import check_count, suggestion
from bayesaudit.inference.solution import Evidence
from bayesaudit.numerics.seeds import generator
from bayesaudit.workflows import predictions
from bayesaudit.workflows.arviz_export import data_tree
from bayesaudit.workflows.decide import decide_for_fit
from bayesaudit.workflows.elpd import elpd_data
from bayesaudit.workflows.fitting import fit_problem
from bayesaudit.workflows.pages.fit_page import fit_figure, write_fit
from bayesaudit.workflows.pages.headlines import fit_card
from bayesaudit.workflows.results import (
    Result,
    announced,
    members_of,
    rng_for,
    with_training_rows,
)
from bayesaudit.workflows.storage.fits import save

if TYPE_CHECKING:
    from arviz import ELPDData
    from matplotlib.figure import Figure
    from xarray import DataTree

_INTERNAL = {"dropped_earlier", "fingerprint", "solution"}
"""Fields that only the package uses. Completion and suggestions leave them out."""


class Fit(Result):
    """A fitted model. Some families add members, such as a mixture's ``weights``.

    Densities, predictions and the evidence are of the response as the formula writes it: of
    ``log(y)``, say. `compare` adds the Jacobian that puts such models on one scale.
    """

    def loo(self, data: Any = None) -> ELPDData:
        """Leave-one-out scores for `az.compare`: in closed form where there is one, else PSIS.

        Rows that PSIS can't score are refitted: ``n_refitted`` counts them, and their ``pareto_k``
        is NaN. A rejected fit is refused. ``data`` is the training data, for a loaded fit that
        does not hold its rows.
        """
        fit = self if data is None else with_training_rows(self, data)
        return elpd_data(fit.posterior, *fit._left_out)

    def predict(self, data: Any, interval: float = 0.95) -> Any:
        """The predictive mean, sd and interval, noise included; labels for classes or clusters."""
        return predictions.predict(self, data, interval)

    def predict_proba(self, data: Any) -> pd.DataFrame:
        """The probability of each class or component, one column each."""
        return predictions.predict_proba(self, data)

    def log_density(self, data: Any) -> pd.Series:
        """The log predictive density of each row."""
        return predictions.log_density(self, data)

    def decide(self, data: Any, **options: Any) -> pd.DataFrame:
        """The action with the least expected loss for each row; see `ba.decide`."""
        return decide_for_fit(self, data, **options)

    def simulate(self, data: Any, *, seed: int | None = None) -> Any:
        """A copy of ``data`` whose response is drawn from the posterior predictive."""
        rng = generator(seed)
        rows = self.problem.encode(data, response=False).rows
        response = self.problem.replicate(self.posterior.sample(rng, 1), rows, rng)[0]
        return self.problem.design.with_response(data, response)

    def sample(self, draws: int = 4000, *, seed: int | None = None) -> pd.DataFrame:
        """Draws from the posterior, one column a parameter; independent ones for an exact fit."""
        check_count("draws", draws)
        layout = self.problem.layout
        values = layout.flatten(self.posterior.sample(generator(seed), draws), unwrap=False)
        return pd.DataFrame(values, columns=layout.labels)

    def update(self, data: Any) -> Self:
        """A new fit, equal to fitting all rows so far and these at once."""
        problem, rng = self.problem.with_more(data), rng_for(self, "update")
        result = fit_problem(problem, self.method, rng, **self.options)
        return announced(
            self._of(dataclasses.replace(result, dropped_earlier=self.dropped_earlier))
        )

    def to_arviz(
        self, *, log_likelihood: bool | None = None, predictive: bool | None = None
    ) -> DataTree:
        """The DataTree that ArviZ's functions accept.

        The two groups of draws × rows are computed when first read, and left out once they are
        large. True computes one at once, whatever its size.
        """
        return data_tree(self, log_likelihood=log_likelihood, predictive=predictive)

    def plot(self, **options: Any) -> Figure:
        """The figure that best shows this kind of fit."""
        return fit_figure(self, **options)

    def to_html(self, path: str | Path, **options: Any) -> Path:
        """Write one self-contained page, and return its path."""
        return write_fit(self, path, **options)

    def save(self, path: str | Path, *, rows: bool = False) -> Path:
        """Write one file that `ba.load` and ArviZ open. It holds the user's rows only if asked."""
        return save(self, path, rows=rows)

    @classmethod
    def _of(cls, result: Result) -> Self:
        """The same record as this class, with whatever it has already worked out."""
        fit = object.__new__(cls)
        vars(fit).update(vars(result))
        return fit

    @functools.cached_property
    def _members(self) -> dict[str, Any]:
        return members_of(self)

    def _member(self, name: str) -> Any:
        if name not in self._members:
            public = [known for known in dir(self) if not known.startswith("_")]
            raise AttributeError(f"This fit has no '{name}'. {suggestion(name, public)}")
        return self._members[name]

    # Hidden from type checkers, which would otherwise accept any misspelt name.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_") or name in self.__dataclass_fields__ or hasattr(Fit, name):
                # A property that failed lands here too, and must show its own error.
                return object.__getattribute__(self, name)
            return self._member(name)

    def __dir__(self) -> list[str]:
        return list({*dir(Fit), *self.__dataclass_fields__, *self._members} - _INTERNAL)

    def __repr__(self) -> str:
        dropped = f" ({self.n_dropped:,} left out)" if self.n_dropped else ""
        lines = [
            self.problem.title,
            f"Method: {self.method}, on {self.n_rows:,} rows{dropped}",
            f"Verdict: {self.verdict}",
            *(f"  - {reason}" for reason in self.reasons),
            self.summary().to_string(max_rows=30, float_format="{:.6g}".format),
        ]
        if isinstance(self.solution.evidence, Evidence) and self.evidence is not None:
            lines.append(repr(self.evidence))
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return fit_card(self)
