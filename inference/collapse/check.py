"""Each rewritten density is held against PyMC's own, at random points, before it is used."""

from collections.abc import Sequence

import numpy as np

from bayesaudit.inference.collapse.obstacle import Obstacle
from bayesaudit.inference.collapse.structure import Structure
from bayesaudit.inference.collapse.system import System
from bayesaudit.models.pymc.evaluation import Evaluator
from bayesaudit.models.pymc.problem import PyMCProblem
from bayesaudit.models.pymc.tensors import Tensor
from bayesaudit.numerics.arrays import Matrix, Vector

# Near the posterior a slip in a constant shows; far from it, a slip in a slope.
SPREADS = np.array([[1.0], [1.0], [5.0], [100.0]])


def declared_log_density(problem: PyMCProblem, point: Vector, less: Sequence[Tensor] = ()) -> float:
    """PyMC's log density at an unconstrained point, less some terms, without compiling it."""
    graphs, value = problem.graphs, Evaluator(problem.inputs_at(point))
    whole = [*graphs.log_jacobians.values(), *graphs.log_priors, *graphs.potentials.values()]
    rows = zip(graphs.log_likelihoods, problem.observations.masks, strict=True)
    terms = [*map(value, whole), *(np.asarray(value(graph))[mask] for graph, mask in rows)]
    terms += [-value(graph) for graph in less]
    return sum(float(np.asarray(term).sum()) for term in terms) + problem.log_normaliser


def verify(
    problem: PyMCProblem, joint: System, marginal: System, points: Matrix, rng: np.random.Generator
) -> None:
    """Raise `Obstacle` unless joint = marginal × conditional = the user's density.

    ``points`` are the marginal's, one for each of the `SPREADS`.
    """
    whole, log_conditional = marginal.completed(points, rng, SPREADS)
    compiled = [graph for _, graph in joint.structure.unread]
    theirs = np.array([declared_log_density(problem, point, compiled) for point in whole])
    is_finite = np.isfinite(theirs)
    if not is_finite.any():
        raise Obstacle("its log density is not finite at the points where it was to be checked")
    # Data in single precision leave an error of about 1e-7 a row in PyMC's own arithmetic.
    tolerance = (
        1e-7 * (10 + problem.n_rows) + 1e-10 * np.abs(theirs) + rounding(joint.structure, whole)
    )
    for ours in (joint.log_density(whole), marginal.log_density(points) + log_conditional):
        # Where a compiled term is itself infinite, the difference says nothing.
        unknown = ~np.isfinite(ours) | bool(compiled)
        agrees = np.where(is_finite, np.abs(ours - theirs) <= tolerance, unknown)
        if not agrees.all():
            gap = np.abs(ours - theirs)[~agrees][0]
            raise Obstacle(f"the rewritten density differed from its own, by {gap:.2g} nats")


def rounding(structure: Structure, points: Matrix) -> Vector:
    """How much of the log density is lost when large terms cancel to leave small residuals."""
    factor = structure.gaussian
    rows = factor.residuals.widened()
    values = structure.source.tape.values(points, np.arange(rows.shape[1])).T
    noise = np.abs(values[factor.noise])
    lost = 32 * np.finfo(float).eps * np.linalg.norm(abs(rows) @ np.abs(values) / noise, axis=0)
    return lost * (lost + np.linalg.norm(rows @ values / noise, axis=0))
