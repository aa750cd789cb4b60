"""The Gaussian terms of a model's density. Likelihoods and priors alike become residuals."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bayesaudit.inference.collapse import Obstacle
from bayesaudit.inference.collapse.linear_forms import LinearForm, aligned, positions_in
from bayesaudit.inference.collapse.reading import ModelReader, about, kind
from bayesaudit.inference.collapse.tape import ONE, Tape
from bayesaudit.models.pymc.tensors import Tensor
from bayesaudit.numerics.arrays import Positions
from bayesaudit.numerics.logspace import LOG_2PI

OBSERVED_KINDS = ("Normal", "LogNormal")
_MAX_UNKNOWN_COVARIANCE = 6


@dataclass(frozen=True, eq=False)
class GaussianTerm:
    """exp(log_scale − ½ Σ (residual / noise)²)."""

    residuals: LinearForm
    """Shape (rows,), already divided by whatever part of each sd is known."""
    noise: Positions
    """The slot of the remaining part of each row's sd."""
    log_scale: LinearForm

    @classmethod
    def joined(cls, tape: Tape, terms: Sequence[GaussianTerm]) -> GaussianTerm:
        """Their product."""
        return cls(
            LinearForm.joined(tape, [term.residuals for term in terms]),
            np.concatenate([np.empty(0, np.intp), *(term.noise for term in terms)]),
            LinearForm.joined(tape, [term.log_scale for term in terms]).sum(),
        )


@dataclass(frozen=True, eq=False)
class GaussianLikelihood:
    """An observed Gaussian variable: the rows that count, in order."""

    term: GaussianTerm
    row_constants: np.ndarray
    """What each row's log density holds besides −ln noise − ½ (residual / noise)²."""


def likelihood_of(reader: ModelReader, rv: Tensor) -> GaussianLikelihood:
    """Of an observed variable of one of the `OBSERVED_KINDS`."""
    values, mask = reader.observed[rv]
    mean, sd = reader.parameters(rv)
    kept, is_logged = np.flatnonzero(mask), kind(rv) == "LogNormal"
    response = values.ravel()[kept].astype(np.float64)
    response = np.log(response) if is_logged else response
    with about(f"the mean of '{rv.name}'"):
        residuals = reader.linear.form(mean).broadcast(values.shape).take(kept) - response
    with about(f"the noise of '{rv.name}'"):
        sds = reader.plain.form(sd).broadcast(values.shape).take(kept)
        constants = -response if is_logged else np.zeros(len(kept))
        return _standardised(reader, residuals, sds, constants)


def prior_of(reader: ModelReader, rv: Tensor) -> GaussianTerm | None:
    """A free variable's prior, if that is Gaussian (or flat) in its unconstrained value."""
    transform = reader.graphs.transforms[rv]
    expected = "ZeroSumTransform" if kind(rv) == "ZeroSumNormal" else "NoneType"
    if kind(rv) not in _PRIORS or type(transform).__name__ != expected:
        return None
    return _PRIORS[kind(rv)](reader, rv)


def log_prior_of(reader: ModelReader, rv: Tensor) -> LinearForm:
    """A free variable's term in the log density, with its Jacobian."""
    with about(f"the prior of '{rv.name}'"):
        with contextlib.suppress(Obstacle):
            if term := prior_of(reader, rv):
                arithmetic, noise = reader.plain.arithmetic, term.noise
                scales = arithmetic.power(LinearForm.of_slots(reader.tape, noise), -1.0)
                z = term.residuals.condensed().times(scales)
                return term.log_scale - (z.times(z) * 0.5).sum()
        return reader.plain.form(reader.log_prior(rv))


def _standardised(
    reader: ModelReader, residuals: LinearForm, sds: LinearForm, constants: np.ndarray | float = 0.0
) -> GaussianLikelihood:
    residuals, sds = (
        LinearForm.joined(reader.tape, [x]) for x in aligned(reader.tape, residuals, sds)
    )
    arithmetic = reader.plain.arithmetic
    noise, known = sds.monomials(arithmetic.max_distinct)
    if not (known > 0).all():
        if (noise[~(known > 0)] == ONE).any():
            raise Obstacle("it has an sd that is not positive")
        noise, known = sds.slots(arithmetic.max_distinct), np.ones(len(known))
    if (known != 1).any():
        residuals = residuals * (1 / known)
    constants = constants - np.log(known) - LOG_2PI / 2
    if not (np.isfinite(residuals.rows.data).all() and np.isfinite(constants).all()):
        raise Obstacle("some of its data are not finite, or lie outside their support")
    counts = np.bincount(noise[noise != ONE])
    slots = np.flatnonzero(counts)
    log_noise = (arithmetic.log(LinearForm.of_slots(reader.tape, slots)) * counts[slots]).sum()
    return GaussianLikelihood(
        GaussianTerm(residuals, noise, constants.sum() - log_noise), constants
    )


