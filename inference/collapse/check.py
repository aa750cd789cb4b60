"""The check of a rewritten density against PyMC's own, which is run without compiling it."""

from collections.abc import Sequence

import numpy as np

from bayesaudit.inference.collapse import Obstacle
from bayesaudit.models.pymc.evaluation import Evaluator
from bayesaudit.models.pymc.problem import PyMCProblem
from bayesaudit.models.pymc.tensors import Tensor
from bayesaudit.numerics.arrays import Vector


def declared_log_density(problem: PyMCProblem, point: Vector, less: Sequence[Tensor] = ()) -> float:
    """PyMC's log density at an unconstrained point, less some terms."""
    graphs, value = problem.graphs, Evaluator(problem.inputs_at(point))
    whole = [*graphs.log_jacobians.values(), *graphs.log_priors, *graphs.potentials.values()]
    rows = zip(graphs.log_likelihoods, problem.observations.masks, strict=True)
    terms = [*map(value, whole), *(np.asarray(value(graph))[mask] for graph, mask in rows)]
    terms += [-value(graph) for graph in less]
    return sum(float(np.asarray(term).sum()) for term in terms) + problem.log_normaliser


def check_agreement(
    problem: PyMCProblem,
    ours: Vector,
    theirs: Vector,
    rounding: Vector | float = 0.0,
    *,
    is_partial: bool = False,
) -> None:
    """Raise `Obstacle` unless two log densities, whole or partial, are equal at every point."""
    is_finite = np.isfinite(theirs)
    if not is_finite.any():
        raise Obstacle("its log density is not finite at the points where it was to be checked")
    # Data in single precision leave an error of about 1e-7 a row in PyMC's own arithmetic.
    tolerance = 1e-7 * (10 + problem.n_rows) + 1e-10 * np.abs(theirs) + rounding
    # Where a term that was left out is itself infinite, the difference says nothing.
    unknown = ~np.isfinite(ours) | is_partial
    agrees = np.where(is_finite, np.abs(ours - theirs) <= tolerance, unknown)
    if not agrees.all():
        gap = np.abs(ours - theirs)[~agrees][0]
        raise Obstacle(f"the rewritten density differed from its own, by {gap:.2g} nats")
