"""A GLM's prior made definite. Each part declares, draws and scores its own parameters."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesaudit.models.distributions.predictive import probit
from bayesaudit.models.glm.parameters import Parameters, semidefinite_cholesky
from bayesaudit.models.glm.predictor import LatentValues
from bayesaudit.models.glm.scalar_priors import ScalarPrior
from bayesaudit.models.layout import Draws, count_draws
from bayesaudit.models.state import State
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.logspace import LOG_2PI


@dataclass(frozen=True, eq=False)
class CoefficientPrior:
    """β = mean + factor·z, where z is standard normal, or flat."""

    mean: Vector
    factor: Matrix
    """Shape (p, p). It need not be triangular."""
    is_flat: bool = False

    @cached_property
    def whitener(self) -> Matrix:
        """The inverse of the factor."""
        sizes = np.linalg.norm(self.factor, axis=1)
        return np.linalg.inv(self.factor / sizes[:, None]) / sizes

    @cached_property
    def log_volume(self) -> float:
        """ln|dβ/dz|."""
        return float(np.linalg.slogdet(self.factor)[1])

    def standardised(self, beta: Matrix) -> Matrix:
        return (beta - self.mean) @ self.whitener.T

    def log_density(self, beta: Matrix) -> Vector:
        if self.is_flat:
            return np.zeros(len(beta))
        z = self.standardised(beta)
        return -(np.vecdot(z, z) + len(self.mean) * LOG_2PI) / 2 - self.log_volume


@dataclass(frozen=True, eq=False)
class TermPrior:
    """A level's r effects have the covariance ΛΛᵀ, where Λ = basis·diag(sds)·L and LLᵀ is LKJ.

    With the identity for ``basis``, the sds and correlations are those of the summary.
    """

    basis: Matrix
    sds: tuple[ScalarPrior, ...]
    concentration: float = 2.0

    @cached_property
    def partials(self) -> dict[tuple[int, int], ScalarPrior]:
        """LKJ is an independent beta on each (partial correlation + 1)/2 of a C-vine."""
        size = len(self.sds)
        return {
            (row, column): ScalarPrior("Beta", (self.concentration + (size - 2 - column) / 2,) * 2)
            for row in range(size)
            for column in range(row)
        }

    def scalars(self, key: str) -> dict[str, ScalarPrior]:
        """The sds and then the partial correlations, by their names in the declaration."""
        sds = {f"{key}_scale_{at}": prior for at, prior in enumerate(self.sds)}
        return sds | {f"{key}_partial_{i}_{j}": each for (i, j), each in self.partials.items()}

    def entries(self, scalars: list[Any]) -> list[list[Any]]:
        """The rows of diag(sds)·L up to the diagonal, from arrays or tensors of the `scalars`."""
        shares, rows = dict(zip(self.partials, scalars[len(self.sds) :], strict=True)), []
        for row, left in enumerate(scalars[: len(self.sds)]):
            entries = []
            for share in (shares[row, column] for column in range(row)):
                entries.append(left * (2 * share - 1))
                left = left * 2 * (share * (1 - share)) ** 0.5
            rows.append([*entries, left])
        return rows

    def loading(self, scalars: list[Vector]) -> Array:
        """Λ, shaped (draws, r, r)."""
        factor = np.zeros((len(scalars[0]), *self.basis.shape), np.result_type(*scalars))
        for row, entries in enumerate(self.entries(scalars)):
            factor[:, row, : row + 1] = np.transpose(entries)
        return self.basis @ factor

    def scalars_at(self, loading: Array) -> list[Vector]:
        """The reverse of `loading`, for any root of the covariance."""
        root = np.linalg.solve(self.basis, loading)
        factor = semidefinite_cholesky(root @ root.mT)
        left = np.sqrt(np.cumsum(factor[..., ::-1] ** 2, axis=-1))[..., ::-1]
        partials = np.divide(factor, left, out=np.zeros_like(factor), where=left > 0)
        return [*left[..., 0].T, *((partials[:, i, j] + 1) / 2 for i, j in self.partials)]

    def log_density(self, loading: Array) -> Vector:
        """That of the `scalars`, which are what the declaration has."""
        pairs = zip(self.scalars("").values(), self.scalars_at(loading), strict=True)
        return np.sum([prior.log_density(values) for prior, values in pairs], axis=0)


@dataclass(frozen=True, eq=False)
class CutPrior:
    """cuts = origin + centre·β + scale·(sorted standard logistic numbers).

    So it is free of the predictors' origins. Those numbers are the logits of the cumulative sums
    of a uniform Dirichlet.
    """

    count: int
    origin: float
    centre: Vector
    scale: float
    is_normal: bool = False
    """Whether the numbers are standard normal instead, and so probits."""

    def cuts(self, shares: Matrix, beta: Matrix) -> Matrix:
        """From the Dirichlet's shares."""
        below, above = shares.cumsum(axis=1)[:, :-1], shares[:, ::-1].cumsum(axis=1)[:, -2::-1]
        z = probit(below) if self.is_normal else np.log(below / above)
        return self.origin + (beta @ self.centre)[:, None] + self.scale * z

    def standardised(self, cuts: Matrix, beta: Matrix) -> Matrix:
        return (cuts - self.origin - (beta @ self.centre)[:, None]) / self.scale

    def shares(self, cuts: Matrix, beta: Matrix) -> Matrix:
        """The reverse of `cuts`."""
        from scipy.special import expit, ndtr

        below = (ndtr if self.is_normal else expit)(self.standardised(cuts, beta))
        return np.diff(below, prepend=0.0, append=1.0)

    def log_density(self, cuts: Matrix, beta: Matrix) -> Vector:
        """Of the cuts themselves, given β."""
        z = self.standardised(cuts, beta)
        each = -(z**2 + LOG_2PI) / 2 if self.is_normal else z - 2 * np.logaddexp(0, z)
        return (each - math.log(self.scale)).sum(axis=1) + math.lgamma(self.count + 1)


