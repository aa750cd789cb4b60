"""The exact posterior of a user's model: a grid over its scales, and closed forms given those."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import special
from scipy.optimize.elementwise import find_root
from scipy.sparse import csr_array
from scipy.stats import qmc

from bayesaudit.formula.rows import Rows
from bayesaudit.inference.collapse.leave_one_out import leave_one_out
from bayesaudit.inference.collapse.linear_forms import LinearForm
from bayesaudit.inference.collapse.outputs import Outputs
from bayesaudit.inference.collapse.quadrature import Grid
from bayesaudit.inference.collapse.system import System
from bayesaudit.inference.collapse.tape import FREE, NONLINEAR
from bayesaudit.inference.solution import LeaveOneOut, Marginals, Posterior
from bayesaudit.models.distributions.predictive import Predictive
from bayesaudit.models.distributions.scale_mixture import ScaleMixture
from bayesaudit.models.layout import Draws
from bayesaudit.models.pymc.moments import divisors, missing_moments
from bayesaudit.models.pymc.problem import PyMCProblem
from bayesaudit.models.pymc.tensors import quietly
from bayesaudit.numerics.arrays import Mask, Matrix, Positions, Vector
from bayesaudit.numerics.blocks import row_blocks

_CELLS = 1 << 21
_MAX_FUNCTIONS = 64
_MIN_DRAWS, _MAX_DRAWS, _DRAWING_WORK = 4000, 100_000, 2e8
_BALANCED_DRAWS, _MAX_BALANCED = 4096, 256

_NEGLIGIBLE_WEIGHT = 1e-10
_TAIL_SHARE = 0.01


@dataclass(frozen=True, eq=False)
class CollapsedPosterior(Posterior):
    """Exact, except that a deterministic with no closed form is summarised from exact draws."""

    problem: PyMCProblem
    system: System
    grid: Grid
    _summaries: dict[float, Marginals] = field(default_factory=dict)
    _drawn_rows: set[int] = field(default_factory=set)

    def sample(self, rng: np.random.Generator, size: int) -> Draws:
        return self._outputs.draws(self.system.completed(self.grid.draw(rng, size), rng)[0])

    @functools.cached_property
    def balanced_draws(self) -> Draws:
        """Mirrored pairs about each node's mean, which follow a Sobol sequence."""
        rng, half = np.random.default_rng(0), _BALANCED_DRAWS // 2
        normals = rng.standard_normal((half, self.system.tape.n_inputs))
        spread = self.system.gaussian[:_MAX_BALANCED]
        uniforms = qmc.Sobol(1 + len(spread), seed=rng).random(half)
        even = special.ndtri(uniforms[uniforms[:, 0].argsort(), 1:].clip(1e-12, 1 - 1e-12))
        # Their covariance is then made exactly the identity.
        left, _, right = np.linalg.svd(even, full_matrices=False)
        normals[:, spread] = math.sqrt(half) * left @ right
        chosen = np.searchsorted(np.cumsum(self.grid.weights), (np.arange(half) + 0.5) / half)
        nodes = np.tile(self.grid.nodes[chosen], (2, 1))
        points = self.system.completed(nodes, rng, normals=np.vstack([normals, -normals]))[0]
        draws = self._outputs.draws(points)
        return {name: draws[name] for name in self.problem.names}

    def predictive(self, rows: Rows) -> Predictive:
        return self.problem.predictive(self.balanced_draws, rows)

    def marginals(self, interval: float) -> Marginals:
        if interval not in self._summaries:
            with quietly():
                found = Marginals(*self._summarised((1 - interval) / 2))
                missing = self._missing_moments
                if missing.any() or np.isinf(found.sd).any():
                    found = found.without(missing, self._summarised(0.5 - 1e-9)[2])
                self._summaries[interval] = found
        return self._summaries[interval]

    def combinations(self, weights: Matrix) -> ScaleMixture | None:
        return self._combined(self._shown[: weights.shape[1]], weights)

    def of_variables(self, names: Sequence[str], weights: Matrix) -> ScaleMixture | None:
        """`combinations` of the first entries of these variables, end to end."""
        places = np.concatenate([self._outputs.places[name] for name in names], axis=None)
        return self._combined(places[: weights.shape[1]], weights)

    def _combined(self, entries: Positions, weights: Matrix) -> ScaleMixture | None:
        """Given a node it is normal, if all that it uses is linear in what was integrated out."""
        system, grid, used = self.system, self.grid, weights.any(axis=0)
        forms, owners = self._outputs.forms.take(entries[used]), system.tape.owners(system.gaussian)
        is_linear = forms.within((owners == NONLINEAR) | system.hidden).lengths == 0
        is_random = forms.within(owners != FREE).lengths > 0
        if not (
            used.any() and (is_linear & is_random & self._outputs.is_read[entries[used]]).all()
        ):
            return None
        rows = csr_array(weights[:, used]) @ forms.widened()
        matters = grid.weights > _NEGLIGIBLE_WEIGHT
        with quietly():
            moments = system.moments(
                grid.nodes[matters], LinearForm(system.tape, (len(weights),), rows)
            )
        centres, sds = moments[0].T, np.sqrt(moments[1].T.clip(min=0))
        shares = grid.weights[matters] / grid.weights[matters].sum()
        return ScaleMixture(len(weights), lambda at: (centres[at], sds[at]), shares)

    def log_density(self, rows: Rows) -> Vector:
        return self.problem.log_density(self.balanced_draws, rows)

    def leave_one_out(self, rows: Rows) -> LeaveOneOut | None:
        with quietly():
            return leave_one_out(self.problem, self.system, self.grid)

    @functools.cached_property
    def _outputs(self) -> Outputs:
        rng = np.random.default_rng(0)
        (point,), _ = self.system.completed(self.grid.draw(rng, 1), rng)
        return Outputs.of(self.problem, self.system.structure.reader, point, point)

    @functools.cached_property
    def _shown(self) -> Positions:
        """Where each row of the summary is among the `_outputs`."""
        one_draw = {name: own.reshape(1, -1) for name, own in self._outputs.places.items()}
        return self.problem.layout.flatten(one_draw, unwrap=False)[0].astype(np.intp)

    def _summarised(self, tail: float) -> Matrix:
        system, grid, reader = self.system, self.grid, self.system.structure.reader
        every, shown = self._outputs, self._shown
        outputs, slots, is_read = every.forms.take(shown), every.slots[shown], every.is_read[shown]
        paired = reader.positions([pair.variable for pair in system.pairs])
        owners = reader.tape.owners(np.concatenate([system.gaussian, paired]))
        is_linear = is_read & (outputs.within((owners == NONLINEAR) | system.hidden).lengths == 0)
        is_random = outputs.within(owners != FREE).lengths > 0
        table = np.full((4, outputs.size), np.nan)

        normal = np.flatnonzero(is_linear & is_random)
        for block in row_blocks(len(normal), len(grid.nodes), _CELLS):
            moments = system.moments(grid.nodes, outputs.take(normal[block]))
            table[:, normal[block]] = _normal_marginals(grid, *moments, tail)
        settled = np.flatnonzero(is_linear & ~is_random)[:_MAX_FUNCTIONS]
        for row, slot in zip(settled, slots[settled, None], strict=True):
            function = functools.partial(system.values, slots=slot)
            along = reader.tape.inputs_of(slot)[system.free]
            table[:, [row]] = function_marginals(grid, function, along, tail)
        for pair in system.pairs:
            is_gamma = pair.family == "gamma-Poisson"
            parameters = pair.marginals(system.values(grid.nodes, pair.prior) + pair.totals)
            table[:, self._rows_of(pair.variable.name)] = _conjugate_marginals(
                grid, *parameters, tail, is_gamma=is_gamma
            )
        if len(left := np.flatnonzero(np.isnan(table[1]))):
            self._drawn_rows.update(left.tolist())
            count = np.clip(
                _DRAWING_WORK / (system.cost + 100 * outputs.size), _MIN_DRAWS, _MAX_DRAWS
            )
            drawn = self.sample(np.random.default_rng(0), int(count))
            draws = self.problem.layout.flatten(drawn)[:, left]
            ends = np.quantile(draws, [tail, 1 - tail], axis=0)
            table[:, left] = draws.mean(axis=0), draws.std(axis=0, ddof=1), *ends
        return table

    @functools.cached_property
    def _missing_moments(self) -> Mask:
        """Besides those whose integral over the grid diverges. It follows a first summary."""
        by_tails = np.isin(np.arange(len(self._shown)), list(self._drawn_rows))
        if not (by_tails.any() or divisors(self.problem.graphs)):
            return np.zeros((2, len(by_tails)), dtype=bool)
        draws = self.sample(np.random.default_rng(0), _MIN_DRAWS)
        return missing_moments(self.problem, self.problem.layout, draws, by_tails=by_tails)

    def _rows_of(self, name: str) -> Positions:
        variables = self.problem.layout.variables
        return np.flatnonzero([each.name == name for each in variables for _ in each.labels])


