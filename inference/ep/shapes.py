"""The likelihood's shapes, integrated out by the trapezoid rule on EP's evidence given them.

Where the rows are few, each pair of the axes of Laplace's approximation gets a lattice. Otherwise
the shapes are nearly Gaussian, and each axis is integrated by itself.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.inference.ep.sites import Approximation, Regression, propagate
from bayesaudit.inference.target import Target
from bayesaudit.models.findings import Finding
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.logspace import log_sum_exp

_STEP = 1.0
"""In sds. A Gaussian would allow more, but the skewed df of a Student-t does not."""
_NEGLIGIBLE = 6.0
"""Nats below the highest node at which the lattice stops growing."""
_MAX_NODES = 800
_MAX_PLANE_ROWS, _ROWS_A_RUN = 20_000, 300
"""On the planes times the rows, to which a run's overhead adds the second number."""
_MAX_UNCONVERGED = 0.01
"""The share of the mass that may lie at nodes where EP found no fixed point."""


@dataclass(frozen=True, eq=False)
class Model:
    """The ``target``'s point is origin + basis·(u, θ), for the regression's coefficients u.

    θ sets the shapes, and is standard normal under Laplace's approximation.
    """

    regression: Regression
    target: Target
    origin: Vector
    basis: Matrix
    findings: tuple[Finding, ...]
    """What the search for modes has against any one Gaussian."""
    shapes: Callable[[Vector], tuple[Vector, float]] = lambda theta: (theta, 0.0)
    """The shapes at θ, and its log prior density."""


@dataclass(frozen=True, eq=False)
class Integral:
    """Over some of θ's axes."""

    log_masses: Vector
    """The log evidence. If the rows are scored, then the same without each row, and with each
    row twice."""
    mean: Vector
    cov: Matrix
    unconverged: float
    """The share of the mass."""

    @property
    def converged(self) -> bool:
        """Whether EP did, wherever it matters."""
        return self.unconverged <= _MAX_UNCONVERGED


def integrated(model: Model, max_iter: int, *, scored: bool = False) -> tuple[Integral, Vector]:
    """Over all of θ; and the log evidence given the central shapes, at each sweep."""
    regression = model.regression
    size = len(model.origin) - regression.penalty.shape[1]
    shapes, log_prior = model.shapes(np.zeros(size))
    if not (found := propagate(regression, shapes, regression.laplace_sites(shapes), max_iter)):
        raise InputError(
            "Expectation propagation can't start: without some row the posterior is improper, or "
            "too wide for double precision. Narrow the prior, or use method='nuts'."
        )
    first, path = found
    centre = _node(model, np.zeros(size), first, scored)
    # The integral is expanded about the centre in terms of one axis, and then of two.
    pairs = list(map(list, combinations(range(size), 2)))
    pairs *= len(pairs) * (len(regression.likelihood) + _ROWS_A_RUN) <= _MAX_PLANE_ROWS
    of_axes = 2 - size if pairs else 1
    lattices = [(1, pair) for pair in pairs] + [(of_axes, [at]) for at in range(size) if of_axes]
    parts = [
        (weight, _lattice(model, np.eye(size)[axes], first, centre, max_iter, scored))
        for weight, axes in lattices
    ]

    def total(name: str) -> Array:
        own = getattr(centre, name)
        return own + sum(weight * (getattr(part, name) - own) for weight, part in parts)

    unconverged = max((part.unconverged for _, part in parts), default=centre.unconverged)
    log_masses = total("log_masses") + size * np.log(_STEP)
    return Integral(log_masses, total("mean"), total("cov"), unconverged), np.add(path, log_prior)


def _node(model: Model, theta: Vector, given: Approximation, scored: bool) -> Integral:
    shapes, log_prior = model.shapes(theta)
    scores = [-given.scores, given.fitted_scores(model.regression, shapes)] if scored else []
    return Integral(
        given.log_evidence + log_prior + np.concatenate([[0.0], *scores]),
        np.append(given.mean, theta),
        np.pad(given.whitener.T @ given.whitener, (0, len(theta))),
        float(not given.converged),
    )


def _lattice(
    model: Model, axes: Matrix, first: Approximation, centre: Integral, max_iter: int, scored: bool
) -> Integral:
    """It grows from the centre while any integrand has mass. A node starts from its neighbour."""
    origin, moves = (0,) * len(axes), np.vstack([np.eye(len(axes)), -np.eye(len(axes))])
    nodes, seen, waiting = [centre], {origin}, deque([(origin, first.sites)])
    highest, is_cut_short = centre.log_masses, False
    while waiting and len(nodes) < _MAX_NODES:
        place, sites = waiting.popleft()
        for near in sorted(set(map(tuple, place + moves)) - seen):
            seen.add(near)
            shapes = model.shapes(theta := _STEP * np.array(near) @ axes)[0]
            found = propagate(model.regression, shapes, sites, max_iter) or propagate(
                model.regression, shapes, model.regression.laplace_sites(shapes), max_iter
            )
            if found is None:
                is_cut_short = True
                continue
            nodes.append(node := _node(model, theta, found[0], scored))
            highest = np.maximum(highest, node.log_masses)
            if (node.log_masses > highest - _NEGLIGIBLE).any():
                waiting.append((near, found[0].sites))
    log_masses = log_sum_exp(np.array([node.log_masses for node in nodes]), 0)
    weights = np.exp([node.log_masses[0] - log_masses[0] for node in nodes])
    means = np.array([node.mean for node in nodes])
    offsets = means - weights @ means
    within = sum(weight * node.cov for weight, node in zip(weights, nodes, strict=True))
    unconverged = 1.0 if waiting or is_cut_short else weights @ [n.unconverged for n in nodes]
    return Integral(
        log_masses, weights @ means, within + weights * offsets.T @ offsets, float(unconverged)
    )
