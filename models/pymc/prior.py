"""The prior of a `pm.Model` as a true distribution: its draws, and the mass that PyMC leaves out.

An ordered or user-given transform, or a potential, cuts away part of the declared prior and PyMC
does not rescale what is left. The posterior is unharmed, but the evidence is off by that mass.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from bayesaudit.errors import InputError, first_line, quoted
from bayesaudit.models.pymc.constraints import (
    Role,
    check_transforms,
    is_exchangeable,
    is_reached,
    is_restricted,
    roles_of,
)
from bayesaudit.models.pymc.densities import check_densities, check_parameters
from bayesaudit.models.pymc.distributions import drawn
from bayesaudit.models.pymc.evaluation import Batch
from bayesaudit.models.pymc.graphs import Graphs
from bayesaudit.models.pymc.tensors import Tensor, quietly
from bayesaudit.models.pymc.widening import top_level, widened_terms
from bayesaudit.numerics.arrays import Array, Vector

_PILOTS, _ROUND, _MAX_DRAWS = (64, 2000), 20_000, 400_000
_TARGET_ERROR, _MAX_ERROR = 0.005, 0.03


@dataclass(frozen=True)
class PriorMass:
    """The log of the declared prior's integral, with its Monte Carlo error."""

    log_value: float = 0.0
    se: float = 0.0


