"""`SavedProblem`: what a file keeps of a `pm.Model`, which is code."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Rows
from bayesaudit.models.layout import Draws, Exported, Layout
from bayesaudit.models.named_problem import NamedProblem
from bayesaudit.models.new_data import NewRows
from bayesaudit.models.priors.marginals import Marginal
from bayesaudit.models.state import State
from bayesaudit.numerics.arrays import Array, Mask, Matrix

if TYPE_CHECKING:
    from bayesaudit.models.pymc.predictor import Predictor


@dataclass(frozen=True, eq=False)
class SavedProblem(NamedProblem):
    """Given its model again, it predicts, whatever rows that model holds by now."""

    description: State
    """Its title and counts of rows, and what `models.pymc.description` makes of the model."""
    design: Design
    saved_layout: Layout
    saved_rows: Exported | None = None
    model: Any = None
    attached: Predictor | None = None
    dataset: None = field(default=None, init=False)

    @property
    def title(self) -> str:
        return self.description["title"]

    @property
    def layout(self) -> Layout:
        return self.saved_layout

    @property
    def n_rows(self) -> int:
        return self.description["n_rows"]

    @property
    def predictor(self) -> Predictor:
        if self.attached is None:
            raise InputError(
                "The file holds no code, and this needs the model. Open it with "
                "ba.load(path, model=model)."
            )
        return self.attached

    def atoms(self) -> Mask:
        """Only their number is saved: which rows were censored is the user's data."""
        if (count := self.description["n_atoms"]) not in (0, self.n_rows):
            raise _incomplete()
        return np.full(self.n_rows, count > 0)

    def saved(self, *, with_rows: bool) -> SavedProblem:
        if with_rows != (self.saved_rows is not None):
            raise _incomplete()
        return self

    def log_likelihood(self, draws: Draws, rows: Rows) -> Matrix:
        assert isinstance(rows, NewRows)
        return self.predictor.log_likelihood(draws, rows)

    def replicate(self, draws: Draws, rows: Rows, rng: np.random.Generator) -> Array:
        assert isinstance(rows, NewRows)
        return self.predictor.replicate(draws, rows, rng)

    @property
    def rows(self) -> NoReturn:
        raise _incomplete()

    @property
    def prior_terms(self) -> tuple[str, ...]:
        return ()

    def prior_marginals(self) -> list[Marginal]:
        if "prior" not in self.description:
            raise _incomplete()
        return [Marginal(*row) for row in self.description["prior"]]

    def log_prior(self, draws: Draws) -> NoReturn:
        raise _incomplete()

    def draw_prior(self, rng: np.random.Generator, size: int) -> NoReturn:
        raise _incomplete()

    def to_pymc(self) -> NoReturn:
        raise _incomplete()

    def with_rows(self, rows: Rows) -> NoReturn:
        raise _incomplete()


def _incomplete() -> InputError:
    return InputError(
        "This needs the model with its training data. Open the fit with "
        "ba.load(path, model=model) while the model holds them."
    )
