"""A `LatentGaussian` found in a `pm.Model`, and the maps between its coordinates and the model's.

The graph is read with each Gaussian vector replaced by mean + root·z. Then η multiplies out into
entries of z, each times a function of the other parameters. Whatever is not a term stays global.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesaudit.inference.collapse import Obstacle
from bayesaudit.inference.collapse import instructions as code
from bayesaudit.inference.collapse.check import check_agreement, declared_log_density
from bayesaudit.inference.collapse.gaussians import log_prior_of
from bayesaudit.inference.collapse.linear_forms import LinearForm
from bayesaudit.inference.collapse.outputs import Outputs
from bayesaudit.inference.collapse.reading import ModelReader, kind
from bayesaudit.inference.collapse.structure import PLAIN_PRIORS
from bayesaudit.inference.collapse.tape import NONLINEAR
from bayesaudit.inference.multilevel.families import ObservedRows, observed_rows
from bayesaudit.inference.multilevel.other_likelihoods import OTHER, other_rows
from bayesaudit.inference.multilevel.standardising import Standardised, standardised
from bayesaudit.inference.multilevel.structure import LatentGaussian
from bayesaudit.inference.multilevel.terms import Effects, Term, effects_of, fixed_part, terms_of
from bayesaudit.models.glm.likelihood import REPEATS
from bayesaudit.models.glm.predictor import LatentValues, LinearPredictor
from bayesaudit.models.layout import Draws
from bayesaudit.models.pymc.problem import PyMCProblem
from bayesaudit.models.pymc.tensors import Tensor
from bayesaudit.numerics.arrays import Matrix, Positions, Vector
from bayesaudit.numerics.logspace import LOG_2PI

_UNIMODAL_PRIORS = {
    *PLAIN_PRIORS,
    *("MvNormal", "ZeroSumNormal", "LKJCholeskyCov", "LKJCorr", "Dirichlet"),
}
# PyMC's graph, before it is rewritten, loses digits where η is large.
_MAX_CHECKED_STEP = 1.5


@dataclass(frozen=True, eq=False)
class Recognised:
    """A canonical point is φ, and then each term's z."""

    problem: PyMCProblem
    reader: ModelReader
    rows: ObservedRows
    predictor: LinearPredictor
    """Of all the rows, as `rows` is. The `latent` model has only those that count."""
    terms: list[Term]
    coefficients: Positions
    log_prior: int
    rewritten: list[Standardised]

    @cached_property
    def latent(self) -> LatentGaussian:
        """What the sampler sees."""
        mask = self.problem.observations.masks[0].ravel()
        kept = slice(None) if mask.all() else mask
        inputs = self.order[: len(self.order) - sum(term.inputs.size for term in self.terms)]
        return LatentGaussian(
            self.rows.likelihood.take(kept),
            self.predictor.take(kept),
            self.reader.tape,
            inputs,
            self.problem.start[inputs],
            self.log_prior,
            self.coefficients,
            self.rows.shapes,
            tuple(term.loadings for term in self.terms),
        )

    @cached_property
    def order(self) -> Positions:
        """Which of the tape's inputs each canonical coordinate is."""
        effects = _inputs_of(self.terms)
        return np.concatenate([np.delete(np.arange(self.reader.tape.n_inputs), effects), effects])

    @cached_property
    def variables(self) -> list[Tensor]:
        """Those that hold the effects."""
        return self.reader.touched(np.isin(range(len(self.order)), _inputs_of(self.terms)))

    @cached_property
    def may_hide_modes(self) -> bool:
        """False for an ordinary GLMM: free coefficients and positive scales, with plain priors."""
        tape, graphs = self.reader.tape, self.problem.graphs
        family, shapes = self.rows.likelihood.family, self.rows.shapes
        scales = [shapes[:0] if family == "ordinal" else shapes, *self.latent.loadings]
        bounded = (code.EXP, code.SIGMOID, code.SOFTPLUS, code.TANH)
        return bool(
            family in ("student_t", OTHER)
            or graphs.potentials.keys() - {REPEATS}
            or any(kind(rv) not in _UNIMODAL_PRIORS for rv in graphs.free)
            or (self.coefficients > tape.n_inputs).any()
            or set(graphs.free) - {*graphs.roots, *self.variables}
            or tape.inputs_of(np.concatenate(scales, axis=None), not_through=bounded).any()
        )

    def constrain(self, points: Matrix) -> Draws:
        """The model's own variables, at canonical points."""
        return self._outputs.draws(points, self.order)

    def values(self, draws: Draws) -> LatentValues:
        """At draws of the model's own variables."""
        points = self.problem.unconstrain(draws)
        for each in self.rewritten:
            each.standardise(points)
        return self._values(points)

    def scorer(self, draws: Draws) -> Callable[[Positions], Matrix]:
        """See `PyMCProblem.position_scorer`."""
        values = self.values(draws)

        def score(wanted: Positions) -> Matrix:
            eta = values.eta(self.predictor.take(wanted))
            scores = self.rows.likelihood.take(wanted).evaluate(eta, values.shapes)[0]
            return scores + self.rows.log_jacobians[wanted]

        return score

    def verify(self) -> None:
        """Raise `Obstacle` unless its density is the model's own, at random points."""
        latent, start = self.latent, self.problem.start[None].copy()
        for each in self.rewritten:
            each.standardise(start)
        steps = np.random.default_rng(0).normal(0, 0.5, (2, start.size))
        etas = self._values(start + np.vstack([0 * start, steps])).eta(latent.predictor)
        reach = np.abs(etas[1:] - etas[0]).max(axis=1, keepdims=True) / _MAX_CHECKED_STEP
        points = start + steps / np.maximum(reach, 1)
        declared, log_jacobians = self._declared(points)
        theirs = np.array([declared_log_density(self.problem, point) for point in declared])
        values, z = self._values(points), points[:, _inputs_of(self.terms)]
        scores = latent.likelihood.evaluate(values.eta(latent.predictor), values.shapes)[0]
        ours = scores @ latent.likelihood.frequencies - (z * z + LOG_2PI).sum(axis=1) / 2
        ours += self.reader.tape.values(points, np.array(self.log_prior)) - log_jacobians
        check_agreement(self.problem, ours, theirs)

    def _declared(self, points: Matrix) -> tuple[Matrix, Vector]:
        """PyMC's unconstrained parameters and their log Jacobian, from the tape's inputs."""
        declared, total = points.copy(), np.zeros(len(points))
        for each in self.rewritten:
            declared[:, each.inputs], log_jacobian = each.to_declared(points)
            total += log_jacobian
        return declared, total

    def _values(self, points: Matrix) -> LatentValues:
        tape = self.reader.tape
        loadings = tuple(tape.values(points, term.loadings) for term in self.terms)
        effects = tuple(
            own @ points[:, term.inputs] for own, term in zip(loadings, self.terms, strict=True)
        )
        coefficients = tape.values(points, self.coefficients)
        return LatentValues(coefficients, tape.values(points, self.rows.shapes), loadings, effects)

    @cached_property
    def _outputs(self) -> Outputs:
        return Outputs.near_start(self.problem, self.reader, lambda at: self._declared(at)[0])


