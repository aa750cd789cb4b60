"""Counts with a conjugate prior: beta-binomial, gamma-Poisson and Dirichlet-multinomial.

A beta is held as a Dirichlet of two categories. The prior's own parameters may be unknown.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesaudit.inference.collapse.instructions import LOG_RISING
from bayesaudit.inference.collapse.linear_forms import LinearForm, Value, positions_in
from bayesaudit.inference.collapse.reading import ModelReader, kind
from bayesaudit.models.pymc.tensors import Tensor
from bayesaudit.numerics.arrays import Array, Matrix, Positions, Vector

# For each prior: its family, and the transform that PyMC gives it.
_FAMILIES = {
    "Beta": ("beta-binomial", "logodds"),
    "Uniform": ("beta-binomial", "interval"),
    "Gamma": ("gamma-Poisson", "log"),
    "Exponential": ("gamma-Poisson", "log"),
    "Dirichlet": ("Dirichlet-multinomial", "simplex"),
}
COUNT_KINDS = {
    "Binomial": "beta-binomial",
    "Bernoulli": "beta-binomial",
    "Poisson": "gamma-Poisson",
    "Multinomial": "Dirichlet-multinomial",
    "Categorical": "Dirichlet-multinomial",
}


@dataclass(frozen=True, eq=False)
class ObservedCounts:
    """The counts of one observed variable, in order."""

    entries: Positions
    """Which value of the free variable each one depends on."""
    counts: Matrix
    """Shape (counts, 2): each with its failures, or its exposure."""
    constants: Vector
    """The log of each row's combinatorial factor."""


@dataclass(frozen=True, eq=False)
class ConjugatePair:
    """A free variable, and all the counts that depend on it."""

    variable: Tensor
    family: str
    observed: dict[Tensor, ObservedCounts]
    log_likelihood: LinearForm
    """Of the counts, in terms of their totals."""
    log_marginal: LinearForm
    """Of the counts, with the variable integrated out."""
    prior: Positions
    """Slots, shaped (entries, k): the prior's concentrations, or its shape and rate."""
    totals: Matrix
    """What the counts add to those, to make the posterior's."""

    def draw(self, rng: np.random.Generator, posterior: Array) -> tuple[Matrix, Vector]:
        """Unconstrained draws and their log densities, from arrays shaped (draws, entries, k)."""
        if self.family == "gamma-Poisson":
            shape, rate = np.moveaxis(posterior, -1, 0)
            logs = _log_gamma_draws(rng, shape)
            density = shape * logs - np.exp(logs) - special.gammaln(shape)
            return logs - np.log(rate), density.sum(axis=1)
        logs = _log_gamma_draws(rng, posterior)
        terms = posterior * special.log_softmax(logs, axis=-1) - special.gammaln(posterior)
        density = terms.sum(axis=-1) + special.gammaln(posterior.sum(axis=-1))
        if self.family == "beta-binomial":
            return logs[..., 0] - logs[..., 1], density.sum(axis=1)
        centred = (logs - logs.mean(axis=-1, keepdims=True))[..., :-1]
        return centred.reshape(len(logs), -1), (density + np.log(logs.shape[-1])).sum(axis=1)

    def marginals(self, posterior: Array) -> tuple[Matrix, Matrix]:
        """The two parameters of each value's beta or gamma, shaped (draws, values)."""
        if self.family != "Dirichlet-multinomial":
            return posterior[..., 0], posterior[..., 1]
        others = posterior.sum(axis=-1, keepdims=True) - posterior
        return posterior.reshape(len(posterior), -1), others.reshape(len(posterior), -1)