def _normal_marginals(grid: Grid, means: Matrix, variances: Matrix, tail: float) -> Matrix:
    """Means, sds and intervals, shaped (4, values), of mixtures over the grid's nodes.

    Parameters are shaped (nodes, values); ``tail`` is the probability beyond each end.
    """
    matters = grid.weights > _NEGLIGIBLE_WEIGHT
    centres, sds = means[matters].T, np.sqrt(np.maximum(variances[matters].T, 1e-300))
    mixture = ScaleMixture(len(centres), lambda at: (centres[at], sds[at]), grid.weights[matters])
    ends = mixture.statistics(1 - 2 * tail)[:, 2:].T
    return np.vstack([*_moments(grid, means, variances), *ends])


def _conjugate_marginals(
    grid: Grid, a: Matrix, b: Matrix, tail: float, *, is_gamma: bool
) -> Matrix:
    """Likewise, of betas, or of gammas with shape ``a`` and rate ``b``."""
    means = a / b if is_gamma else a / (a + b)
    variances = means / b if is_gamma else means * b / (a + b) / (a + b + 1)
    mean, sd = _moments(grid, means, variances)
    matters = grid.weights > _NEGLIGIBLE_WEIGHT
    weights, a, b = grid.weights[matters], a[matters], b[matters]

    def excess(x: Vector, at: Positions, level: Vector) -> Vector:
        if is_gamma:
            return weights @ special.gammainc(a[:, at], np.maximum(x, 0) * b[:, at]) - level
        return weights @ special.betainc(a[:, at], b[:, at], np.clip(x, 0, 1)) - level

    # Chebyshev's inequality brackets both ends, even once the far tails are left out.
    reach = np.sqrt(weights @ ((means - mean) ** 2 + variances)[matters] / tail) * 1.01
    bracket, tolerances = (mean - reach, mean + reach), {"fatol": 1e-8 * tail}
    ends = [
        find_root(excess, bracket, args=(np.arange(len(mean)), level), tolerances=tolerances).x
        for level in (tail, 1 - tail)
    ]
    return np.vstack([mean, sd, np.where(np.isfinite(ends), ends, mean)])


