"""How a model is to be run, from its structure and from what each way would cost.

Each rewritten density is held against PyMC's own, at random points, before it is used.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bayesaudit.errors import quoted
from bayesaudit.inference.collapse import Obstacle
from bayesaudit.inference.collapse.check import check_agreement, declared_log_density
from bayesaudit.inference.collapse.quadrature import MAX_DIMENSIONS, Grid, Improper, integrate
from bayesaudit.inference.collapse.reading import reading
from bayesaudit.inference.collapse.structure import Structure
from bayesaudit.inference.collapse.system import ROW_COST, System
from bayesaudit.models.pymc.problem import PyMCProblem
from bayesaudit.numerics.arrays import Matrix, Vector

# Costs are in multiplications an evaluation: one that is negligible, and a compilation's share.
_CHEAP, _COMPILING = 5000, 20_000
# An exact draw takes one factorisation, where NUTS takes some hundreds of gradients for each
# effective draw. On a collapsed model it takes a few, each of which costs about two.
_EXACT_WORTH, _COLLAPSED_WORTH = 300, 20
# A few milliseconds; and what is worth paying to be rid of a funnel, which NUTS may never cross.
_ALWAYS_EXACT, _FUNNEL_WORTH = 1e7, 1e5
_GRID_WORK, _MAX_NODES, _MIN_NODES = 4e9, 200_000, 20_000
_HINTS = 4000

# Near the posterior a slip in a constant shows; far from it, a slip in a coefficient.
_SPREADS = np.array([[1.0], [1.0], [5.0], [100.0]])


@dataclass(frozen=True, eq=False)
class Route:
    """The rewritten densities that passed their check. With none, the model runs as written."""

    joint: System | None = None
    """Over all the parameters."""
    collapsed: System | None = None
    grid: Grid | None = None
    """Over the collapsed density, where it can be integrated."""
    obstacle: str = ""
    """What kept it from going further."""
    may_be_improper: bool = False


def route_for(problem: PyMCProblem) -> Route:
    """Never raises: whatever is wrong with the model shows when it is run as written."""
    try:
        with reading():
            return _best_route(problem)
    except Obstacle as obstacle:
        return Route(obstacle=str(obstacle))


def _best_route(problem: PyMCProblem) -> Route:
    structure = Structure.of(problem)
    joint = System(structure)
    if not np.isfinite(joint.log_density(problem.start[None])[0]):
        raise Obstacle("its log density is not finite at the start")
    rows = structure.observed.term.residuals.rows
    written = rows.nnz + ROW_COST * problem.n_rows + 2 * joint.n_steps + len(problem.start)
    collapsed, grid, obstacle, may_be_improper = None, None, "", False
    try:
        candidate = _collapsed(problem, structure)
        try:
            grid = _grid(problem, candidate, _EXACT_WORTH * min(written, 10 * joint.cost))
        except Obstacle as found:
            obstacle, may_be_improper = str(found), isinstance(found, Improper)
        share = (len(problem.start) - len(candidate.free)) / max(len(candidate.free), 1)
        worth = np.clip(4 * share, 1, _COLLAPSED_WORTH)
        allowance = _FUNNEL_WORTH if structure.funnels(candidate.coefficients) else _CHEAP
        if grid is None and candidate.cost > worth * min(written, joint.cost) + allowance:
            raise Obstacle("integrating out its coefficients would cost more than sampling them")
        collapsed = candidate
    except Obstacle as found:
        obstacle = str(found)
    is_faster = joint.cost < (written / 2 if structure.unread else written + _COMPILING)
    if not (is_faster or collapsed):
        raise Obstacle(f"compressing it would not make it faster, and {obstacle}")

    rng, checked = np.random.default_rng(0), collapsed or joint
    shape = (len(_SPREADS), len(checked.free))
    points = problem.start[checked.free] + rng.normal(size=shape) * np.minimum(_SPREADS / 5, 1.5)
    if grid is not None:
        points[:2] = grid.draw(rng, 2)
    _verify(problem, joint, checked, points, rng)
    return Route(joint if is_faster else None, collapsed, grid, obstacle, may_be_improper)


def _collapsed(problem: PyMCProblem, structure: Structure) -> System:
    if structure.unread:
        raise Obstacle(structure.unread[0][0])
    system = System(structure, structure.coefficients, structure.conjugate)
    if not (system.coefficients or system.pairs):
        raise Obstacle("no variable is Gaussian or conjugate given the others")
    if system.coefficients and (lost := system.undetermined(problem.start[None, system.free])):
        raise Obstacle(
            f"the data and the prior leave {quoted(rv.name for rv in lost)} undetermined"
        )
    return system


def _grid(problem: PyMCProblem, system: System, worth: float) -> Grid:
    if len(system.free) > MAX_DIMENSIONS:
        raise Obstacle(f"quadrature takes at most {MAX_DIMENSIONS} parameters")
    if locations := system.structure.locations(system.coefficients, system.pairs):
        raise Obstacle(
            f"quadrature takes only scales, unlike {quoted(rv.name for rv in locations)}"
        )
    if system.cost > worth + _ALWAYS_EXACT:
        raise Obstacle("quadrature would cost more than sampling")
    max_nodes = np.clip(_GRID_WORK / system.cost, _MIN_NODES, _MAX_NODES)

    def check_mode(mode: Vector) -> None:
        whole, _ = system.completed(mode[None], np.random.default_rng(0))
        # At a nat a row, the noise is itself no larger than the rounding.
        if _rounding(system.structure, whole)[0] > max(problem.n_rows, 10):
            raise Improper("the data are fitted to within rounding error")

    hints = None
    if system.structure.may_have_spikes(system.remaining, system.coefficients):
        if (draws := problem.prior_points(np.random.default_rng(0), _HINTS)) is None:
            raise Obstacle("their density may have narrow peaks, and no prior says where")
        hints = np.clip(np.nan_to_num(draws[:, system.free]), -100, 100)
    grid = integrate(system.log_density, problem.start[system.free], max_nodes, check_mode, hints)
    # Rounding can end a plateau that in truth goes on for ever.
    weighty = grid.nodes[grid.weights > 1e-7]
    if system.undetermined(weighty[[*weighty.argmin(axis=0), *weighty.argmax(axis=0)]]):
        raise Improper("their density falls away only through rounding")
    return grid


def _verify(
    problem: PyMCProblem, joint: System, marginal: System, points: Matrix, rng: np.random.Generator
) -> None:
    """Raise `Obstacle` unless joint = marginal × conditional = the user's density.

    ``points`` are the marginal's, one for each of the `_SPREADS`.
    """
    whole, log_conditional = marginal.completed(points, rng, _SPREADS)
    compiled = [graph for _, graph in joint.structure.unread]
    theirs = np.array([declared_log_density(problem, point, compiled) for point in whole])
    rounding = _rounding(joint.structure, whole)
    for ours in (joint.log_density(whole), marginal.log_density(points) + log_conditional):
        check_agreement(problem, ours, theirs, rounding, is_partial=bool(compiled))


def _rounding(structure: Structure, points: Matrix) -> Vector:
    """How much of the log density is lost when large terms cancel to leave small residuals."""
    term = structure.gaussian
    rows = term.residuals.widened()
    values = structure.reader.tape.values(points, np.arange(rows.shape[1])).T
    noise = np.abs(values[term.noise])
    lost = 32 * np.finfo(float).eps * np.linalg.norm(abs(rows) @ np.abs(values) / noise, axis=0)
    return lost * (lost + np.linalg.norm(rows @ values / noise, axis=0))
