"""A latent Gaussian model as a sampler sees it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from bayesaudit.inference.multilevel.kernel import latent_kernel
from bayesaudit.inference.multilevel.ordering import Ordering
from bayesaudit.inference.multilevel.pooling import rival_spreads, spread
from bayesaudit.inference.multilevel.structure import LatentGaussian
from bayesaudit.inference.multilevel.transport import Transport
from bayesaudit.inference.optimise.modes import MIN_VISITS
from bayesaudit.inference.sampling.preconditioner import matched_covariance
from bayesaudit.inference.target import StandardisedTarget
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Draws
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.blocks import for_each_block, row_blocks
from bayesaudit.numerics.compilation import jit
from bayesaudit.numerics.derivatives import STEP, curvature_products
from bayesaudit.numerics.native import call_kernel
from bayesaudit.numerics.optimise import lbfgs

_MAX_ROUNDS, _MAX_STEPS = 12, 25
_CURVATURE_DRAWS, _CURVATURE_CELLS = 32, 1 << 20
_LANCZOS_STEPS, _MIN_STRETCH = 24, 1.25
_MAX_GRADIENT = 1e3
_MAX_SPREAD = 1.5
_FAR = 3.0
"""So many sds from a mode's scales, a search has ended at another."""
_MINOR_ODDS, _MAJOR_ODDS = 1e-4, 0.02
"""From the first, a far mode may bear on an sd; from the second, on an interval."""
_MEAN_SKEW_TERM = 0.354
"""E[√(1 + x²) − 1] for a standard normal x."""


