"""The prior of a `pm.Model` as a true distribution: its draws, and the mass that PyMC leaves out.

An ordered or user-given transform, or a potential, cuts away part of the declared prior and PyMC
does not rescale what is left. The posterior is unharmed, but the evidence is off by that mass.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import transforms
from pytensor.graph.basic import Constant, equal_computations
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import graph_inputs

from bayesaudit.data.arrays import Array, Vector
from bayesaudit.errors import InputError, quoted
from bayesaudit.models.pymc_model.batches import Batch
from bayesaudit.models.pymc_model.graphs import Graphs
from bayesaudit.models.pymc_model.program import Tensor, quietly

_PILOT, _ROUND, _MOST_DRAWS = 64, 20_000, 400_000
_AIMED_ERROR, _LARGEST_ERROR = 0.005, 0.03


@dataclass(frozen=True)
class Mass:
    """The log of the declared prior's integral, with its Monte Carlo error."""

    log_value: float = 0.0
    se: float = 0.0


class Prior:
    """The prior under given values of the model's data."""

    def __init__(self, graphs: Graphs, fixed: Sequence[Array]) -> None:
        self._graphs, self._fixed = graphs, fixed
        with quietly():
            self._restricted = [rv for rv in graphs.free if _is_restricted(graphs, rv)]
            self._exchangeable = [rv for rv in self._restricted if _is_exchangeable(graphs, rv)]

    @property
    def is_altered(self) -> bool:
        """Whether anything but the variables' own distributions may shape it."""
        return bool(self._restricted or self._graphs.potentials)

    @cached_property
    def mass(self) -> Mass:
        """Exact for an ordering of exchangeable entries, and otherwise found from draws."""
        self._check_transforms()
        self._unweighted(np.random.default_rng(0), 1)
        if unclear := [name for name, role in self.roles.items() if role == "unclear"]:
            raise InputError(
                f"The evidence depends on whether the potential {quoted(unclear)} belongs to the "
                "prior, which must be normalised, or to the likelihood. Put 'prior' or "
                "'likelihood' in its name."
            )
        orderings = 0.0
        for rv in self._exchangeable:
            *batch, length = self._graphs.parameters[self._graphs.free.index(rv)].type.shape
            orderings += math.prod(batch) * math.lgamma(length + 1)
        peak, weights = self._weights
        return Mass(peak + math.log(weights.mean()) - orderings, _relative_error(weights))

    @cached_property
    def roles(self) -> dict[str, str]:
        """For each potential: ``prior``, ``likelihood`` or ``unclear``."""
        graphs, roles = self._graphs, {}
        for name, potential in graphs.potentials.items():
            holds_data = any(_is_column(part, graphs) for part in graph_inputs([potential]))
            if "prior" in name.lower():
                roles[name] = "prior"
            elif "lik" in name.lower():
                roles[name] = "likelihood"
            elif self._is_constraint(potential, holds_data):
                roles[name] = "prior"
            else:
                roles[name] = "likelihood" if holds_data or not graphs.observed else "unclear"
        return roles

    def draw(self, rng: np.random.Generator, size: int) -> list[Array]:
        """Draws of each free variable, by rejection where the prior is cut or reweighted."""
        _ = self.mass
        if not self._causes:
            return self._unweighted(rng, size)
        peak, weights = self._weights
        rounds, count = [], 0
        while count < size:
            tries = min(math.ceil(1.2 * (size - count) / weights.mean()) + 8, _ROUND)
            values = self._unweighted(rng, tries)
            kept = rng.random(tries) < np.exp(self._log_weights(values) - peak)
            rounds.append([part[kept] for part in values])
            count += int(kept.sum())
        return [np.concatenate(parts)[:size] for parts in zip(*rounds, strict=True)]

    def log_density(self, values: Sequence[Array]) -> Vector:
        """The declared log prior at draws of the free variables, not rescaled by `mass`."""
        return self._log_density(len(values[0]), values, self._fixed)[0]

    @cached_property
    def _log_density(self) -> Batch:
        terms = [*self._graphs.log_priors, *self._potentials.values()]
        return self._graphs.batch([pt.add(0.0, *(term.sum() for term in terms))])

    @property
    def _potentials(self) -> dict[str, Tensor]:
        potentials = self._graphs.potentials
        return {name: potentials[name] for name in potentials if self.roles[name] != "likelihood"}

    @property
    def _cut(self) -> list[Tensor]:
        return [rv for rv in self._restricted if rv not in self._exchangeable]

    @property
    def _causes(self) -> list[str]:
        return [*(rv.name for rv in self._cut), *self._potentials]

    @cached_property
    def _weights(self) -> tuple[float, Vector]:
        """The largest log weight of many unweighted draws, and the weights relative to it."""
        if not self._causes:
            return 0.0, np.ones(1)
        # The seed is fixed because this is a constant of the model, the same for every method.
        rng, logs = np.random.default_rng(0), np.empty(0)
        error = math.inf
        while len(logs) < _MOST_DRAWS and error > _AIMED_ERROR:
            logs = np.append(logs, self._log_weights(self._unweighted(rng, _ROUND)))
            if np.isfinite(peak := logs.max()):
                error = _relative_error(weights := np.exp(logs - peak))
            if error * math.sqrt(len(logs) / _MOST_DRAWS) > 2 * _LARGEST_ERROR:
                break
        if error > _LARGEST_ERROR:
            raise InputError(
                f"The constraint on {quoted(self._causes)} leaves so little of the declared prior "
                "that it can't be normalised. Use a distribution that meets the constraint by "
                "itself, such as pm.Truncated, or a cumulative sum of positive steps."
            )
        return float(peak), weights

    def _log_weights(self, values: Sequence[Array]) -> Vector:
        weights = self._weigh(len(values[0]), values, self._fixed)[0]
        return np.where(np.isnan(weights), -np.inf, weights)

    @cached_property
    def _weigh(self) -> Batch:
        terms = [potential.sum() for potential in self._potentials.values()]
        for inside in self._graphs.given([self._is_reached(rv, rv).all() for rv in self._cut]):
            terms.append(pt.switch(inside, 0.0, -np.inf))
        return self._graphs.batch([pt.add(np.float64(0.0), *terms)])

    def _is_reached(self, rv: Tensor, value: Tensor) -> Tensor:
        """Whether the variable's transform can give this value."""
        transform, inputs = self._graphs.transforms[rv], rv.owner.inputs
        return pt.isclose(transform.backward(transform.forward(value, *inputs), *inputs), value)

    def _is_constraint(self, potential: Tensor, holds_data: bool) -> bool:
        """Whether it only rules values out, and weighs all the others alike."""
        try:
            values = self._unweighted(np.random.default_rng(0), _PILOT)
        except InputError:
            return False
        terms = self._graphs.batch([potential.sum()])(_PILOT, values, self._fixed)[0]
        distinct = np.unique(terms[np.isfinite(terms)]).size
        return (distinct == 1 and np.isfinite(terms).sum() > 1) or (
            distinct <= 1 and not holds_data
        )

    def _unweighted(self, rng: np.random.Generator, size: int) -> list[Array]:
        """Draws from the variables' own distributions, with exchangeable entries put in order."""
        try:
            return self._sampler(size, [], self._fixed, rng)
        except NotImplementedError:
            names = [rv.name for rv in self._graphs.free if not self._can_draw(rv)]
        raise InputError(
            f"The prior of {quoted(names)} is improper, or has no random method to show that it "
            "is proper. So the model has no evidence and can't be simulated. Give it a proper "
            "prior, or compare models by LOO."
        )

    def _can_draw(self, rv: Tensor) -> bool:
        graphs = self._graphs
        others = dict(zip(graphs.free, graphs.parameters, strict=True))
        del others[rv]
        values = graphs.to_parameters(1, [graphs.start()[None]], self._fixed)
        try:
            graphs.batch(graphs.substituted([rv], others))(1, values, self._fixed)
        except NotImplementedError:
            return False
        return True

    @cached_property
    def _sampler(self) -> Batch:
        graphs = self._graphs
        with quietly():
            # Each variable is drawn given stand-ins for the others, which are then joined up.
            stand_ins = dict(zip(graphs.observed, graphs.observations, strict=True))
            drawn: list[Tensor] = []
            for rv, parameter in zip(graphs.free, graphs.parameters, strict=True):
                value = rv
                if rv in self._exchangeable:
                    value = pt.sort(rv, axis=-1)
                    value = pt.switch(self._is_reached(rv, value).all(), value, value[..., ::-1])
                drawn.append(
                    pt.specify_shape(
                        graphs.substituted([value], stand_ins)[0], parameter.type.shape
                    )
                )
                stand_ins[rv] = parameter
            outputs = list(graphs.parameters)
            for parameter, value in reversed(list(zip(graphs.parameters, drawn, strict=True))):
                outputs = clone_replace(outputs, {parameter: value})
        return Batch([], [*graphs.data, *graphs.observations], outputs)

    def _check_transforms(self) -> None:
        """Refuse transforms under which the declared density has no finite integral."""
        graphs = self._graphs
        for rv, parameter, shape in zip(
            graphs.free, graphs.parameters, graphs.coordinate_shapes, strict=True
        ):
            steps = _steps(graphs.transforms[rv])
            if any(isinstance(step, transforms.CircularTransform) for step in steps):
                raise InputError(
                    f"'{rv.name}' is circular: on PyMC's scale its density repeats for ever, so "
                    "there is no evidence to find. Give it default_transform="
                    "pm.distributions.transforms.Interval(-np.pi, np.pi)."
                )
            default = _default_transform(rv)
            keeps_default = type(default) in map(type, steps)
            if math.prod(shape) < math.prod(parameter.type.shape) and not keeps_default:
                raise InputError(
                    f"The transform of '{rv.name}' confines it to a surface on which its prior is "
                    "not normalised, so the model has no evidence. Use a distribution on that "
                    "surface, such as pm.ZeroSumNormal or pm.Dirichlet."
                )


