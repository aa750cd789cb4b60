"""What every method returns: a posterior, its evidence, and what is known against it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Draws
from bayesaudit.models.state import State, fields_of
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Vector

if TYPE_CHECKING:
    from bayesaudit.formula.rows import Rows
    from bayesaudit.inference.diagnostics.convergence import ChainDiagnostics
    from bayesaudit.models.distributions.predictive import Predictive
    from bayesaudit.models.distributions.scale_mixture import ScaleMixture


@dataclass(frozen=True)
class Evidence:
    """The log marginal likelihood, with its standard error and the way it was found.

    Attributes
    ----------
    value, se : float
        The estimate, and its Monte Carlo standard error, which is 0 where it is exact.
    method : str
        How it was found.
    is_bound : bool
        True for an ELBO, which lies below the log evidence.
    shortfall : float or None
        An estimate of how far below, where there is one.
    failure : str or None
        Why the estimate must not be used. It is then kept out of Bayes factors.
    """

    value: float
    se: float
    method: str
    is_bound: bool = False
    failure: str | None = None
    convention: str | None = None
    """Set where the value holds an arbitrary constant: it compares only with its own kind."""
    is_sampled: bool = False
    """True if it rests on the fit's draws, so that a rejected fit has none."""
    shortfall: float | None = None

    def __float__(self) -> float:
        return self.value

    def corrected(self) -> Evidence:
        """A bound raised by its `shortfall`, which makes it an estimate; anything else as it is."""
        if self.shortfall is None:
            return self
        return replace(self, value=self.value + self.shortfall, is_bound=False, shortfall=None)

    def __repr__(self) -> str:
        error = f" ± {self.se:.2g}" if self.se else ""
        failure = f"; FAILED: {self.failure}" if self.failure else ""
        relation = "≥" if self.is_bound else "="
        return f"log evidence {relation} {self.value:.3f}{error} ({self.method}{failure})"


@dataclass(frozen=True, eq=False)
class Marginals:
    """Each parameter on its own, in the order of `Layout.labels`. Unknown values are NaN."""

    mean: Vector
    sd: Vector
    lower: Vector
    upper: Vector

    def without(self, missing: Mask, median: Vector) -> Marginals:
        """With medians, and none of the means and sds that ``missing`` marks in its two rows."""
        mean, sd = np.where(missing, [[np.nan], [np.inf]], [self.mean, self.sd])
        return WithMedians(mean, sd, self.lower, self.upper, median)


@dataclass(frozen=True, eq=False)
class WithMedians(Marginals):
    """For a posterior in which something has no mean or no sd."""

    median: Vector


@dataclass(frozen=True, eq=False)
class LeaveOneOut:
    """Each training row's score under the posterior of all the others, shape (n,)."""

    log_density: Vector
    fitted_log_density: Vector
    """The same rows under the whole posterior; the gap is the effective number of parameters."""
    pareto_k: Vector | None = None
    """None where the scores are in closed form. It is 0 in a row that was refitted."""
    refitted_without: Vector | None = None
    """How many rows the refit that scored each row left out; 0 if it was not refitted."""
    min_observations: int | None = None
    """Set for leave-future-out scores, each given the earlier rows alone: so many have no score."""


class Posterior(ABC):
    """A distribution over a problem's parameters, in closed form or as draws.

    A subclass with a ``kind`` is saved under that name. One without is a closed form, which is
    worked out again on loading.
    """

    KINDS: ClassVar[dict[str, type[Posterior]]] = {}
    kind: ClassVar[str | None] = None
    is_point: ClassVar[bool] = False
    """True for a point estimate, which has no spread, evidence or LOO."""
    loo_source: ClassVar[str | None] = None
    """How `leave_one_out` finds its scores, if they are not exact."""

    def __init_subclass__(cls, kind: str | None = None) -> None:
        cls.kind = kind
        if kind:
            cls.KINDS[kind] = cls

    def state(self) -> State:
        """What is saved of it: its fields, but for the problem."""
        return fields_of(self, but="problem")

    @classmethod
    def restored(cls, problem: Any, state: State) -> Self:
        """The reverse of `state`."""
        return cls(problem, **state)  # type: ignore[call-arg]

    @abstractmethod
    def marginals(self, interval: float) -> Marginals:
        """Means, sds and central intervals that hold the probability ``interval``."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, size: int) -> Draws:
        """``size`` draws; independent ones, where the posterior is in closed form."""

    def all_draws(self, rng: np.random.Generator, size: int) -> Draws:
        """The draws that it is held as, or ``size`` of them from a closed form."""
        return self.sample(rng, size)

    @property
    def balanced_draws(self) -> Draws | None:
        """For a closed form that predicts by draws: those, spread as evenly as it can."""
        return None

    @abstractmethod
    def predictive(self, rows: Rows) -> Predictive:
        """The distribution of each row's response, averaged over this posterior."""

    @property
    def diagnostics(self) -> ChainDiagnostics | None:
        """R-hat and effective sizes; None unless it is Markov chains."""
        return None

    def log_density(self, rows: Rows) -> Vector:
        """The log predictive density of each row's response, as modelled (no Jacobian)."""
        return self.predictive(rows).log_density(rows.observed)

    def leave_one_out(self, rows: Rows) -> LeaveOneOut | None:
        """The training rows' scores in closed form, or None to have them estimated from draws."""
        return None

    def combinations(self, weights: Matrix) -> ScaleMixture | None:
        """The exact distribution of each row of ``weights`` times the coefficients, or None.

        The coefficients are the first labels of the layout, one for each column of ``weights``.
        """
        return None

    def marginal_density(self, position: int, values: Vector) -> Vector | None:
        """One parameter's exact density, for plots; None to have it estimated from draws."""
        return None

    def log_null_ratio(self, weights: Vector, value: float) -> Evidence | None:
        """The log evidence given weights·parameters = value, less the model's own.

        None to have it estimated from draws.
        """
        return None


@dataclass(frozen=True, eq=False)
class Solution:
    """The outcome of one method on one problem."""

    posterior: Posterior
    evidence: Evidence | Callable[[], Evidence] | str
    """A function where it is costly, called at most once; text says why there is none."""
    findings: tuple[Finding, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    """Plain values that become attributes of the fit, such as ``residual_sd``."""
    sample_stats: Mapping[str, Array] = field(default_factory=dict)
    """A sampler's statistics under ArviZ's names, each shaped (chain, draw)."""
    objective_path: Vector | None = None
    """The ELBO, or whatever else was maximised, at each iteration."""
    importance: Callable[[], tuple[Finding, ...]] | None = None
    """For an approximation: judges it by importance weights, where nothing exact can."""

    @classmethod
    def exact(cls, posterior: Posterior, log_evidence: float, method: str) -> Solution:
        """One that has no error. ``method`` says how it was found, as "quadrature" does."""
        finding = Finding("trust", f"The posterior is exact ({method}).")
        return cls(posterior, Evidence(log_evidence, 0.0, f"exact, {method}"), (finding,))

    def evaluated_evidence(self) -> Evidence:
        """The evidence, worked out now if it was left for later; `InputError` if there is none."""
        if isinstance(self.evidence, str):
            raise InputError(self.evidence)
        return self.evidence if isinstance(self.evidence, Evidence) else self.evidence()

    def with_findings(self, *findings: Finding) -> Solution:
        """The same result, with more said of it."""
        return replace(self, findings=self.findings + findings) if findings else self