def recognise(problem: PyMCProblem, excluded: Collection[Tensor] = ()) -> Recognised:
    """`Obstacle` if it is not of this form. The ``excluded`` variables are kept global."""
    graphs, reader = problem.graphs, ModelReader(problem)
    if len(graphs.observed) != 1:
        raise Obstacle("it has not just one observed variable")
    gaussians: dict[Tensor, Standardised | None] = {}
    for rv in graphs.free:
        with contextlib.suppress(Obstacle):
            if rv not in excluded:
                gaussians[rv] = standardised(reader, rv)
    try:
        rows = observed_rows(reader, graphs.observed[0])
    except Obstacle:
        rows = other_rows(problem, reader, gaussians)
    priors = [log_prior_of(reader, rv) for rv in graphs.free if rv not in gaussians]
    priors += reader.potentials()
    uses = np.concatenate([rows.shapes, *(prior.rows.indices for prior in priors)])
    effects = _effects(reader, rows.eta, gaussians, reader.touched(reader.tape.inputs_of(uses)))
    if unsuited := [rv for rv, rewritten in gaussians.items() if rewritten and rv not in effects]:
        return recognise(problem, [*excluded, *unsuited])

    priors += [log_prior_of(reader, rv) for rv in gaussians if rv not in effects]
    constant = problem.log_normaliser + rows.log_jacobians @ problem.observations.masks[0].ravel()
    log_prior = int((LinearForm.joined(reader.tape, priors).sum() + constant).slots())
    terms = terms_of(reader.tape, [each for own in effects.values() for each in own])
    offset, fixed, coefficients = fixed_part(rows.eta, _inputs_of(terms))
    predictor = LinearPredictor(offset, fixed, tuple(term.design for term in terms))
    # The form is as large as the design, and no longer needed.
    rows = replace(rows, eta=rows.eta.take(np.arange(0)))
    rewritten = list(filter(None, gaussians.values()))
    return Recognised(problem, reader, rows, predictor, terms, coefficients, log_prior, rewritten)


def _effects(
    reader: ModelReader, eta: LinearForm, gaussians: Collection[Tensor], used: Collection[Tensor]
) -> dict[Tensor, list[Effects]]:
    """Of those in which η is linear, and that nothing else has ``used``. The largest go first."""
    columns = np.flatnonzero(np.bincount(eta.rows.indices))
    found: dict[Tensor, list[Effects]] = {}
    for rv in sorted(gaussians, key=lambda rv: -len(reader.spans[rv])):
        owners = reader.tape.owners(reader.positions([*found, rv]))
        if rv in used or (owners[columns] == NONLINEAR).any():
            continue
        if effects := effects_of(eta, reader.spans[rv].reshape(reader.coordinates(rv).shape)):
            found[rv] = effects
    return {rv: found[rv] for rv in gaussians if rv in found}


def _inputs_of(terms: list[Term]) -> Positions:
    return np.concatenate([np.empty(0, np.intp), *(term.inputs for term in terms)], axis=None)