def pair_of(reader: ModelReader, rv: Tensor) -> ConjugatePair | None:
    """The counts whose probability or rate is just this variable, if its prior suits them."""
    family, transform = _FAMILIES.get(kind(rv), (None, None))
    candidates = [each for each in reader.observed if COUNT_KINDS.get(kind(each), "") == family]
    if not candidates or getattr(reader.graphs.transforms[rv], "name", None) != transform:
        return None
    value = reader.plain.form(reader.stand_in(rv))
    own, weights = value.monomials()
    if (weights != 1).any() or len(np.unique(own)) < len(own):
        return None
    observed = {each: counted for each in candidates if (counted := _counts_of(reader, each, own))}
    prior = _prior(reader, rv, value)
    if not observed or prior is None:
        return None
    totals, constant = np.zeros((len(own), 2)), 0.0
    for counted in observed.values():
        np.add.at(totals, counted.entries, counted.counts)
        constant += counted.constants.sum()
    arithmetic, flat = reader.plain.arithmetic, LinearForm.of_slots(reader.tape, own)
    log_likelihood = (arithmetic.log(flat) * totals[:, 0]).sum() + constant
    if family == "gamma-Poisson":
        log_likelihood -= (flat * totals[:, 1]).sum()
        shape, rate = (prior.take(positions_in(prior.shape)[:, k]) for k in range(2))
        growth = arithmetic.log1p(arithmetic.power(rate, -1.0) * totals[:, 1])
        shrinkage = arithmetic.log(rate + totals[:, 1]) * totals[:, 0]
        terms = arithmetic.call(LOG_RISING, shape, totals[:, 0]) - shrinkage
        log_marginal = (terms - arithmetic.product(shape, growth)).sum()
    else:
        if family == "beta-binomial":
            log_likelihood += (arithmetic.log1p(-flat) * totals[:, 1]).sum()
        else:
            totals = totals[:, 0].reshape(prior.shape)
        log_marginal = arithmetic.call(LOG_RISING, prior, totals).sum()
        log_marginal -= arithmetic.call(LOG_RISING, prior.sum([1]), totals.sum(axis=1)).sum()
    assert family is not None
    return ConjugatePair(
        rv, family, observed, log_likelihood, log_marginal + constant, prior.slots(), totals
    )


def _prior(reader: ModelReader, rv: Tensor, value: LinearForm) -> LinearForm | None:
    """Shape (entries, k), like `ConjugatePair.prior`."""
    given: list[Value] = [reader.plain(graph) for graph in reader.parameters(rv)]
    match kind(rv):
        case "Dirichlet":
            concentrations = LinearForm.of(reader.tape, given[0]).broadcast(value.shape)
            return concentrations.take(positions_in(value.shape).reshape(-1, value.shape[-1]))
        case "Uniform":
            bounds = zip(given, (0, 1), strict=True)
            if any(isinstance(bound, LinearForm) or np.any(bound != end) for bound, end in bounds):
                return None
            given = [np.ones(()), np.ones(())]
        case "Gamma" | "Exponential":
            scale = given[-1]
            rate = (
                reader.plain.arithmetic.power(scale, -1.0)
                if isinstance(scale, LinearForm)
                else 1 / scale
            )
            given = [given[0] if kind(rv) == "Gamma" else np.ones(()), rate]
    both = [LinearForm.of(reader.tape, part).broadcast(value.shape) for part in given]
    return LinearForm.joined(reader.tape, both).take(positions_in((2, value.size)).T)


def _counts_of(reader: ModelReader, rv: Tensor, own: Positions) -> ObservedCounts | None:
    """None unless each row's probability or rate is one of the slots ``own``."""
    values, mask = reader.observed[rv]
    *others, graph = reader.parameters(rv)
    chance, trials = reader.plain.form(graph), reader.plain(others[0]) if others else np.ones(())
    if isinstance(trials, LinearForm) or (chance.lengths != 1).any():
        return None
    if kind(rv) == "Categorical":
        rows = np.broadcast_to(positions_in(chance.shape[:-1]), values.shape)
        if not ((values >= 0) & (values < chance.shape[-1])).all():
            return None
        chance = chance.take(rows * chance.shape[-1] + values.astype(np.intp))
        values = np.ones(values.shape)
    slots, weights = chance.broadcast(values.shape).monomials()
    places = np.full(reader.tape.size, -1)
    places[own] = np.arange(len(own))
    entries = places[slots].reshape(values.shape)[mask].ravel()
    exposure, counts = weights.reshape(values.shape)[mask], values[mask].astype(np.float64)
    is_rate = kind(rv) == "Poisson"
    if (entries < 0).any() or not (exposure > 0 if is_rate else exposure == 1).all():
        return None
    trials = np.broadcast_to(trials, mask.shape)[mask].astype(np.float64)
    constants = -special.gammaln(counts + 1)
    if is_rate:
        rest, constants = exposure, constants + counts * np.log(exposure)
    elif kind(rv) == "Multinomial":
        rest, constants = np.zeros(counts.shape), constants.sum(1) + special.gammaln(trials + 1)
    else:
        rest = trials - counts
        constants += special.gammaln(trials + 1) - special.gammaln(rest + 1)
    if not np.isfinite(constants).all():
        return None
    return ObservedCounts(entries, np.column_stack([counts.ravel(), rest.ravel()]), constants)


def _log_gamma_draws(rng: np.random.Generator, shape: Array) -> Array:
    """By way of shape + 1, since a draw with a tiny shape would underflow."""
    return np.log(rng.standard_gamma(shape + 1)) - rng.standard_exponential(shape.shape) / shape
