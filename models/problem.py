"""A `Model` bound to data is a `Problem`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from bayesaudit.data.dataset import extend, prepare
from bayesaudit.data.updating import joined, refitted_rows
from bayesaudit.errors import InputError
from bayesaudit.io.inputs import Data
from bayesaudit.models.context import outside_model_block
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Draws, Layout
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
    """An immutable description of a model. It holds no data."""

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

    def on(self, data: Data) -> Problem:
        """The model on anything that a ``data`` argument takes."""
        return self.bind(prepare(data, self.request))

    def to_pymc(self, data: Data) -> pm.Model:
        """The plain PyMC declaration: the definition that every faster route is tested against.

        Parameters
        ----------
        data : DataFrame, path or arrays
            The rows to observe. A default prior takes its scales from them.

        Returns
        -------
        pymc.Model

        Examples
        --------
        >>> model = ba.GaussianMean("body_mass_g").to_pymc(ba.example("penguins").dropna())
        >>> model.observed_RVs
        [body_mass_g]
        """
        with outside_model_block():
            return self.on(data).to_pymc()

    def simulate(self, data: Data, *, seed: int | None = None) -> Any:
        """A copy of ``data`` whose response is drawn from the prior predictive distribution.

        Parameters
        ----------
        data : DataFrame, path or arrays
            The predictors, and the response from which a default prior takes its scales.
        seed : int, optional
            Fixes the random numbers.

        Returns
        -------
        DataFrame or arrays
            Of the same kind as ``data``; a DataFrame for a path.

        Examples
        --------
        >>> model = ba.LinearRegression("body_mass_g ~ flipper_length_mm")
        >>> len(model.simulate(ba.example("penguins").dropna(), seed=1))
        333
        """
        problem, rng = self.on(data), generator(seed)
        response = problem.replicate(problem.draw_prior(rng, 1), problem.rows, rng)[0]
        return problem.design.with_response(data, response)


class Problem(SamplingDistribution, PriorDistribution):
    """A model, its prior made definite, and the data. Subclasses are frozen dataclasses.

    How it is solved is no part of it: see `inference.methods`.
    """

    model: Any
    """The `Model` or `pm.Model` that it came from."""

    @property
    def given_model(self) -> Any:
        """What the user passed, where ``model`` was made from that."""
        return self.model

    @property
    @abstractmethod
    def layout(self) -> Layout:
        """Its parameters."""

    @abstractmethod
    def to_pymc(self) -> pm.Model:
        """Its declaration."""

    @property
    def known_names(self) -> list[str]:
        """What ``var_names`` and ``initvals`` may name."""
        return self.layout.names

    @property
    def takes_initvals(self) -> bool:
        """Whether it has `started_at`."""
        return False

    def started_at(self, starts: Sequence[Mapping[str, Any]]) -> Problem:
        """The same problem, whose methods begin at these values of its variables."""
        raise InputError(
            f"initvals is for a pm.Model. {type(self.model).__name__} finds its own start: leave "
            "initvals out."
        )

    def keeping(self, names: Sequence[str]) -> Problem:
        """The same problem, whose draws hold these variables however large they are."""
        return self

    def findings(self) -> tuple[Finding, ...]:
        """What is doubtful about the data or the prior, whatever the method."""
        return ()

    def missing_moments(self, draws: Draws) -> Mask | None:
        """Shape (2, labels): where there is no mean, and where no sd. None if all have both."""
        return None

    def state(self) -> tuple[Any, Any]:
        """Its sufficient statistics and its definite prior, for a saved fit. See `State`."""
        raise InputError(f"{self.title} can't be saved.")

    def with_more(self, data: Data) -> Problem:
        """`updated`, unless the new rows lie beyond a basis and all must be encoded afresh."""
        is_built_in = isinstance(self.model, Model)
        dataset = refitted_rows(self.design, self.dataset, data) if is_built_in else None
        return self.updated(data) if dataset is None else self.refitted(dataset)

    def refitted(self, dataset: Dataset) -> Problem:
        """The same model on other rows and their design."""
        return self.model.bind(dataset)

    def updated(self, data: Any) -> Problem:
        """The problem of all rows so far and these, with a default prior derived afresh.

        Override it where sufficient statistics can stand for the earlier rows.
        """
        if not isinstance(self.model, Model):
            raise InputError(f"{self.title} can't be updated. Fit it again on all the rows.")
        if (dataset := joined(self.dataset, extend(self.design, data))) is None:
            raise InputError(
                "This model needs all its rows to be updated, and this fit does not hold them. "
                "Fit it again on all the rows."
            )
        return self.refitted(dataset)
