"""Where models and engines meet: a `Model` bound to data is a `Problem`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from bayesaudit.data.dataset import prepare
from bayesaudit.data.updating import refitted_rows
from bayesaudit.errors import InputError
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Draws, Layout
from bayesaudit.models.own_methods import OwnMethods
from bayesaudit.models.prior_distribution import PriorDistribution
from bayesaudit.models.sampling_distribution import SamplingDistribution
from bayesaudit.numerics.arrays import Mask
from bayesaudit.numerics.seeds import generator

if TYPE_CHECKING:
    import pymc as pm

    from bayesaudit.data.dataset import Dataset
    from bayesaudit.formula.design import Design
    from bayesaudit.formula.rows import Request


class Model(ABC):
    """An immutable description of what is believed. It holds no data."""

    @property
    @abstractmethod
    def request(self) -> Request:
        """The columns that it reads."""

    @abstractmethod
    def bind(self, dataset: Dataset) -> Problem:
        """The model on these rows, with a default prior derived from them."""

    @abstractmethod
    def restored(self, design: Design, statistics: Any, prior: Any) -> Problem:
        """The problem whose `Problem.state` these were, without its rows."""

    def on(self, data: Any) -> Problem:
        """The model on anything that a ``data`` argument takes."""
        return self.bind(prepare(data, self.request))

    def to_pymc(self, data: Any) -> pm.Model:
        """The plain PyMC declaration: the definition that every faster route is tested against."""
        return self.on(data).to_pymc()

    def simulate(self, data: Any, *, seed: int | None = None) -> Any:
        """A copy of ``data`` whose response is drawn from the prior, derived from ``data``."""
        problem, rng = self.on(data), generator(seed)
        response = problem.replicate(problem.draw_prior(rng, 1), problem.rows, rng)[0]
        return problem.design.with_response(data, response)


class Problem(OwnMethods, SamplingDistribution, PriorDistribution):
    """A model, its prior made definite, and the data. Subclasses are frozen dataclasses.

    How it is solved is no part of it: see `inference.methods`.
    """

    model: Any
    """The `Model` or `pm.Model` that it came from."""

    @property
    @abstractmethod
    def layout(self) -> Layout:
        """Its parameters."""

    @abstractmethod
    def to_pymc(self) -> pm.Model:
        """Its declaration."""

    def findings(self) -> tuple[Finding, ...]:
        """What is doubtful about the data or the prior, whatever the method."""
        return ()

    def missing_moments(self, draws: Draws) -> Mask | None:
        """Shape (2, labels): where there is no mean, and where no sd. None if all have both."""
        return None

    def state(self) -> tuple[Any, Any]:
        """Its sufficient statistics and its definite prior, for a saved fit. See `State`."""
        raise InputError(
            "A fit of a pm.Model can't be saved whole, because the model is code. Keep its draws "
            "with fit.to_arviz().to_netcdf(path), and restore it with ba.from_pymc(model, draws)."
        )

    def with_more(self, data: Any) -> Problem:
        """`updated`, unless the new rows lie beyond a basis and all must be encoded afresh."""
        is_built_in = isinstance(self.model, Model)
        dataset = refitted_rows(self.design, self.dataset, data) if is_built_in else None
        return self.updated(data) if dataset is None else self.refitted(dataset)

    def refitted(self, dataset: Dataset) -> Problem:
        """The same model on other rows and their design."""
        return self.model.bind(dataset)

    def updated(self, data: Any) -> Problem:
        """The problem of all rows so far and these, with a default prior derived afresh."""
        raise InputError(f"{self.title} can't be updated. Fit it again on all the rows.")