def _relative_error(weights: Vector) -> float:
    return float(weights.std() / weights.mean() / math.sqrt(len(weights)))


def _default_transform(rv: Tensor) -> object:
    return transforms._default_transform(rv.owner.op, rv)


def _steps(transform: object) -> list[object]:
    return list(getattr(transform, "transform_list", [transform]))


def _same(first: Tensor, second: Tensor, rv: Tensor) -> bool:
    if first is None or second is None:
        return first is second
    forwards = ([transform.forward(rv, *rv.owner.inputs)] for transform in (first, second))
    return first is second or equal_computations(*forwards)


def _is_restricted(graphs: Graphs, rv: Tensor) -> bool:
    """Whether its transform is the user's, and so may not reach all of its support."""
    transform = graphs.transforms[rv]
    return transform is not None and not _same(transform, _default_transform(rv), rv)


def _is_exchangeable(graphs: Graphs, rv: Tensor) -> bool:
    """Whether its only constraint is an ordering of independent, like entries: 1 in K! pass."""
    *before, last = _steps(graphs.transforms[rv])
    default, op = _default_transform(rv), rv.owner.op
    if not isinstance(last, transforms.Ordered) or getattr(op, "ndim_supp", None) != 0:
        return False
    if last.positive and (before or default is not transforms.log):
        return False
    if len(before) > 1 or (before and not _same(before[0], default, rv)):
        return False
    return all(
        parameter.ndim == 0
        or parameter.type.shape[-1] == 1
        or (isinstance(parameter, Constant) and (parameter.data == parameter.data[..., :1]).all())
        for parameter in op.dist_params(rv.owner)
    )


def _is_column(variable: Tensor, graphs: Graphs) -> bool:
    """Whether this input of a graph could be a column of observations."""
    if isinstance(variable, Constant):
        return isinstance(variable.data, np.ndarray) and variable.data.size > 2
    return variable in graphs.observations or (variable in graphs.data and variable.ndim > 0)