def _flat(reader: ModelReader, rv: Tensor) -> GaussianTerm:
    return GaussianTerm.joined(reader.tape, [])


def _normal_about(reader: ModelReader, value: LinearForm, normal: Tensor) -> GaussianTerm:
    mean, sd = reader.parameters(normal)
    return _standardised(reader, value - reader.linear(mean), reader.plain.form(sd)).term


def _normal(reader: ModelReader, rv: Tensor) -> GaussianTerm:
    return _normal_about(reader, reader.coordinates(rv), rv)


def _zero_sum(reader: ModelReader, rv: Tensor) -> GaussianTerm:
    """Its transform is an isometry, so its unconstrained values are independent."""
    sd = reader.plain.form(reader.parameters(rv)[0])
    return _standardised(reader, reader.coordinates(rv), sd).term


def _random_walk(reader: ModelReader, rv: Tensor) -> GaussianTerm | None:
    first, innovations, _ = rv.owner.inputs[:3]
    if kind(first) != "Normal" or kind(innovations) != "Normal":
        return None
    walk = reader.coordinates(rv)
    at = positions_in(walk.shape)
    steps = walk.take(at[..., 1:]) - walk.take(at[..., :-1])
    parts = [(walk.take(at[..., 0]), first), (steps, innovations)]
    return GaussianTerm.joined(reader.tape, [_normal_about(reader, *part) for part in parts])


def _multivariate(reader: ModelReader, rv: Tensor) -> GaussianTerm:
    mean, covariance = reader.parameters(rv)
    matrix = reader.plain.form(covariance)
    size = matrix.shape[-1]
    if matrix.size != size**2:
        raise Obstacle("it has several covariance matrices")
    deviations = reader.coordinates(rv) - reader.linear(mean)
    columns = deviations.take(positions_in(deviations.shape).reshape(-1, size).T)
    slots, weights = matrix.monomials()
    if len(used := np.unique(slots[weights != 0])) > 1:
        return _by_regression(reader, columns, matrix)
    # A known matrix, or one times a single unknown.
    try:
        cholesky = np.linalg.cholesky(weights.reshape(size, size))
    except np.linalg.LinAlgError:
        raise Obstacle("it has a covariance that is not positive definite") from None
    whitened = LinearForm.of(
        reader.tape, reader.linear.matrix_product(np.tril(np.linalg.inv(cholesky)), columns)
    )
    sd = LinearForm.of_slots(reader.tape, used)
    sd = sd if used[0] == ONE else reader.plain.arithmetic.power(sd, 0.5)
    constants = np.repeat(-np.log(np.diagonal(cholesky)), columns.shape[1])
    return _standardised(reader, whitened, sd, constants).term


def _by_regression(
    reader: ModelReader, columns: LinearForm, covariance: LinearForm
) -> GaussianTerm:
    """Each entry in turn is normal, and the later ones are then regressed on it."""
    if columns.shape[0] > _MAX_UNKNOWN_COVARIANCE:
        raise Obstacle("it has a large covariance matrix that is unknown")
    arithmetic, terms = reader.plain.arithmetic, []
    while size := columns.shape[0]:
        at, cells = positions_in(columns.shape), positions_in((size, size))
        first, variance = columns.take(at[:1]), covariance.take(cells[:1, :1])
        terms.append(_standardised(reader, first, arithmetic.power(variance, 0.5)).term)
        slopes = covariance.take(cells[1:, :1]).condensed().times(arithmetic.power(variance, -1.0))
        columns = columns.take(at[1:]) - slopes.times(first)
        explained = arithmetic.product(slopes, covariance.take(cells[:1, 1:]))
        covariance = covariance.take(cells[1:, 1:]) - explained
    return GaussianTerm.joined(reader.tape, terms)


_PRIORS: dict[str, Callable[[ModelReader, Tensor], GaussianTerm | None]] = {
    "Flat": _flat,
    "Normal": _normal,
    "ZeroSumNormal": _zero_sum,
    "RandomWalk": _random_walk,
    "MvNormal": _multivariate,
}
