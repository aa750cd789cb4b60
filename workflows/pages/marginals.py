"""Each parameter's posterior as a curve: the exact density, or else a kernel estimate."""

from collections.abc import Mapping, Sequence

import numpy as np

from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.inference.solution import Posterior
from bayesaudit.models.layout import DERIVED_ARRAY
from bayesaudit.models.problem import Problem
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.reports.page import Panel
from bayesaudit.reports.posterior_plots import Marginal, Parameter, density_key, density_tile
from bayesaudit.workflows.results import Result, named_positions

_MAX_SHOWN, _COVERED, _GRID = 12, 0.999, 161
_BATCHES, _BATCH = 8, 500


def first_positions(fit: Result, most: int = _MAX_SHOWN) -> list[int]:
    """The rows to draw unasked: the first few of every variable. Long derived ones come last."""
    layout, named = fit.problem.layout, named_positions(fit)
    if len(named) <= most:
        return named.tolist()
    places = np.hstack([np.arange(len(variable.labels)) for variable in layout.variables])
    precedence = layout.precedence
    chosen = named[np.lexsort((places[named], precedence[named] == DERIVED_ARRAY))[:most]]
    return sorted(chosen.tolist())


def parameters(
    problem: Problem, posteriors: Mapping[str, Posterior], positions: Sequence[int]
) -> list[Parameter]:
    """The chosen rows of the summary, with every other posterior laid over the first."""
    main, *others = (_curves(problem, *named, positions) for named in posteriors.items())
    labels = problem.layout.labels
    limits = next(iter(posteriors.values())).marginals(0.95)
    return [
        Parameter(
            labels[position],
            main[at],
            [curves[at] for curves in others],
            None if others else (limits.lower[position], limits.upper[position]),
        )
        for at, position in enumerate(positions)
    ]


def density_panel(title: str, text: str, shown: Sequence[Parameter]) -> Panel:
    """A tile for each parameter."""
    methods = ", ".join(curve.method for curve in (shown[0].main, *shown[0].others))
    tiles = tuple(
        (f"The posterior of {each.name}: {methods}", density_tile(each)) for each in shown
    )
    key = density_key(shown[0]) if shown[0].others else None
    return Panel(title, text, key, alt=f"The key to the curves: {methods}", tiles=tiles)


def _curves(
    problem: Problem, name: str, posterior: Posterior, positions: Sequence[int]
) -> list[Marginal]:
    limits = posterior.marginals(_COVERED)
    if posterior.is_point:
        return [Marginal(name, limits.mean[[position]]) for position in positions]
    curves, draws = [], None
    for at, position in enumerate(positions):
        lower, upper = limits.lower[position], limits.upper[position]
        if not 1e3 * np.spacing(abs(lower)) < upper - lower < np.inf:
            curves.append(Marginal(name, limits.mean[[position]]))
            continue
        grid = np.linspace(lower, upper, _GRID)
        density = posterior.marginal_density(position, grid)
        if density is None:
            draws = _draws(problem, posterior, positions) if draws is None else draws
            density = _kernel_density(draws[:, at], grid)
        curves.append(Marginal(name, grid, density))
    return curves


def _draws(problem: Problem, posterior: Posterior, positions: Sequence[int]) -> Matrix:
    """Draws of the chosen parameters. Those of the others are held for only a batch at a time."""
    rng = np.random.default_rng(0)
    batches = (
        [posterior.draws]
        if isinstance(posterior, SampledPosterior)
        else (posterior.sample(rng, _BATCH) for _ in range(_BATCHES))
    )
    return np.vstack([problem.layout.flatten(draws)[:, positions] for draws in batches])


def _kernel_density(draws: Vector, grid: Vector) -> Vector:
    """A Gaussian kernel estimate by Silverman's rule, mirrored at the ends of the grid."""
    from scipy.ndimage import gaussian_filter1d

    step = (grid[-1] - grid[0]) / (len(grid) - 1)
    cells = (draws[np.isfinite(draws)] - grid[0]) / step
    counts, _ = np.histogram(cells, np.arange(len(grid) + 1) - 0.5)
    spread = min(cells.std(), np.subtract(*np.quantile(cells, [0.75, 0.25])) / 1.34)
    width = max(1.06 * spread * len(cells) ** -0.2, 0.5)
    return gaussian_filter1d(counts / (len(draws) * step), width, mode="reflect")
