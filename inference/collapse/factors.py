"""The Gaussian factors of a model's density. Likelihoods and priors alike become residuals."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bayesaudit.inference.collapse.forms import Form, aligned, positions_in
from bayesaudit.inference.collapse.obstacle import Obstacle
from bayesaudit.inference.collapse.source import Source, about, kind
from bayesaudit.inference.collapse.tape import ONE, Tape
from bayesaudit.models.pymc.tensors import Tensor
from bayesaudit.numerics.arrays import Positions
from bayesaudit.numerics.logspace import LOG_2PI

OBSERVED_KINDS = ("Normal", "LogNormal")
_LARGEST_UNKNOWN_COVARIANCE = 6


@dataclass(frozen=True, eq=False)
class Factor:
    """exp(log_scale − ½ Σ (residual / noise)²)."""

    residuals: Form
    """Shape (rows,), already divided by whatever part of each sd is known."""
    noise: Positions
    """The slot of the remaining part of each row's sd."""
    log_scale: Form

    @classmethod
    def joined(cls, tape: Tape, factors: Sequence[Factor]) -> Factor:
        """Their product."""
        return cls(
            Form.joined(tape, [factor.residuals for factor in factors]),
            np.concatenate([np.empty(0, np.intp), *(factor.noise for factor in factors)]),
            Form.joined(tape, [factor.log_scale for factor in factors]).sum(),
        )


@dataclass(frozen=True, eq=False)
class Likelihood:
    """An observed Gaussian variable: the rows that count, in order."""

    factor: Factor
    row_constants: np.ndarray
    """What each row's log density holds besides −ln noise − ½ (residual / noise)²."""


def likelihood_of(source: Source, rv: Tensor) -> Likelihood:
    """Of an observed variable of one of the `OBSERVED_KINDS`."""
    values, mask = source.observed[rv]
    mean, sd = source.parameters(rv)
    kept, is_logged = np.flatnonzero(mask), kind(rv) == "LogNormal"
    response = values.ravel()[kept].astype(np.float64)
    response = np.log(response) if is_logged else response
    with about(f"the mean of '{rv.name}'"):
        residuals = source.linear.form(mean).broadcast(values.shape).take(kept) - response
    with about(f"the noise of '{rv.name}'"):
        sds = source.plain.form(sd).broadcast(values.shape).take(kept)
        constants = -response if is_logged else np.zeros(len(kept))
        return _standardised(source, residuals, sds, constants)


def prior_of(source: Source, rv: Tensor) -> Factor | None:
    """A free variable's prior, if that is Gaussian (or flat) in its unconstrained value."""
    transform = source.graphs.transforms[rv]
    expected = "ZeroSumTransform" if kind(rv) == "ZeroSumNormal" else "NoneType"
    if kind(rv) not in _PRIORS or type(transform).__name__ != expected:
        return None
    return _PRIORS[kind(rv)](source, rv)


def _standardised(
    source: Source, residuals: Form, sds: Form, constants: np.ndarray | float = 0.0
) -> Likelihood:
    residuals, sds = (Form.joined(source.tape, [x]) for x in aligned(source.tape, residuals, sds))
    arithmetic = source.plain.arithmetic
    noise, known = sds.monomials(arithmetic.most)
    if not (known > 0).all():
        if (noise[~(known > 0)] == ONE).any():
            raise Obstacle("it has an sd that is not positive")
        noise, known = sds.slots(arithmetic.most), np.ones(len(known))
    if (known != 1).any():
        residuals = residuals * (1 / known)
    constants = constants - np.log(known) - LOG_2PI / 2
    if not (np.isfinite(residuals.rows.data).all() and np.isfinite(constants).all()):
        raise Obstacle("some of its data are not finite, or lie outside their support")
    counts = np.bincount(noise[noise != ONE])
    slots = np.flatnonzero(counts)
    log_noise = (arithmetic.log(Form.of_slots(source.tape, slots)) * counts[slots]).sum()
    return Likelihood(Factor(residuals, noise, constants.sum() - log_noise), constants)


