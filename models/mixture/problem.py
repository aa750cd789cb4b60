"""A Gaussian mixture on given rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesaudit.data.dataset import Dataset, extend
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.methods import Solver
from bayesaudit.inference.mixture import disclosure, engines, exact, expectation, gibbs, optimisers
from bayesaudit.inference.mixture.chains import sweep_seconds
from bayesaudit.inference.mixture.closed_form import BeliefPosterior, CorrectedPosterior
from bayesaudit.inference.mixture.relabelling import matching, pivot_of
from bayesaudit.inference.mixture.sampled import collapsed_scores
from bayesaudit.inference.mixture.target import MixtureTarget
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.inference.solution import Posterior, Solution
from bayesaudit.models.distributions.predictive import Predictive
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Draws, Layout, thinned
from bayesaudit.models.mixture import scoring
from bayesaudit.models.mixture.frame import Frame
from bayesaudit.models.mixture.prior import Prior
from bayesaudit.models.mixture.shape import Shape
from bayesaudit.models.mixture.survey import Survey
from bayesaudit.models.problem import Problem
from bayesaudit.models.state import State
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.blocks import row_blocks

if TYPE_CHECKING:
    import pymc as pm

    from bayesaudit.models.mixture.model import GaussianMixture

_LONGEST_SWEEP = 1e-3
"""In seconds. Beyond it a Gibbs fit takes ten seconds or so, and ``auto`` turns to VB."""
_PROBES = 100


@dataclass(frozen=True, eq=False)
class MixtureProblem(Problem):
    """``notes`` are what the first look at the rows found."""

    model: GaussianMixture
    design: Design
    dataset: Dataset | None
    prior: Prior
    row_count: int
    notes: tuple[Finding, ...] = ()

    @property
    def frame(self) -> Frame:
        """The standard units."""
        return self.prior.frame

    @property
    def shape(self) -> Shape:
        """The sizes and the covariance type."""
        return self.frame.shape

    @property
    def title(self) -> str:
        count, names = self.shape.components, self.frame.columns
        of = ", ".join(names) if len(names) <= 6 else f"{len(names)} columns"
        kind = f"{count} component{'s' * (count > 1)}, {self.shape.covariance} covariance"
        return f"Gaussian mixture of {of}: {kind}"

    @cached_property
    def layout(self) -> Layout:
        return self.frame.layout

    @property
    def n_rows(self) -> int:
        return self.row_count

    @property
    def predicts_from_response(self) -> bool:
        return True

    def to_pymc(self) -> pm.Model:
        from bayesaudit.models.mixture.declaration import declare

        return declare(self.prior, self.rows.observed)

    def findings(self) -> tuple[Finding, ...]:
        return self.notes

    def members(self, posterior: Posterior) -> Mapping[str, Any]:
        """``weights``, ``means`` and ``covariances``: posterior means, or the point estimate."""
        frame = self.frame
        if isinstance(posterior, BeliefPosterior):
            weights, means, blocks = posterior.expectations()
        else:
            assert isinstance(posterior, SampledPosterior)
            draws = frame.components(posterior.draws)
            weights, means = posterior.draws["weight"].mean(axis=0), draws.means.mean(axis=0)
            blocks = draws.covariances.mean(axis=0)
        return {
            "weights": weights,
            "means": frame.origin + frame.scale * means,
            "covariances": self.shape.dense(blocks) * np.outer(frame.scale, frame.scale),
        }

    # The rows in standard units

    @cached_property
    def columns(self) -> Matrix:
        """All the rows, shaped (d, n)."""
        return self.frame.standard(self.rows.observed)

    @cached_property
    def sample_columns(self) -> Matrix:
        """The survey's sample of them."""
        return self.frame.standard(Survey.of(self.held).sample)

    @cached_property
    def thin_clusters(self) -> list[Matrix]:
        """Rows, shaped (d, m), from which a search should also start. No file may hold them."""
        return []

    @cached_property
    def partitions(self) -> exact.Partitions:
        """The exact sums over their labellings."""
        return exact.Partitions(self.frame, self.prior.belief, self.columns)

    def e_step(self) -> expectation.EStep:
        """A pass over all of them, in flat memory unless they are held anyway."""
        if self.held.in_memory:
            return expectation.over_columns(self.shape, self.columns)
        work = partial(expectation.expect, self.shape.features)
        return lambda given: self.reduce(partial(work, coefficients=given), expectation.added)

    def reduce[T](self, summarise: Callable[[Matrix], T], merge: Callable[[T, T], T]) -> T:
        """Any other pass. ``summarise`` takes some of the `columns`."""
        if self.held.in_memory:
            return summarise(self.columns)
        return self.held.reduce(partial(_in_standard_units, self.frame, summarise), merge)

    @property
    def held(self) -> Dataset:
        """The dataset; `InputError` for a loaded fit that has none."""
        return Dataset.of(self.design, self.rows) if self.dataset is None else self.dataset

    # How it is solved

    def solvers(self) -> Mapping[str, Solver]:
        solvers: dict[str, Solver] = {
            "exact": exact.exact,
            "gibbs": gibbs.gibbs,
            "vb": optimisers.vb,
            "em": optimisers.em,
            "ml": optimisers.ml,
        }
        return {name: solver for name, solver in solvers.items() if not self.obstacle(name)}

    def obstacle(self, method: str) -> str | None:
        if method == "exact":
            return exact.obstacle(self)
        if method in ("em", "vb") and not self.prior.is_closed:
            return (
                "Its steps need inverse-gamma or inverse-Wishart variances: the default prior, "
                "NormalInverseWishart, or noise=InverseGamma(...) with no correlations. "
                "method='map' finds the mode under any prior."
            )
        if method == "em" and self.model.concentration < 1 < self.shape.components:
            return "With a concentration below 1 the posterior has no mode."
        return None

    @property
    def default_method(self) -> str:
        if not self.obstacle("exact"):
            return "exact"
        is_large = sweep_seconds(self.shape, self.n_rows) > _LONGEST_SWEEP
        is_large |= self.dataset is not None and not self.dataset.in_memory
        is_large |= not gibbs.fits_in_memory(self)
        return "vb" if is_large and not self.obstacle("vb") else "gibbs"

    @property
    def posterior_method(self) -> str:
        return self.default_method

    @property
    def has_closed_form(self) -> bool:
        return self.shape.components == 1 and not self.obstacle("exact")

    def target(self) -> MixtureTarget:
        return self._target

    @cached_property
    def _target(self) -> MixtureTarget:
        return MixtureTarget(self)

    def adjusted(self, method: str, solution: Solution, rng: np.random.Generator) -> Solution:
        return engines.adjusted(self, method, solution, rng)

    def cross_checked(self, method: str, solution: Solution, rng: np.random.Generator) -> Solution:
        return engines.cross_checked(self, method, solution, rng)

    def without_rows(self, solution: Solution) -> Solution:
        return disclosure.without_rows(self, solution)

    @property
    def audited_methods(self) -> tuple[str, ...]:
        own = [name for name in ("gibbs", "vb", "em") if not self.obstacle(name)]
        return (*super().audited_methods, *own)

    @property
    def switches_labels(self) -> bool:
        """A component that is now and then empty draws its parameters from the prior."""
        return self.shape.components > 1

    def reference(self, rng: np.random.Generator) -> tuple[str, Solution]:
        if not self.obstacle("exact"):
            return "exact", exact.exact(self, rng, draws=40_000)
        return "gibbs", gibbs.gibbs(self, rng, draws=4 * gibbs.DRAWS, tune=1000, restarts=48)

    def probes(self, posterior: Posterior) -> Vector:
        return posterior.log_density(self.rows.take(slice(None, None, -(-self.n_rows // _PROBES))))

    def label_free(self, draws: Draws) -> Draws:
        return self.frame.reordered(draws, np.argsort(draws["mean"][..., 0], axis=1))

    def aligned(self, posterior: Posterior, reference: Posterior) -> Posterior:
        """Draws are relabelled one by one: by the same pivot, two right answers then agree."""
        theirs = self.frame.components(reference.sample(np.random.default_rng(0), 2000))
        pivot = pivot_of(theirs, relabel=False)
        if isinstance(posterior, CorrectedPosterior):
            posterior = SampledPosterior(self, posterior.sample(np.random.default_rng(0), 4000))
        if isinstance(posterior, BeliefPosterior):
            order = matching(posterior.belief.typical()[None], pivot)[0]
            return replace(posterior, belief=posterior.belief.reordered(order))
        assert isinstance(posterior, SampledPosterior)
        orders = matching(self.frame.components(posterior.draws), pivot)
        return replace(posterior, draws=self.frame.reordered(posterior.draws, orders))

    # What follows from given parameters

    def log_likelihood(self, draws: Draws, rows: Rows) -> Matrix:
        return self.scorer(draws)(rows)

    def scorer(self, draws: Draws) -> Callable[[Rows], Matrix]:
        coefficients = self.frame.components(draws).terms.coefficients()
        return lambda rows: scoring.log_likelihood(self.frame, coefficients, rows.observed)

    def integrated_scores(self, draws: Draws, rows: Rows) -> Matrix | None:
        if not self.prior.belief.is_conjugate or self.shape.groups < self.shape.components:
            return None
        columns = self.frame.standard(rows.observed)
        return collapsed_scores(self, self.frame.components(draws), columns)

    def log_prior(self, draws: Draws) -> Vector:
        target = MixtureTarget(self, with_rows=False)
        points = target.points(self.frame.components(draws))
        return target.log_density(points) - target.log_jacobian(points)[0]

    def widened(self, factor: float) -> Problem:
        belief = replace(self.prior.belief, strengths=self.prior.belief.strengths / factor**2)
        return replace(self, prior=replace(self.prior, belief=belief))

    @property
    def draws_for_predicting(self) -> int:
        """The more rows were fitted, the less the draws differ, and the fewer are needed."""
        return int(np.clip(4_000_000 // self.n_rows, 100, 1000))

    def predictive(self, draws: Draws, rows: Rows) -> Predictive:
        components = self.frame.components(thinned(draws, self.draws_for_predicting))
        joint = partial(scoring.log_joint, self.frame, components)
        return scoring.Memberships.of(joint, rows.observed)

    def replicate(self, draws: Draws, rows: Rows, rng: np.random.Generator) -> Array:
        components = self.frame.components(draws)
        drawn = np.empty((len(components), len(rows), self.shape.dimension))
        for block in row_blocks(len(drawn), drawn[0].size):
            standard = scoring.replicate(components[block], len(rows), rng)
            np.add(self.frame.origin, self.frame.scale * standard, out=drawn[block])
        return drawn

    def draw_prior(self, rng: np.random.Generator, size: int) -> Draws:
        return self.label_free(self.frame.draws(self.prior.sample(rng, size)))

    def with_rows(self, rows: Rows) -> MixtureProblem:
        other = replace(self, dataset=Dataset.of(self.design, rows), row_count=len(rows), notes=())
        vars(other)["thin_clusters"] = self.thin_clusters
        return other

    def updated(self, data: Any) -> Problem:
        """A mixture has no summary that could stand for the earlier rows, so it needs them."""
        old, new = self.rows, extend(self.design, data).rows()
        values, index = np.vstack([old.observed, new.observed]), old.index.append(new.index)
        return self.model.bind(Dataset.of(self.design, Rows(values[:, :0], values, index)))

    def state(self) -> tuple[State, State]:
        units = {"origin": self.frame.origin, "scale": self.frame.scale}
        prior = {"components": self.prior.belief.state(), "noise": self.prior.noise}
        return {"count": self.row_count}, units | prior


def _in_standard_units[T](frame: Frame, summarise: Callable[[Matrix], T], rows: Rows) -> T:
    return summarise(frame.standard(rows.observed))
