"""Posteriors that are held as draws, or as one point."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bayesaudit.formula.rows import Rows
from bayesaudit.inference.diagnostics.convergence import MAX_SD_ERROR, ChainDiagnostics
from bayesaudit.inference.diagnostics.screening import screened
from bayesaudit.inference.solution import Marginals, Posterior
from bayesaudit.models.distributions.predictive import Predictive
from bayesaudit.models.layout import Draws, Layout, count_draws, over_parameters
from bayesaudit.models.problem import Problem
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Vector


@dataclass(frozen=True, eq=False)
class SampledPosterior(Posterior, kind="draws"):
    """Equally weighted draws."""

    problem: Problem
    draws: Draws
    chains: int | None = None
    """How many Markov chains lie end to end in the draws; None if they are independent."""

    def by_chain(self) -> Array:
        """A copy of the summary's parameters, shaped (chains, draws, parameters)."""
        flat = self.problem.layout.flatten(self.draws)
        return flat.reshape(self.chains or 1, -1, flat.shape[1])

    @cached_property
    def diagnostics(self) -> ChainDiagnostics | None:
        return ChainDiagnostics(self.by_chain()) if self.chains else None

    @cached_property
    def suspects(self) -> tuple[Layout, ChainDiagnostics]:
        """Of Markov chains: the parameters that may have mixed worst, and their diagnostics."""
        assert self.chains
        layout = screened(self.problem.layout, self.draws, self.chains)
        if layout.labels == self.problem.layout.labels and self.diagnostics:
            return layout, self.diagnostics
        flat = layout.flatten(self.draws)
        return layout, ChainDiagnostics(flat.reshape(self.chains, -1, flat.shape[1]))

    def marginals(self, interval: float) -> Marginals:
        @np.errstate(invalid="ignore", over="ignore")
        def statistics(values: Matrix) -> Matrix:
            limits = np.quantile(values, [(1 - interval) / 2, (1 + interval) / 2], axis=1)
            # About one of the draws, so that a constant has an sd of exactly zero.
            first = np.nan_to_num(values[:, 0], posinf=0.0, neginf=0.0)
            values -= first[:, None]
            return np.vstack([first + values.mean(axis=1), values.std(axis=1, ddof=1), limits])

        flat = self.problem.layout.flatten(self.draws)
        found, missing = Marginals(*over_parameters(statistics, flat)), self._missing_moments
        return found if missing is None else found.without(missing, np.median(flat, axis=0))

    @cached_property
    def _missing_moments(self) -> Mask | None:
        return self.problem.missing_moments(self.draws)

    def sample(self, rng: np.random.Generator, size: int) -> Draws:
        held = count_draws(self.draws)
        chosen = rng.choice(held, size, replace=size > held)
        return {name: values[chosen] for name, values in self.draws.items()}

    def all_draws(self, rng: np.random.Generator, size: int) -> Draws:
        return self.draws

    def predictive(self, rows: Rows) -> Predictive:
        return self.problem.predictive(self.draws, rows)

    def log_density(self, rows: Rows) -> Vector:
        return self.problem.log_density(self.draws, rows)


@dataclass(frozen=True, eq=False)
class StratifiedPosterior(SampledPosterior, kind="draws with weighted moments"):
    """Draws, with moments from a weighted sample in which even the lightest mode has its share.

    A mode that holds one draw in ten thousand can still be most of a variance.
    """

    mean: Vector = field(kw_only=True)
    sd: Vector = field(kw_only=True)
    sd_errors: Vector = field(kw_only=True)
    """The Monte Carlo standard error of the log of each sd."""

    def marginals(self, interval: float) -> Marginals:
        found = super().marginals(interval)
        # Among equal draws a light mode can pass for a tail that has no moments.
        is_open = np.isinf(found.sd) & ~(self.sd_errors < MAX_SD_ERROR)
        mean, sd = np.where(is_open, [found.mean, found.sd], [self.mean, self.sd])
        return replace(found, mean=mean, sd=sd)


@dataclass(frozen=True, eq=False)
class PointEstimate(SampledPosterior, kind="point estimate"):
    """One draw that stands for the whole posterior."""

    is_point = True

    def marginals(self, interval: float) -> Marginals:
        point = self.problem.layout.flatten(self.draws)[0]
        unknown = np.full_like(point, np.nan)
        return Marginals(point, unknown, unknown, unknown)


@dataclass(frozen=True, eq=False, kw_only=True)
class MaximumLikelihood(PointEstimate, kind="maximum likelihood"):
    """Its ``sd`` and interval are the classical standard error and confidence interval."""

    standard_errors: Vector
    """For the coefficients, which come first in the layout."""
    df: float = np.inf
    """Of the interval's t distribution."""

    def marginals(self, interval: float) -> Marginals:
        from scipy.special import stdtrit

        mean = super().marginals(interval).mean
        errors = np.full_like(mean, np.nan)
        errors[: len(self.standard_errors)] = self.standard_errors
        reach = errors * stdtrit(self.df, (1 + interval) / 2)
        return Marginals(mean, errors, mean - reach, mean + reach)