class LatentTarget(StandardisedTarget):
    """In the coordinates of a `Transport` about the mode of Laplace's approximation."""

    kernel = latent_kernel

    def __init__(self, latent: LatentGaussian, constrain: Callable[[Matrix], Draws]) -> None:
        """``constrain`` gives the declaration's variables at the model's points."""
        self._constrain, self.ordering = constrain, Ordering(latent)
        self._rivals: list[tuple[Vector, float]] = []
        """The scales at each other mode that matters, and its mass over this one's."""
        self.start, self.n_irregular = np.zeros(self.ordering.size), self.ordering.n_scales
        point = self.start.copy()
        point[: len(latent.start)] = latent.start[self.ordering.parameters]
        with np.errstate(all="ignore"):
            self._maximise(point)
            self._take_heaviest_mode(point)

    def __getstate__(self) -> dict[str, Any]:
        """Without the packed data, which hold addresses. The coordinates stay as they have adapted,
        since the evidence needs those of the draws.
        """
        ordering = Ordering(self.ordering.latent)
        transport = replace(self.transport, ordering=ordering)
        return vars(self) | {"ordering": ordering, "transport": transport}

    @property
    def data(self) -> Vector:  # type: ignore[override]
        return self.transport.data

    def constrain(self, points: Matrix) -> Draws:
        found, order = self._model_points(points), self.ordering.parameters
        found[:, order] = found[:, : len(order)].copy()
        return self._constrain(found)

    def log_jacobian(self, points: Matrix) -> tuple[Vector, Matrix]:
        raise NotImplementedError("These coordinates are for samplers alone.")

    @np.errstate(all="ignore")
    def adapted(self, points: Array, *, is_final: bool) -> tuple[Self, Matrix]:
        top, flat = self.ordering.n_leading, points.reshape(-1, points.shape[2])
        # One draw where the density is very steep must not decide the coordinates.
        gradients = np.nan_to_num(self.evaluate(flat)[1]).clip(-_MAX_GRADIENT, _MAX_GRADIENT)
        ridge = np.eye(top) * (0.01 + top / len(flat))
        moments = (np.cov(each[:, :top].T) + ridge for each in (flat, gradients))
        mixing, other = _root(*np.linalg.eigh(matched_covariance(*moments))), self._copy()
        # The mean gradient should be zero. What it is shows most of the error of the mean draw.
        error, sds = gradients.mean(axis=0), flat.std(axis=0)
        error[:top] = mixing @ (error[:top] @ mixing)
        centre = flat.mean(axis=0) + error.clip(-sds, sds)
        positions = points[:, -1] - centre
        if is_final:
            standard = np.linalg.solve(mixing, (flat - flat.mean(axis=0))[:, :top].T)
            skews = _skews(standard[: self.n_irregular])
            skewed = mixing * np.pad(1 + skews**2 / 2, (0, top - len(skews)), constant_values=1)
            centre[:top] -= _MEAN_SKEW_TERM * skewed[:, : len(skews)] @ skews
            other._mix(centre, skewed)
            spreads = self._spreads(standard[: self.n_irregular].T, flat - centre, gradients)
            other._amend(skews=skews, spreads=spreads)
        else:
            count = np.clip(
                _CURVATURE_CELLS // len(self.ordering.latent.likelihood), 2, _CURVATURE_DRAWS
            )
            other._recentre(centre, flat[:: max(len(flat) // count, 1)])
            scales, kept = slice(self.n_irregular), np.eye(top)
            kept[scales, scales] = (self.transport.residual.mixing @ mixing)[scales, scales]
            other._mix(self.start, kept)
            other._stretch()
        positions[:, :top] = np.linalg.solve(mixing, positions[:, :top].T).T
        return other, positions

    def missed_by(self, points: Array) -> tuple[Finding, ...]:
        if not self._rivals:
            return ()
        scales = self._model_points(points.reshape(-1, points.shape[2]))[:, : self.n_irregular]
        for rival, odds in self._rivals:
            is_there = (scales - (rival + self._scales) / 2) @ (rival - self._scales) > 0
            if np.diff(is_there.reshape(points.shape[:2])).sum() < 2 * MIN_VISITS:
                reason = (
                    f"The posterior has a second mode, with roughly {odds / (1 + odds):.1g} of its "
                    "mass, and the chains do not weigh it. A predictor's slope within groups "
                    "contradicts its slope between them: add its group means as another predictor."
                )
                return (Finding("reject" if odds > _MAJOR_ODDS else "caution", reason),)
        return ()

    def _take_heaviest_mode(self, first: Vector) -> None:
        """Search again from ``first`` with small sds and with large, where those may disagree."""
        ordering, latent = self.ordering, self.ordering.latent
        if not (self.n_irregular and ordering.n_others):
            return
        (eta,), (shapes,) = ordering.predictors_at(self._model_points(self.start[None]))
        predictor = replace(latent.predictor, terms=tuple(block.term for block in ordering.blocks))
        if (spreads := rival_spreads(latent.likelihood, predictor, eta, shapes)) is None:
            return
        modes = [self._copy()]
        for wanted in spreads:
            (other := self._copy())._maximise(self._with_spreads(first, wanted))
            if np.isfinite(other._log_mass) and all(each._is_far_from(other) for each in modes):
                modes.append(other)
        best, *others = sorted(modes, key=lambda each: -each._log_mass)
        vars(self).update(vars(best))
        rivals = ((each._scales, float(np.exp(each._log_mass - best._log_mass))) for each in others)
        self._rivals = [(scales, odds) for scales, odds in rivals if odds > _MINOR_ODDS]

    def _with_spreads(self, point: Vector, wanted: Vector) -> Vector:
        """The point, with its scales moved by a step of Newton's towards these `spread`s."""
        steps = STEP * np.eye(self.n_irregular + 1, len(point), k=-1)
        pairs = zip(self.ordering.blocks, self.ordering.loadings_at(point + steps), strict=True)
        logs = np.log([[spread(block.term, each) for each in own] for block, own in pairs])
        slopes, gaps = (logs[:, 1:] - logs[:, :1]) / STEP, np.log(wanted) - logs[:, 0]
        kept = np.isfinite(gaps + slopes.sum(axis=1))
        return point + np.linalg.lstsq(slopes[kept], gaps[kept], rcond=1e-4)[0] @ steps[1:] / STEP

    def _is_far_from(self, other: LatentTarget) -> bool:
        mixing = self.transport.residual.mixing[: self.n_irregular, : self.n_irregular]
        return bool(np.linalg.norm(np.linalg.solve(mixing, other._scales - self._scales)) > _FAR)

    def _stretch(self) -> None:
        """Whiten the few directions in which crossed terms trade off, found by Lanczos's method."""
        top, size = self.ordering.n_leading, len(self.start)
        if self.transport.is_exact:
            return
        at_origin = self.evaluate(self.start[None])[1][0]
        axes, images = np.zeros((2, min(_LANCZOS_STEPS, size - top), size))
        following = np.random.default_rng(0).standard_normal(size)
        for step, axis in enumerate(axes):
            following[:top] = 0
            for _ in range(2):
                following -= axes @ following @ axes
            axis[:] = following / np.linalg.norm(following)
            following = (at_origin - self.evaluate(1e-3 * axis[None])[1][0]) / 1e-3
            images[step] = following
        values, vectors = np.linalg.eigh(np.nan_to_num(axes @ images.T))
        stretches = values.clip(min=1e-8) ** -0.5
        errors = np.linalg.norm(
            vectors.T @ images[:, top:] - values[:, None] * vectors.T @ axes[:, top:], axis=1
        )
        kept = (stretches > _MIN_STRETCH) & (errors < values)
        self._amend(axes=vectors.T[kept] @ axes, stretches=stretches[kept])

    def _spreads(self, scales: Matrix, centred: Matrix, gradients: Matrix) -> Matrix:
        """For `ResidualMap`. Near a standard normal, (x² − gradient²)/4 measures the log sd."""
        spreads = np.zeros_like(self.transport.residual.spreads)
        for row, block in zip(spreads, self.ordering.many, strict=True):
            own, its_gradients = centred[:, block.coordinates], gradients[:, block.coordinates]
            log_sds = (own**2 - its_gradients**2).mean(axis=1) / 4
            limit = _MAX_SPREAD / np.sqrt(own.shape[1])
            row[:] = np.linalg.lstsq(scales, log_sds)[0].clip(-limit, limit)
        return spreads

    def _model_points(self, points: Matrix) -> Matrix:
        found = np.empty(points.shape)

        def fill(block: slice) -> None:
            some = np.ascontiguousarray(points[block])
            _transported(self.kernel.address, some, self.data, found[block])

        for_each_block(fill, row_blocks(len(points), points.shape[1]))
        return found

    def _maximise(self, point: Vector) -> None:
        """The transport's Jacobian is Laplace's determinant, so no scale collapses on the way."""
        basis = np.eye(self.ordering.n_others)
        self.transport = Transport.around(self.ordering, point, point[None], basis)

        def objective(point: Vector, n_held: int = 0) -> tuple[float, Vector]:
            values, gradients = self.evaluate(point[None])
            gradients[0, :n_held] = 0
            return values[0], gradients[0]

        # While the effects are still zero, an sd would gain by falling far onto its flat tail.
        at_first_scales = partial(objective, n_held=self.ordering.n_scales)
        point = lbfgs(at_first_scales, self.start, _MAX_STEPS, 0.02)[0]
        self._recentre(point, point[None])
        for _ in range(_MAX_ROUNDS):
            self._whiten_scales()
            point, path, _ = lbfgs(objective, self.start, _MAX_STEPS, 0.02)
            if path[-1] - path[0] < 1:
                self._mix(point, np.eye(self.ordering.n_leading))
                break
            self._recentre(point, point[None])
        self._stretch()
        self._scales = self._model_points(self.start[None])[0, : self.n_irregular]
        self._log_mass = self.log_density(self.start[None])[0]

    def _recentre(self, point: Vector, draws: Matrix) -> None:
        found = self._model_points(np.vstack([point, draws]))
        self.transport = Transport.around(self.ordering, found[0], found[1:], self.transport.basis)

    def _mix(self, shift: Vector, mixing: Matrix) -> None:
        residual = self.transport.residual.after(shift, mixing)
        self.transport = replace(self.transport, residual=residual)

    def _amend(self, **fields: Array) -> None:
        residual = replace(self.transport.residual, **fields)
        self.transport = replace(self.transport, residual=residual)

    def _whiten_scales(self) -> None:
        """By their curvature at the origin, or else to steps of at most 1."""
        if not (count := self.ordering.n_scales):
            return
        axes = np.eye(count, len(self.start))
        curvature = curvature_products(self.evaluate, self.start, axes, 1e-3)[:, :count]
        values, vectors = np.linalg.eigh(np.nan_to_num(curvature + curvature.T) / 2)
        mixing = np.eye(self.ordering.n_leading)
        mixing[:count, :count] = _root(1 / np.abs(values).clip(1, 1e12), vectors)
        self._mix(self.start, mixing)

    def _copy(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other


def _root(variances: Vector, axes: Matrix) -> Matrix:
    """The lower triangular factor of the covariance that has these eigenvalues and eigenvectors."""
    return np.linalg.cholesky(axes * variances.clip(min=1e-12 * variances.max()) @ axes.T)


def _skews(centred: Matrix) -> Vector:
    """For `ResidualMap`, from each row's skewness. The log of a half-normal needs −0.7."""
    skewness = (centred**3).mean(axis=1) / ((centred**2).mean(axis=1) ** 1.5 + 1e-300)
    return np.sign(skewness) * (0.7 * np.abs(skewness) - 0.1).clip(0, 0.7)


@jit(nogil=True)
def _transported(address: int, points: Matrix, data: Vector, found: Matrix) -> None:
    longer = np.empty(points.shape[1] + 1)
    for at in range(len(points)):
        call_kernel(address, points[at], longer, data)
        for j in range(points.shape[1]):
            found[at, j] = longer[j]
