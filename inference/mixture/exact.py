"""The method ``exact``: the conjugate posterior, summed over every labelling of a few rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesaudit.errors import check_count
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.mixture.collapsed import CollapsedPosterior
from bayesaudit.inference.mixture.kernels import compiled
from bayesaudit.inference.mixture.relabelling import relabelled
from bayesaudit.inference.mixture.variational import ClosedFormPosterior
from bayesaudit.inference.solution import Evidence, LeaveOneOut, Solution
from bayesaudit.models.findings import Finding
from bayesaudit.models.mixture.components import Components, StandardUnits
from bayesaudit.models.mixture.conjugate import DirichletNIW
from bayesaudit.models.mixture.problem import MixtureProblem
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.logspace import LOG_2PI, log_sum_exp
from bayesaudit.numerics.seeds import draw_seed

MAX_ROWS = 16


def exact_obstacle(problem: MixtureProblem) -> str | None:
    """Why there is no exact answer, or None if there is one."""
    if not problem.prior.distribution.is_conjugate:
        return "An exact mixture needs the conjugate prior: the default, or NormalInverseWishart."
    if problem.shape.components == 1:
        return None
    if problem.shape.covariance == "tied":
        return "An exact mixture needs independent components, which a tied covariance joins."
    if problem.n_rows > MAX_ROWS:
        return (
            f"An exact mixture costs 3ⁿ steps, so its limit is {MAX_ROWS} rows, and these data "
            f"have {problem.n_rows:,}."
        )
    return None


def exact(problem: MixtureProblem, rng: np.random.Generator, *, draws: int = 10_000) -> Solution:
    """The evidence, density and LOO have no random error. ``draws`` serve the summary."""
    check_count("draws", draws, least=4)
    units, prior = problem.units, problem.prior.distribution
    if units.shape.components == 1:
        totals = problem.e_step(np.zeros((1, 1, units.shape.n_features)))[1][0]
        single = ClosedFormPosterior(problem, _given(prior, totals), draw_seed(rng))
        evidence = Evidence(float(_log_marginal(units, prior, totals)), 0.0, "exact")
        return Solution(single, evidence, (Finding("trust", "The posterior is exact."),))
    partitions = Partitions(units, prior, problem.columns)
    drawn = relabelled(partitions.sample(rng, draws))
    posterior = PartitionPosterior.of(problem, drawn, None, rng)
    vars(posterior)["partitions"] = partitions  # Spares summing again.
    reason = (
        "The evidence and the density are exact sums over all labellings. The summary comes from "
        f"{draws:,} independent draws, relabelled."
    )
    evidence = Evidence(partitions.log_evidence(), 0.0, "exact")
    return Solution(posterior, evidence, (Finding("trust", reason),))


@dataclass(frozen=True, eq=False)
class PartitionPosterior(CollapsedPosterior, kind="exact mixture"):
    """Independent draws. The exact sums would give away the rows, so a saved fit lacks them."""

    @cached_property
    def partitions(self) -> Partitions:
        """The exact sums over the labellings."""
        return Partitions(self.problem.units, self.problem.prior.distribution, self.problem.columns)

    def log_density(self, rows: Rows) -> Vector:
        if self.problem.dataset is None:
            return super().log_density(rows)
        return self.partitions.log_density(rows.observed)

    def leave_one_out(self, rows: Rows) -> LeaveOneOut:
        partitions = self.partitions
        others = [partitions.log_evidence(without=row) for row in range(len(rows))]
        return LeaveOneOut(partitions.log_evidence() - np.array(others), self.log_density(rows))


@dataclass(frozen=True, eq=False)
class Partitions:
    """Sums over all Kⁿ labellings, by giving each component in turn a subset of the rows.

    A set of rows is a bit mask.
    """

    units: StandardUnits
    prior: DirichletNIW
    columns: Matrix

    def log_evidence(self, without: int | None = None) -> float:
        """Of all the rows, or all but one."""
        whole = self._sets[-1] if without is None else self._sets[-1] ^ 1 << without
        total = self.prior.concentrations.sum()
        normaliser = math.lgamma(total) - math.lgamma(total + int(whole).bit_count())
        return float(log_sum_exp(self._first_component(whole)) + normaliser)

    def log_density(self, values: Matrix) -> Vector:
        """A Student-t for each subset that a new row could join."""
        terms, alpha = self._first_component(self._sets[-1]), self.prior.concentrations[0]
        log_weights = terms + np.log(alpha + np.bitwise_count(self._sets).astype(np.float64))
        log_weights -= log_sum_exp(log_weights) + self.units.log_volume
        columns, total = self.units.standard(values), np.full(len(values), -np.inf)
        for sets in row_blocks(len(self._sets), 16 * self.units.shape.n_features):
            conditionals = _given(self._single, self._totals(self._sets[sets, None]))
            for block in row_blocks(len(values), conditionals.centres.size):
                parts = conditionals.log_predictive(columns[:, block])[:, 0]
                parts += log_weights[sets, None]
                total[block] = np.logaddexp(total[block], log_sum_exp(parts, 0))
        return total

    def sample(self, rng: np.random.Generator, size: int) -> Components:
        """Independent draws: the labels by reversing the recursion, then the parameters."""
        terms = self._first_component(self._sets[-1])
        chosen = [rng.choice(self._sets, size, p=np.exp(terms - log_sum_exp(terms)))]
        left = self._sets[-1] ^ chosen[0]
        for level in range(len(self._tables) - 1, 0, -1):
            uniforms, part = rng.random(size), np.empty_like(left)
            order, tables = np.lexsort((uniforms, left)), self._tables[level - 1 : level + 1]
            part[order] = _draw_subsets(left[order], tables, self._tables[0], uniforms[order])
            chosen.append(part)
            left = left ^ part
        return _given(self.prior, self._totals(np.column_stack([*chosen, left]))).sample(rng, 1)[0]

    @cached_property
    def _sets(self) -> Array:
        return np.arange(1 << self.columns.shape[1])

    @cached_property
    def _single(self) -> DirichletNIW:
        return replace(self.prior[:1], shape=replace(self.prior.shape, components=1))

    @cached_property
    def _tables(self) -> Matrix:
        """Row j: for each set of rows, the sum over its labellings by j + 1 components."""
        from scipy.special import gammaln

        alpha, sizes = self.prior.concentrations[0], np.bitwise_count(self._sets).astype(np.float64)
        scores = gammaln(alpha + sizes) - gammaln(alpha)
        for block in row_blocks(len(scores), self.units.shape.n_features):
            totals = self._totals(self._sets[block, None])
            scores[block] += _log_marginal(self.units, self._single, totals)
        tables = [scores]
        for _ in range(self.units.shape.components - 2):
            tables.append(_with_one_more(tables[-1], scores))
        return np.array(tables)

    def _first_component(self, whole: int) -> Vector:
        """For each subset of ``whole``, the sum over labellings that give it to one component."""
        parts = self._sets[self._sets & ~whole == 0]
        return self._tables[0, parts] + self._tables[-1, whole ^ parts]

    def _totals(self, sets: Array) -> Array:
        members = sets[..., None] >> np.arange(self.columns.shape[1]) & 1
        return np.tensordot(members, self.units.shape.features(self.columns).T, 1)


def _given(prior: DirichletNIW, totals: Array) -> DirichletNIW:
    return prior.updated(prior.shape.moments(totals))


def _log_marginal(units: StandardUnits, prior: DirichletNIW, totals: Array) -> Array:
    """The evidence of one Gaussian, for sums of features shaped (..., 1, features)."""
    per_row = units.shape.dimension * LOG_2PI / 2 + units.log_volume
    gain = _given(prior, totals).log_normalisers() - prior.log_normalisers()
    return (gain - totals[..., 0] * per_row)[..., 0]


@compiled
def _with_one_more(table: Vector, scores: Vector) -> Vector:
    """For each set S, ln Σ exp(scores[T] + table[S − T]) over its subsets T: 3ⁿ terms in all."""
    result, terms = np.empty(len(table)), np.empty(len(table))
    for whole in range(len(table)):
        part, count, largest = whole, 0, -np.inf
        while count == 0 or part != whole:
            terms[count] = scores[part] + table[whole ^ part]
            largest = max(largest, terms[count])
            part, count = (part - 1) & whole, count + 1
        total = 0.0
        for position in range(count):
            if terms[position] > largest - 45:
                total += math.exp(terms[position] - largest)
        result[whole] = largest + math.log(total)
    return result


@compiled
def _draw_subsets(wholes: Array, tables: Matrix, scores: Vector, uniforms: Vector) -> Array:
    """One term of `_with_one_more` for each whole, in proportion to its size.

    ``tables`` holds that function's input and result. Equal wholes must lie together with their
    uniforms rising, so that one scan serves them all.
    """
    chosen, part, reached = np.empty(len(wholes), np.int64), 0, 0.0
    for draw in range(len(wholes)):
        whole = wholes[draw]
        if draw == 0 or whole != wholes[draw - 1]:
            part, reached = whole, math.exp(scores[whole] + tables[0, 0] - tables[1, whole])
        while reached < uniforms[draw] and part:
            part = (part - 1) & whole
            reached += math.exp(scores[part] + tables[0, whole ^ part] - tables[1, whole])
        chosen[draw] = part
    return chosen