def _flat(source: Source, rv: Tensor) -> Factor:
    return Factor.joined(source.tape, [])


def _normal_about(source: Source, value: Form, normal: Tensor) -> Factor:
    mean, sd = source.parameters(normal)
    return _standardised(source, value - source.linear(mean), source.plain.form(sd)).factor


def _normal(source: Source, rv: Tensor) -> Factor:
    return _normal_about(source, source.coordinates(rv), rv)


def _zero_sum(source: Source, rv: Tensor) -> Factor:
    """Its transform is an isometry, so its unconstrained values are independent."""
    sd = source.plain.form(source.parameters(rv)[0])
    return _standardised(source, source.coordinates(rv), sd).factor


def _random_walk(source: Source, rv: Tensor) -> Factor | None:
    first, innovations, _ = rv.owner.inputs[:3]
    if kind(first) != "Normal" or kind(innovations) != "Normal":
        return None
    walk = source.coordinates(rv)
    at = positions_in(walk.shape)
    steps = walk.take(at[..., 1:]) - walk.take(at[..., :-1])
    parts = [(walk.take(at[..., 0]), first), (steps, innovations)]
    return Factor.joined(source.tape, [_normal_about(source, *part) for part in parts])


def _multivariate(source: Source, rv: Tensor) -> Factor:
    mean, covariance = source.parameters(rv)
    matrix = source.plain.form(covariance)
    size = matrix.shape[-1]
    if matrix.size != size**2:
        raise Obstacle("it has several covariance matrices")
    deviations = source.coordinates(rv) - source.linear(mean)
    columns = deviations.take(positions_in(deviations.shape).reshape(-1, size).T)
    slots, weights = matrix.monomials()
    if len(used := np.unique(slots[weights != 0])) > 1:
        return _by_regression(source, columns, matrix)
    # A known matrix, or one times a single unknown.
    try:
        root = np.linalg.cholesky(weights.reshape(size, size))
    except np.linalg.LinAlgError:
        raise Obstacle("it has a covariance that is not positive definite") from None
    whitened = Form.of(
        source.tape, source.linear.matrix_product(np.tril(np.linalg.inv(root)), columns)
    )
    sd = Form.of_slots(source.tape, used)
    sd = sd if used[0] == ONE else source.plain.arithmetic.power(sd, 0.5)
    constants = np.repeat(-np.log(np.diagonal(root)), columns.shape[1])
    return _standardised(source, whitened, sd, constants).factor


def _by_regression(source: Source, columns: Form, covariance: Form) -> Factor:
    """Each entry in turn is normal, and the later ones are then regressed on it."""
    if columns.shape[0] > _LARGEST_UNKNOWN_COVARIANCE:
        raise Obstacle("it has a large covariance matrix that is unknown")
    arithmetic, factors = source.plain.arithmetic, []
    while size := columns.shape[0]:
        at, cells = positions_in(columns.shape), positions_in((size, size))
        first, variance = columns.take(at[:1]), covariance.take(cells[:1, :1])
        factors.append(_standardised(source, first, arithmetic.power(variance, 0.5)).factor)
        slopes = covariance.take(cells[1:, :1]).condensed().times(arithmetic.power(variance, -1.0))
        columns = columns.take(at[1:]) - slopes.times(first)
        explained = arithmetic.product(slopes, covariance.take(cells[:1, 1:]))
        covariance = covariance.take(cells[1:, 1:]) - explained
    return Factor.joined(source.tape, factors)


_PRIORS: dict[str, Callable[[Source, Tensor], Factor | None]] = {
    "Flat": _flat,
    "Normal": _normal,
    "ZeroSumNormal": _zero_sum,
    "RandomWalk": _random_walk,
    "MvNormal": _multivariate,
}