@dataclass(frozen=True, eq=False)
class GLMPrior:
    """Its parts are independent, and each can be replaced."""

    coefficients: CoefficientPrior
    shapes: Mapping[str, ScalarPrior]
    terms: tuple[TermPrior, ...]
    cuts: CutPrior | None = None
    ar1: ScalarPrior | None = None
    """Of where the correlation lies between `lowest_ar1` and 1."""
    lowest_ar1: float = -1.0

    @classmethod
    def restored(cls, state: State) -> GLMPrior:
        return cls(
            CoefficientPrior(**state["coefficients"]),
            {name: ScalarPrior(**each) for name, each in state["shapes"].items()},
            tuple(
                TermPrior(**term | {"sds": tuple(ScalarPrior(**each) for each in term["sds"])})
                for term in state["terms"]
            ),
            state["cuts"] and CutPrior(**state["cuts"]),
            state["ar1"] and ScalarPrior(**state["ar1"]),
            state["lowest_ar1"],
        )

    @property
    def is_proper(self) -> bool:
        return not self.coefficients.is_flat

    def widened(self, factor: float) -> GLMPrior:
        own = self.coefficients
        return replace(self, coefficients=replace(own, factor=own.factor * factor))

    def log_density(self, values: LatentValues) -> Vector:
        """Of everything but the effects: β, the shapes or cuts, and each term's `scalars`."""
        total = self.coefficients.log_density(values.beta)
        for at, prior in enumerate(self.shapes.values()):
            total += prior.log_density(values.shapes[:, at])
        for term, loading in zip(self.terms, values.loadings, strict=True):
            total += term.log_density(loading)
        if self.cuts:
            total += self.cuts.log_density(values.shapes, values.beta)
        if self.ar1 and values.ar1 is not None:
            total += self.ar1.log_density((values.ar1 - self.lowest_ar1) / (1 - self.lowest_ar1))
        return total

    def scalars(self, parameters: Parameters) -> dict[str, ScalarPrior]:
        """The priors of the declaration's single numbers, by name."""
        found = {name: prior for name, prior in self.shapes.items() if not prior.is_known}
        for key, term in zip(parameters.keys, self.terms, strict=True):
            found |= term.scalars(key)
        return found | ({"ar1_share": self.ar1} if self.ar1 else {})

    def draw_free(self, parameters: Parameters, rng: np.random.Generator, size: int) -> Draws:
        """The declaration's free variables."""
        free = {"coefficients_z": rng.standard_normal((size, len(parameters.coefficients)))}
        for name, prior in self.scalars(parameters).items():
            free |= prior.written(name, prior.sample(rng, size))
        for key, term in zip(parameters.keys, parameters.terms, strict=True):
            free[f"{key}_z"] = rng.standard_normal((size, len(term.effects), term.n_levels))
        if self.cuts:
            free["cut_shares"] = rng.dirichlet(np.ones(self.cuts.count + 1), size)
        return free

    def from_free(self, parameters: Parameters, free: Draws) -> Draws:
        """The model's draws, from those of the declaration's free variables."""
        own, z = self.coefficients, free.get("coefficients_z", np.empty((count_draws(free), 0)))
        beta = own.mean + z @ own.factor.T
        scalars = {name: each.read(name, free) for name, each in self.scalars(parameters).items()}
        loadings, effects = [], []
        for key, term in zip(parameters.keys, self.terms, strict=True):
            loadings.append(loading := term.loading([scalars[name] for name in term.scalars(key)]))
            z = free[f"{key}_z"]
            effects.append(loading @ z if len(term.sds) > 1 else loading * z)
        found = {"coefficients": beta, **scalars}
        if self.cuts:
            found["cut"] = self.cuts.cuts(free["cut_shares"], beta)
        ar1 = self.lowest_ar1 + (1 - self.lowest_ar1) * scalars["ar1_share"] if self.ar1 else None
        shapes = parameters.shapes_in(found)
        return parameters.draws_of(LatentValues(beta, shapes, loadings, effects, ar1))

    def to_free(self, parameters: Parameters, draws: Draws) -> Draws:
        """The reverse of `from_free`."""
        values, scalars = parameters.values(draws), dict(draws)
        free = {"coefficients_z": self.coefficients.standardised(values.beta)}
        terms = zip(parameters.keys, self.terms, values.loadings, values.effects, strict=True)
        for key, term, loading, effects in terms:
            own = term.scalars_at(loading)
            scalars.update(zip(term.scalars(key), own, strict=True))
            free[f"{key}_z"] = np.linalg.pinv(term.loading(own), rcond=0) @ effects
        if self.cuts:
            free["cut_shares"] = self.cuts.shares(values.shapes, values.beta)
        if values.ar1 is not None:
            scalars["ar1_share"] = (values.ar1 - self.lowest_ar1) / (1 - self.lowest_ar1)
        for name, prior in self.scalars(parameters).items():
            free |= prior.written(name, scalars[name])
        return free
