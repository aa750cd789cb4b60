"""Which engine a model's structure and costs call for: collapsing, or the multilevel sampler."""

import numpy as np

from bayesaudit.inference.collapse import Obstacle
from bayesaudit.inference.collapse.gaussians import OBSERVED_KINDS
from bayesaudit.inference.collapse.interpreted import MAX_VALUES
from bayesaudit.inference.collapse.reading import kind, reading
from bayesaudit.inference.collapse.route import Route, route_for
from bayesaudit.inference.multilevel.recognition import Recognised, recognise
from bayesaudit.models.glm.predictor import GroupTerm, LinearPredictor
from bayesaudit.models.pymc.problem import PyMCProblem

# With fewer parameters than this, no factor is costly enough to ask first whether it fills in.
_MIN_CROSSED = 100
# The multiplications of a collapsed gradient that are worth one row of the multilevel sampler's.
_ROW_WORTH = 300
_FILLS_IN = "integrating out its crossed effects would cost more than sampling them"


def routes_for(problem: PyMCProblem) -> tuple[Route, Recognised | None]:
    """The second is what the multilevel sampler is to run, if anything."""
    is_gaussian = all(kind(rv) in OBSERVED_KINDS for rv in problem.graphs.observed)
    route = route_for(problem) if is_gaussian and not _may_cross(problem) else None
    if route and route.collapsed:
        return route, None
    try:
        with reading():
            found = recognise(problem)
            if is_gaussian and not _fills_in(found.predictor):
                route = route or route_for(problem)
                if route.collapsed or (route.joint and not found.terms):
                    return route, None
            # The search for modes does best in the model's own coordinates, from the prior.
            if found.may_hide_modes and not found.terms and problem.n_rows <= MAX_VALUES:
                return route or route_for(problem), None
            found.verify()
    except Obstacle:
        return route or route_for(problem), None
    return route or Route(obstacle=_FILLS_IN if is_gaussian else ""), found


def _may_cross(problem: PyMCProblem) -> bool:
    """Whether enough parameters lie outside the largest variable for `_fills_in` to hold."""
    count = len(problem.start)
    others = count - max(problem.graphs.coordinate_sizes, default=0)
    return count >= _MIN_CROSSED and others**2 > _ROW_WORTH


def _fills_in(predictor: LinearPredictor) -> bool:
    """Whether eliminating the largest term leaves a costly dense block, of those that cross it."""
    groups = [term for term in predictor.terms if isinstance(term, GroupTerm)]
    if not groups:
        return False
    largest, crossed = max(groups, key=lambda term: term.n_levels), 0
    for term in groups:
        parents = np.zeros(largest.n_levels, dtype=np.intp)
        is_held = term.covariates.any(axis=1)
        parents[largest.levels[is_held]] = term.levels[is_held]
        if (parents[largest.levels] != term.levels)[is_held].any():
            crossed += term.width * term.n_levels
    n_rows = len(predictor.offset)
    return min(n_rows, largest.width * largest.n_levels + crossed) * crossed**2 > _ROW_WORTH * (
        n_rows + 300
    )
