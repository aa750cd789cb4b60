"""What a model is made of, and which of its variables can be integrated out."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesaudit.errors import quoted
from bayesaudit.inference.collapse import Obstacle
from bayesaudit.inference.collapse.compression import compressed
from bayesaudit.inference.collapse.conjugate import COUNT_KINDS, ConjugatePair, pair_of
from bayesaudit.inference.collapse.gaussians import (
    OBSERVED_KINDS,
    GaussianLikelihood,
    GaussianTerm,
    likelihood_of,
    prior_of,
)
from bayesaudit.inference.collapse.instructions import COS, EXP, SIGMOID, SIN, SOFTPLUS
from bayesaudit.inference.collapse.linear_forms import LinearForm
from bayesaudit.inference.collapse.reading import ModelReader, about, kind
from bayesaudit.inference.collapse.tape import FREE, NONLINEAR
from bayesaudit.models.pymc.problem import PyMCProblem
from bayesaudit.models.pymc.tensors import Tensor
from bayesaudit.numerics.arrays import Positions

# However narrow one of these is, its log density rises towards its mode from far away.
PLAIN_PRIORS = {
    *("Normal", "HalfNormal", "TruncatedNormal", "LogNormal", "HalfCauchy", "HalfStudentT"),
    *("Exponential", "Gamma", "InvGamma", "Pareto", "Uniform", "Beta", "Flat", "HalfFlat"),
}


@dataclass(frozen=True, eq=False)
class Structure:
    """The whole log density: Gaussian terms, conjugate pairs, and every other term."""

    reader: ModelReader
    likelihoods: dict[Tensor, GaussianLikelihood]
    priors: dict[Tensor, GaussianTerm]
    pairs: list[ConjugatePair]
    others: dict[str, LinearForm]
    """The remaining terms, by what they are. The priors of the pairs' variables are among them."""
    unread: list[tuple[str, Tensor]]
    """The graphs of terms that must be compiled instead, each with why. `rest` leaves them out."""
    constant: float

    @classmethod
    def of(cls, problem: PyMCProblem) -> Structure:
        """Read the model, the likelihoods first, since most obstacles are there."""
        graphs = problem.graphs
        reader = ModelReader(problem)
        gaussian = [rv for rv in graphs.observed if kind(rv) in OBSERVED_KINDS]
        likelihoods = {rv: likelihood_of(reader, rv) for rv in gaussian}
        pairs = list(_found(pair_of, reader).values())
        if not (likelihoods or pairs):
            raise Obstacle(_no_likelihood(graphs.observed))
        priors = _found(prior_of, reader)
        terms = {_prior_term(rv): reader.log_prior(rv) for rv in graphs.free if rv not in priors}
        paired = {rv for pair in pairs for rv in pair.observed}
        for rv in graphs.observed:
            if rv not in likelihoods and rv not in paired:
                terms[f"the likelihood of '{rv.name}'"] = reader.log_likelihood(rv)
        terms |= {f"the potential '{name}'": term.sum() for name, term in graphs.potentials.items()}
        others, unread = {}, []
        for name, graph in terms.items():
            try:
                with about(name):
                    others[name] = reader.plain.form(graph)
            except Obstacle as obstacle:
                unread.append((str(obstacle), graph))
        return cls(reader, likelihoods, priors, pairs, others, unread, problem.log_normaliser)

    @cached_property
    def observed(self) -> GaussianLikelihood:
        """The Gaussian likelihoods, end to end."""
        every = self.likelihoods.values()
        constants = np.concatenate([[], *(each.row_constants for each in every)])
        return GaussianLikelihood(
            GaussianTerm.joined(self.reader.tape, [e.term for e in every]), constants
        )

    @property
    def is_all_gaussian(self) -> bool:
        """Whether every row is Gaussian, and counts."""
        n_rows = sum(mask.size for _, mask in self.reader.observed.values())
        return len(self.observed.row_constants) == n_rows

    @cached_property
    def compressed_likelihood(self) -> GaussianTerm:
        """The same, compressed."""
        return compressed(self.observed.term)

    @cached_property
    def gaussian(self) -> GaussianTerm:
        """Every Gaussian term."""
        return GaussianTerm.joined(
            self.reader.tape, [self.compressed_likelihood, *self.priors.values()]
        )

    def rest(self, integrated: list[ConjugatePair]) -> LinearForm:
        """The log density apart from the Gaussian residuals, with these pairs integrated out."""
        gone = {_prior_term(pair.variable) for pair in integrated}
        terms = [term for name, term in self.others.items() if name not in gone]
        terms += [p.log_marginal if p in integrated else p.log_likelihood for p in self.pairs]
        total = LinearForm.joined(self.reader.tape, [*terms, self.gaussian.log_scale]).sum()
        return total + self.constant

    @cached_property
    def conjugate(self) -> list[ConjugatePair]:
        """The pairs whose variable nothing else depends on."""
        found = []
        for pair in self.pairs:
            uses = [self.rest([pair]), self.gaussian.residuals]
            slots = np.concatenate([self.gaussian.noise, *(use.rows.indices for use in uses)])
            if pair.variable not in self._reaching(slots):
                found.append(pair)
        return found

    @cached_property
    def coefficients(self) -> list[Tensor]:
        """The variables that are jointly Gaussian given all the others."""
        return [rv for rv in self.priors if rv not in self.hindrances]

    @cached_property
    def hindrances(self) -> dict[Tensor, str]:
        """Why each of the other variables with a Gaussian prior is not a coefficient."""
        reader, tape = self.reader, self.reader.tape
        uses = {"a noise scale": self.gaussian.noise}
        uses |= {name: term.rows.indices for name, term in self.others.items()}
        uses |= {f"the prior of '{p.variable.name}'": p.prior for p in self.pairs}
        found: dict[Tensor, str] = {}
        if set(self._reaching(np.concatenate(list(uses.values()), axis=None))) & set(self.priors):
            for name, slots in uses.items():
                found = dict.fromkeys(self._reaching(slots), f"{name} depends on it") | found
        columns = np.unique(self.gaussian.residuals.rows.indices)
        nonlinear = reader.touched(tape.nonlinear_inputs(columns))
        found = dict.fromkeys(nonlinear, "a mean is not linear in it") | found
        while True:
            left = [rv for rv in self.priors if rv not in found]
            products = columns[tape.owners(reader.positions(left))[columns] == NONLINEAR]
            if not len(products):
                return {rv: reason for rv, reason in found.items() if rv in self.priors}
            factors = [rv for rv in self._reaching(products) if rv in left]
            smallest = min(factors, key=lambda rv: len(reader.spans[rv]))
            found[smallest] = "it is multiplied by itself or by a coefficient"

    def locations(self, coefficients: list[Tensor], pairs: list[ConjugatePair]) -> list[Tensor]:
        """The variables that would remain and are not scales.

        A scale is positive or bounded, and does not shift an observed mean. Anything else might
        have narrow, distant modes that a grid could miss.
        """
        tape = self.reader.tape
        owners = tape.owners(self.reader.positions(coefficients))
        shifts, columns = (
            self.compressed_likelihood.residuals.rows.indices,
            self.gaussian.residuals.rows.indices,
        )
        scaled = [self.gaussian.noise, columns[owners[columns] != FREE]]
        scaled += [pair.prior.ravel() for pair in pairs]
        raw = tape.inputs_of(np.concatenate(scaled), not_through=(EXP, SIGMOID, SOFTPLUS))
        moving = raw | tape.inputs_of(shifts[owners[shifts] == FREE])
        for pair in self.pairs:
            if pair not in pairs:
                moving[self.reader.spans[pair.variable]] = True
        for name, term in self.others.items():
            if not name.startswith("the prior of"):
                moving |= tape.inputs_of(term.rows.indices)
        return [rv for rv in self.reader.touched(moving) if rv not in coefficients]

    def may_have_spikes(self, scales: list[Tensor], coefficients: list[Tensor]) -> bool:
        """Whether the density of these may have a mode that nothing around it points to.

        Such come from an unusual prior, as a mixture, or from a parameter that changes the shape
        of a column and not just its size, as a frequency or a change point does.
        """
        tape, rows = self.reader.tape, self.gaussian.residuals.rows
        owners = tape.owners(self.reader.positions(coefficients))
        columns = owners[np.unique(self.compressed_likelihood.residuals.rows.indices)]
        used = tape.needed_by(np.concatenate([self.gaussian.noise, rows.indices]))
        return bool(
            any(kind(rv) not in PLAIN_PRIORS for rv in scales)
            or (np.bincount(columns[columns >= 0]) > 1).any()
            or np.isin(tape.origins(np.flatnonzero(used))[0], (SIN, COS)).any()
        )

    def funnels(self, coefficients: list[Tensor]) -> list[tuple[Tensor, list[Tensor]]]:
        """Each vector of coefficients whose prior sd is unknown, with what that sd depends on."""
        vectors = [rv for rv in coefficients if len(self.reader.spans[rv]) > 1]
        found = [(rv, self._reaching(self.priors[rv].noise)) for rv in vectors]
        return [(rv, scales) for rv, scales in found if scales]

    def _reaching(self, slots: Positions) -> list[Tensor]:
        return self.reader.touched(self.reader.tape.inputs_of(slots))


def _found[Part](
    recognise: Callable[[ModelReader, Tensor], Part | None], reader: ModelReader
) -> dict[Tensor, Part]:
    """For each free variable that has such a part. The others' terms are read as they are."""
    parts = {}
    for rv in reader.spans:
        with contextlib.suppress(Obstacle):
            if part := recognise(reader, rv):
                parts[rv] = part
    return parts


def _prior_term(rv: Tensor) -> str:
    return f"the prior of '{rv.name}'"


def _no_likelihood(observed: list[Tensor]) -> str:
    if not observed:
        return "it has no observed variable"
    names, kinds = quoted(rv.name for rv in observed), sorted({kind(rv) for rv in observed})
    counts = ", with no conjugate prior of its own" if set(kinds) & set(COUNT_KINDS) else ""
    return f"the likelihood of {names} is not Normal or LogNormal but {', '.join(kinds)}{counts}"