def function_marginals(
    grid: Grid, function: Callable[[Matrix], Matrix], along: Mask, tail: float
) -> Matrix:
    """Likewise, of values that the grid's coordinates ``along`` some axes settle."""
    values = function(grid.nodes)
    mean, sd = _moments(grid, values, np.zeros_like(values))
    mean[_diverges(grid, np.abs(values - values[grid.weights.argmax()]))] *= np.inf
    points, probabilities = grid.refined(along)
    ends = []
    for column in function(points).T:
        levels, positions = np.unique(column, return_inverse=True)
        masses = np.bincount(positions, probabilities)
        # A level that holds far more than a cell can, as under a comparison, is a true atom.
        half = np.where(masses > 0.05, 0.0, masses / 2)
        knots = np.column_stack([np.cumsum(masses) - masses + half, np.cumsum(masses) - half])
        ends.append(np.interp([tail, 1 - tail], knots.ravel(), np.repeat(levels, 2)))
    return np.vstack([mean, sd, np.transpose(ends)])


def _moments(grid: Grid, means: Matrix, variances: Matrix) -> tuple[Vector, Vector]:
    origin = means[grid.weights.argmax()]
    mean = origin + grid.weights @ (means - origin)
    squares = (means - origin) ** 2 + variances
    sd = np.sqrt(grid.weights @ ((means - mean) ** 2 + variances))
    return mean, np.where(_diverges(grid, squares), np.inf, sd)


def _diverges(grid: Grid, values: Matrix) -> Mask:
    return (grid.weights * grid.in_far_tail) @ values > _TAIL_SHARE * (grid.weights @ values)