class GraphPrior:
    """The prior under given values of the model's data."""

    def __init__(self, graphs: Graphs, fixed: Sequence[Array], width: float = 1.0) -> None:
        self._graphs, self._fixed, self.width = graphs, fixed, width
        with quietly():
            self._restricted = [rv for rv in graphs.free if is_restricted(graphs, rv)]
            self._exchangeable = [rv for rv in self._restricted if is_exchangeable(graphs, rv)]

    @property
    def is_altered(self) -> bool:
        """Whether anything but the variables' own distributions may shape it."""
        return bool(self._restricted or self._graphs.potentials)

    @property
    def needs_rejection(self) -> bool:
        """Whether `draw` has to throw some draws away."""
        return bool(self._causes)

    def is_reshaped(self, rv: Tensor) -> bool:
        """Whether a transform or a potential changes this variable's own distribution."""
        potentials = [
            self._graphs.declared_potentials[n] for n in self._in_role("prior", "unclear")
        ]
        return rv in self._restricted or rv in set(ancestors(potentials))

    @cached_property
    def mass(self) -> PriorMass:
        """Exact for an ordering of exchangeable entries, and otherwise found from draws."""
        check_transforms(self._graphs)
        self._unweighted(np.random.default_rng(0), 1)
        return self._mass_from(*self._weights)

    def remeasured(self, rng: np.random.Generator) -> PriorMass:
        """`mass` from fresh draws, so that its error is not the same in every run."""
        return self._mass_from(*self._draw_weights(rng))

    def _mass_from(self, log_max: float, weights: Vector) -> PriorMass:
        orderings = 0.0
        for rv in self._exchangeable:
            *batch, length = self._graphs.parameter_of(rv).type.shape
            orderings += math.prod(batch) * math.lgamma(length + 1)
        return PriorMass(log_max + math.log(weights.mean()) - orderings, _relative_error(weights))

    def check_normalised(self) -> None:
        """Raise `InputError` unless the whole model integrates to one, once rescaled by `mass`."""
        check_densities(self._graphs, self._fixed)
        check_transforms(self._graphs)
        if self.is_altered:
            _ = self.mass
        self.check_roles()
        check_parameters(self._graphs, self._fixed, self.draw)

    def check_roles(self) -> None:
        """Raise `InputError` if a potential may be either prior or likelihood."""
        if unclear := self._in_role("unclear"):
            raise InputError(
                f"The answer depends on whether the potential {quoted(unclear)} belongs to the "
                "prior, which must be normalised, or to the likelihood. Put the word 'prior' or "
                "'likelihood' in its name."
            )

    @property
    def likelihood_potentials(self) -> list[str]:
        """The potentials that hold data."""
        return self._in_role("likelihood")

    @property
    def row_potentials(self) -> list[str]:
        """The potentials that may hold rows, if only as a count or a total."""
        return self._in_role("likelihood", "unclear")

    def _in_role(self, *roles: Role) -> list[str]:
        return [name for name, role in self._roles.items() if role in roles]

    @cached_property
    def _roles(self) -> dict[str, Role]:
        return roles_of(self._graphs, self._is_constraint)

    def widened(self, factor: float) -> "GraphPrior":
        """The prior whose `log_density` has its coefficients ``factor`` times as wide."""
        if self._causes:
            raise InputError(f"The constraint on {quoted(self._causes)} fixes the prior's width.")
        return GraphPrior(self._graphs, self._fixed, factor)

    def draw(self, rng: np.random.Generator, size: int) -> list[Array]:
        """Draws of each free variable, by rejection where the prior is cut or reweighted."""
        _ = self.mass
        if not self.needs_rejection:
            return self._unweighted(rng, size)
        log_max, weights = self._weights
        rounds, count = [], 0
        while count < size:
            tries = min(math.ceil(1.2 * (size - count) / weights.mean()) + 8, _ROUND)
            values = self._unweighted(rng, tries)
            kept = rng.random(tries) < np.exp(self._log_weights(values) - log_max)
            rounds.append([part[kept] for part in values])
            count += int(kept.sum())
        return [np.concatenate(parts)[:size] for parts in zip(*rounds, strict=True)]

    def log_density(self, values: Sequence[Array], *, top_only: bool = False) -> Vector:
        """The declared log prior at draws of the free variables, not rescaled by `mass`.

        ``top_only`` keeps only the variables of `top_level`.
        """
        self.check_roles()
        return self._log_density(len(values[0]), values, self._fixed)[top_only]

    @cached_property
    def _log_density(self) -> Batch:
        own = (
            self._graphs.log_priors if self.width == 1 else widened_terms(self._graphs, self.width)
        )
        chosen = top_level(self._graphs)
        top = [term for rv, term in zip(self._graphs.free, own, strict=True) if rv in chosen]
        sums = (
            pt.add(0.0, *(term.sum() for term in [*terms, *self._potentials.values()]))
            for terms in (own, top)
        )
        return self._graphs.batch(list(sums))

    @property
    def _potentials(self) -> dict[str, Tensor]:
        return {name: self._graphs.potentials[name] for name in self._in_role("prior")}

    @property
    def _cut(self) -> list[Tensor]:
        return [rv for rv in self._restricted if rv not in self._exchangeable]

    @property
    def _causes(self) -> list[str]:
        return [*(rv.name for rv in self._cut), *self._potentials]

    @cached_property
    def _weights(self) -> tuple[float, Vector]:
        # The seed is fixed so that every method sees the same log density.
        return self._draw_weights(np.random.default_rng(0))

    def _draw_weights(self, rng: np.random.Generator) -> tuple[float, Vector]:
        """The largest log weight of many unweighted draws, and the weights relative to it."""
        if not self._causes:
            return 0.0, np.ones(1)
        logs = np.empty(0)
        error, graphs = math.inf, self._graphs
        causes = [*self._cut, *(graphs.declared_potentials[name] for name in self._potentials)]
        needed = set(ancestors(causes))
        while len(logs) < _MAX_DRAWS and error > _TARGET_ERROR:
            logs = np.append(logs, self._log_weights(self._unweighted(rng, _ROUND, needed)))
            if np.isfinite(log_max := logs.max()):
                error = _relative_error(weights := np.exp(logs - log_max))
            if error * math.sqrt(len(logs) / _MAX_DRAWS) > 2 * _MAX_ERROR:
                break
        if error > _MAX_ERROR:
            raise InputError(
                f"The constraint on {quoted(self._causes)} leaves so little of the declared prior "
                "that it can't be normalised. Use a distribution that meets the constraint by "
                "itself, such as pm.Truncated, or a cumulative sum of positive steps."
            )
        return float(log_max), weights

    def _log_weights(self, values: Sequence[Array]) -> Vector:
        weights = self._weigh(len(values[0]), values, self._fixed)[0]
        return np.where(np.isnan(weights), -np.inf, weights)

    @cached_property
    def _weigh(self) -> Batch:
        terms = [potential.sum() for potential in self._potentials.values()]
        for inside in self._graphs.given(
            [is_reached(self._graphs, rv, rv).all() for rv in self._cut]
        ):
            terms.append(pt.switch(inside, 0.0, -np.inf))
        return self._graphs.batch([pt.add(np.float64(0.0), *terms)])

    def _is_constraint(self, potential: Tensor) -> bool:
        """Whether it only rules values out, and leaves all the others as they were."""
        total = self._graphs.batch([potential.sum()])
        for size in _PILOTS:
            try:
                values = self._unweighted(np.random.default_rng(0), size)
            except InputError:
                break
            terms = total(size, values, self._fixed)[0]
            if np.isfinite(terms).any():
                return not terms[np.isfinite(terms)].any()
        return False

    def _unweighted(
        self, rng: np.random.Generator, size: int, needed: Collection[Tensor] | None = None
    ) -> list[Array]:
        """Draws from the variables' own distributions, with exchangeable entries put in order.

        Variables that are not ``needed`` are left at their starting values.
        """
        values = [np.broadcast_to(first, (size, *first.shape)) for first in self._graphs.first]
        improper = []
        for position, (rv, sampler) in enumerate(self._samplers.items()):
            try:
                if needed is None or rv in needed:
                    values[position] = sampler(size, values, self._fixed, rng)[0]
            except NotImplementedError:
                improper.append(rv.name)
            except ValueError as error:
                raise InputError(
                    f"The parameters of '{rv.name}' are invalid in some of the prior's draws "
                    f"({first_line(error)}), so the model has no evidence and can't be "
                    "simulated. Give them priors that keep them valid, as pm.HalfNormal does an sd."
                ) from None
        if improper:
            raise InputError(
                f"The prior of {quoted(improper)} is improper, or has no random method to show "
                "that it is proper. So the model has no evidence and can't be simulated. Give it "
                "a proper prior, or compare models by LOO."
            )
        return values

    @cached_property
    def _samplers(self) -> dict[Tensor, Batch]:
        """For each free variable, its draws given its parents'. Kept with the graphs."""
        graphs = self._graphs
        if not graphs.samplers:
            with quietly():
                graphs.samplers = {
                    rv: graphs.batch(graphs.given([self._in_order(rv)], but=[rv]))
                    for rv in graphs.free
                }
        return graphs.samplers

    def _in_order(self, rv: Tensor) -> Tensor:
        if rv not in self._exchangeable:
            return drawn(rv)
        rising = pt.sort(rv, axis=-1)
        return pt.switch(is_reached(self._graphs, rv, rising).all(), rising, rising[..., ::-1])


def _relative_error(weights: Vector) -> float:
    return float(weights.std() / weights.mean() / math.sqrt(len(weights)))
