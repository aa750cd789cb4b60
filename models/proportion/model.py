"""`Proportion`: the beta-Bernoulli model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from bayesaudit.data.dataset import Dataset
from bayesaudit.errors import InputError, quoted
from bayesaudit.formula.design import Design
from bayesaudit.formula.expressions import column_source
from bayesaudit.formula.rows import Request
from bayesaudit.io.labels import TextError
from bayesaudit.models.priors.beta import Beta
from bayesaudit.models.priors.named import ByName, by_known_names, frozen, of_kind
from bayesaudit.models.problem import Model, Problem
from bayesaudit.models.proportion.problem import ProportionProblem, count_outcomes
from bayesaudit.models.state import State


@dataclass(frozen=True)
class Proportion(Model):
    """The probability ``p`` that a trial is a success, from one row for each trial.

    Parameters
    ----------
    column : str, optional
        It holds 0 and 1, booleans, or words. Leave it out to fit one array.
    prior : Beta or ``{"p": Beta}``, optional
        The default, ``Beta(1, 1)``, is uniform.
    success : str, optional
        For a column of words, the one to count.

    Examples
    --------
    >>> penguins = ba.example("penguins").dropna()
    >>> fit = ba.fit(ba.Proportion("species", success="Gentoo"), penguins)
    >>> print(fit.summary().loc["p", "mean"].round(2))
    0.36
    """

    column: str | None = None
    _: KW_ONLY
    prior: Beta | ByName | None = None
    success: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.column, str | None):
            raise InputError(f"column must be one column's name, not {self.column!r}.")
        if isinstance(self.prior, Mapping):
            named = by_known_names(frozen(self.prior) or {}, ["p"])
            object.__setattr__(self, "prior", of_kind(named, "p", Beta))
        if not isinstance(self.prior, Beta | None):
            raise InputError(
                f"A proportion's prior is None or ba.priors.Beta, not {type(self.prior).__name__}."
            )
        if self.success is not None and not (isinstance(self.success, str) and self.column):
            raise InputError(
                "success is a word in a named column, as in Proportion('toss', success='heads')."
            )

    @property
    def request(self) -> Request:
        if self.column is None:
            return Request("values")
        if self.success is None:
            return Request("values", columns=(self.column,))
        return Request("regression", f"I({column_source(self.column)} == {self.success!r}) ~ 1")

    def on(self, data: Any) -> Problem:
        try:
            return super().on(data)
        except TextError as error:
            raise InputError(
                f"{error.args[0]} For a column of words, name the one to count, as in "
                "Proportion('toss', success='heads')."
            ) from None

    def bind(self, dataset: Dataset) -> ProportionProblem:
        design = dataset.design
        if len(design.responses) != 1:
            raise InputError(
                f"A proportion is of one column, but the data have {quoted(design.responses)}. "
                "Name the column, or pass one array of 0s and 1s."
            )
        counts = count_outcomes(dataset)
        return ProportionProblem(self, design, dataset, dataset.n_dropped, *counts)

    def restored(self, design: Design, statistics: State, prior: None) -> ProportionProblem:
        return ProportionProblem(self, design, None, 0, **statistics)
