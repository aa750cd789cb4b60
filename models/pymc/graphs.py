"""The graphs of a `pm.Model`, with its data as inputs. Built once for each model, never in it."""

import copy
import math
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.simulator import SimulatorRV
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pymc.pytensorf import find_rng_nodes
from pytensor.compile import SharedVariable
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.random.type import RandomType
from pytensor.xtensor import as_xtensor
from pytensor.xtensor.random.type import XRNGToRNG
from pytensor.xtensor.type import XTensorType

from bayesaudit.errors import InputError, first_line, quoted
from bayesaudit.models.pymc.dependence import reached
from bayesaudit.models.pymc.distributions import IMPROPER, drawn, families, missing_constant
from bayesaudit.models.pymc.evaluation import Batch, Evaluator
from bayesaudit.models.pymc.latent import (
    check_limits,
    drawing,
    drawn_afterwards,
    is_discrete,
    missing_parts,
)
from bayesaudit.models.pymc.program import Program
from bayesaudit.models.pymc.series import CorrelatedVector, by_step
from bayesaudit.models.pymc.summation import Summation
from bayesaudit.models.pymc.tensors import Tensor, depends_on, is_dense, piece, plain, quietly
from bayesaudit.models.pymc.transforms import is_circular, log_window, transform_of
from bayesaudit.numerics.arrays import Array, Vector, slices_of, split_by_sizes

MAX_DETERMINISTIC_SIZE = 1000
_RUNTIME_BROADCAST = "Runtime broadcasting"
_MISMATCHES = ("Incompatible", "Could not broadcast", _RUNTIME_BROADCAST)
_KNOWN: weakref.WeakKeyDictionary[Any, tuple[Any, "Graphs"]] = weakref.WeakKeyDictionary()


def graphs_of(model: pm.Model) -> "Graphs":
    """The model's graphs, rebuilt only if its variables or the shapes of its data have changed."""
    parts = [*model.named_vars.values(), *model.rvs_to_transforms.values()]
    parts += model.rvs_to_initial_values.values()
    state = (
        [id(part) for part in parts],
        [
            shared.get_value(borrow=True).shape if _is_data(shared) else _contents(shared)
            for shared in _shared_variables(model)
        ],
        # The values of the data decide which states are summed over.
        any(map(is_discrete, model.free_RVs))
        and [hash(v.get_value().tobytes()) for v in filter(_is_data, _shared_variables(model))],
    )
    if model not in _KNOWN or _KNOWN[model][0][0] != state:
        with quietly(), _lengths_named(model):
            # The parts are kept so that their ids can't be reused.
            _KNOWN[model] = ((state, parts), Graphs(model))
    return _KNOWN[model][1]


@contextmanager
def _lengths_named(model: pm.Model) -> Iterator[None]:
    """PyTensor has no exception of its own for arrays that don't fit together."""
    try:
        yield
    except ValueError as error:
        if not (model.data_vars and str(error).startswith(_MISMATCHES)):
            raise
        shared = filter(_is_data, _shared_variables(model))
        shapes = ", ".join(f"'{v.name}' is {v.get_value(borrow=True).shape}" for v in shared)
        raise InputError(
            f"The shapes of the model's arrays don't match ({str(error).split('. ')[0]}): "
            f"{shapes}. Give pm.set_data the same rows for every predictor and observed variable."
        ) from None


class Graphs:
    """Every graph here is in terms of symbolic inputs; none holds a shared variable of the model.

    They are the unconstrained ``point`` or the ``parameters``; the ``data`` and ``observations``,
    which together are ``fixed``; and the ``masks`` of the rows that count. The ``summed``
    variables are among the ``free`` ones and the ``parameters``, but have no part of the ``point``.
    Those drawn ``afterwards`` are in none of them.
    """

    def __init__(self, model: pm.Model) -> None:
        _check(model)
        self.afterwards, self.observed = drawn_afterwards(model), list(model.observed_RVs)
        self.free = [rv for rv in model.free_RVs if rv not in self.afterwards]
        self.summed = list(filter(is_discrete, self.free))
        self.variables = self.free + self.observed
        self.roots = [rv for rv in self.free if not depends_on(rv.owner.inputs, self.free)]
        self.declared_transforms = {rv: model.rvs_to_transforms[rv] for rv in self.free}
        self.transforms = {rv: transform_of(model, rv) for rv in self.free}
        self.errors: list[Exception] = []
        """What a Python operation raised inside compiled code, until `reraise` passes it on."""
        self._initvals = dict(model.rvs_to_initial_values)
        self._initial_point = self._initial_values(self._initvals)

        shared = _shared_variables(model)
        self._shared = [variable for variable in shared if _is_data(variable)]
        self.data = [_input(v.dtype, v.get_value(borrow=True).shape, v.name) for v in self._shared]
        self._stand_ins = {
            v: v.type.constant_type(v.type, v.get_value()) for v in shared if not _is_data(v)
        }
        self._stand_ins.update(paired(self._shared, self.data))
        try:
            starts = dict(zip(self.free, self._initial_point.once([], []), strict=True))
        except NotImplementedError as error:
            names = [rv.name for rv in self.free if IMPROPER & set(families(rv, self.free)[1:])]
            raise InputError(
                f"PyMC finds no starting value for {quoted(names) or 'the model'} "
                f"({first_line(error)}). Build its priors from proper distributions."
            ) from None
        self.coordinate_shapes = [
            (0,) if rv in self.summed else x.shape for rv, x in starts.items()
        ]
        self.coordinate_sizes = list(map(math.prod, self.coordinate_shapes))
        self.windows = {
            rv: _input("float64", shape)
            for rv, shape in zip(self.free, self.coordinate_shapes, strict=True)
            if is_circular(self.transforms[rv])
        }
        """The centre of each circular variable's window. They are the last of the `data`."""
        self.data += self.windows.values()
        values = [model.rvs_to_values[rv] for rv in self.observed]
        self._observed_values, self.observed_values = Batch([], [], values), self.detached(values)
        data, observations = self.snapshot()
        self.observations = _inputs_like(self.observed, observations)
        self.fixed, fixed = [*self.data, *self.observations], [*data, *observations]
        self._given = paired(self.observed, self.observations)

        self.point = _input("float64", (sum(self.coordinate_sizes),))
        self.constrained, self.log_jacobians = self._change_of_variables(model, starts)
        self.to_parameters = Batch([self.point], self.fixed, self.constrained)
        self.first = self.to_parameters.once([self.start()], fixed)
        """One valid value of each of the `parameters`."""
        self.parameters = _inputs_like(self.free, self.first)
        self._given.update(paired(self.free, self.parameters))

        rvs, known = self.variables, self._given | missing_parts(model, self.afterwards)
        terms = transformed_conditional_logp(rvs, rvs_to_values=known, rvs_to_transforms={})
        self._check_single_rows(terms[len(self.free) :], observations)
        terms = self.detached(terms)
        for at, rv in enumerate(rvs):
            if (constant := missing_constant(rv)) is not None:
                terms[at] += self.given([constant])[0]
        self.log_priors = terms[: len(self.free)]
        self.log_likelihoods = [
            self._by_row(term, y, fixed)
            for term, y in zip(terms[len(self.free) :], self.observations, strict=True)
        ]
        self.terms = self.log_priors + self.log_likelihoods
        """The log density of each of the `variables`."""
        self.time_series: list[Tensor] = []
        self.vectors: dict[int, CorrelatedVector] = {}
        """By position among the observed. Each entry's term is an equal share of the whole."""
        self._split_series(fixed)
        self.declared_potentials = {potential.name: potential for potential in model.potentials}
        self.potentials = self._named(model.potentials)
        self.samplers: dict[Tensor, Batch] = {}
        self.deterministics = {
            name: graph
            for name, graph in self._named(model.deterministics).items()
            if not find_rng_nodes([graph])
        }
        self.random = self._drawn_given_parameters(model)
        """The variables that are drawn `afterwards`, and the deterministics that hold them."""
        self.shapes = self._shapes(fixed)
        """Of the model's free variables, and the deterministics small enough to keep in draws."""
        # Any other multivariate observation is one row: its term has fewer axes than its value.
        self.masks = [
            _input("bool", y.type.shape[: term.ndim])
            for y, term in zip(self.observations, self.log_likelihoods, strict=True)
        ]
        self.summation = self._summation(fixed) if self.summed else None

    def snapshot(self) -> tuple[list[Array], list[Array]]:
        """Copies of the model's present data and observations, for `data` and `observations`."""
        observations = [values.copy() for values in self._observed_values.once([], [])]
        centres = [np.zeros(centre.type.shape) for centre in self.windows.values()]
        return [*(variable.get_value() for variable in self._shared), *centres], observations

    def by_name(self, data: Sequence[Array]) -> dict[str, Any]:
        """What each named shared variable held when `snapshot` gave these ``data``."""
        held = {v: own.data for v, own in self._stand_ins.items() if not _is_data(v)}
        held |= zip(self._shared, data, strict=False)
        return {variable.name: values for variable, values in held.items() if variable.name}

    def reraise(self) -> None:
        """Raise what a Python operation has raised inside compiled code, if anything."""
        if self.errors:
            raise self.errors.pop()

    def start(self, initvals: Mapping[Tensor, Any] | None = None) -> Vector:
        """PyMC's initial point. It ties the entries of an ordered vector: those are set apart."""
        given = {**self._initvals, **(initvals or {})}
        values = (self._initial_values(given) if initvals else self._initial_point).once([], [])
        parts = (
            np.ravel(np.where(np.isinf(value), 0.0, value) if given[rv] is None else value)
            for rv, value in zip(self.free, values, strict=True)
            if rv not in self.summed
        )
        return np.concatenate([np.empty(0), *parts])

    def not_finite_at(self, point: Vector) -> list[str]:
        """The names of the variables that have a coordinate there that is not finite."""
        parts = zip(self.free, split_by_sizes(point, self.coordinate_sizes), strict=True)
        return [rv.name for rv, part in parts if not np.isfinite(part).all()]

    def parameter_of(self, rv: Tensor) -> Tensor:
        """The one of the `parameters` that stands for a free variable."""
        return self.parameters[self.free.index(rv)]

    def keeping(self, names: Sequence[str], fixed: Sequence[Array]) -> "Graphs":
        """These graphs, with those of the names that are deterministics among the `shapes`."""
        if (self.deterministics | self.random).keys() & names <= self.shapes.keys():
            return self
        other = copy.copy(self)
        for cached in ("conditional", "derived", "marginalised"):
            vars(other).pop(cached, None)
        other.shapes = self._shapes(fixed, names)
        return other

    def detached(self, graphs: Sequence[Tensor]) -> list[Tensor]:
        """The graphs with `data` or constants in place of the model's shared variables."""
        return detached(graphs, self._stand_ins)

    def substituted(self, graphs: Sequence[Tensor], values: Mapping[Any, Tensor]) -> list[Tensor]:
        """Detached copies with ``values`` in place of those random variables."""
        return self.detached(replace_rvs_by_values(list(graphs), rvs_to_values=dict(values)))

    def given(self, graphs: Sequence[Tensor], but: Sequence[Tensor] = ()) -> list[Tensor]:
        """Detached copies in terms of `parameters` and `observations`; ``but`` stay random."""
        return self.substituted(graphs, {rv: v for rv, v in self._given.items() if rv not in but})

    @cached_property
    def density(self) -> Program:
        """The whole log density, `compiled`."""
        if self.summation:
            return self.compiled([self.summation.total(), *self.log_jacobians.values()])
        terms = [
            pt.switch(mask, term, 0.0)
            for mask, term in zip(self.masks, self.log_likelihoods, strict=True)
        ]
        terms += [*self.log_priors, *self.potentials.values(), *self.log_jacobians.values()]
        return self.compiled(terms)

    def compiled(self, terms: Sequence[Tensor]) -> Program:
        """The sum of the terms and its gradient at `point`. Its inputs are `fixed` and `masks`."""
        total = pt.add(np.float64(0.0), *(term.sum() for term in terms))
        total = clone_replace(total, dict(zip(self.parameters, self.constrained, strict=True)))
        inputs, is_sum = [*self.fixed, *self.masks], bool(self.summed)
        return Program(self.point, inputs, total, gradient=True, is_sum=is_sum, errors=self.errors)

    @cached_property
    def pointwise(self) -> Program:
        """Every row's log likelihood, as a `_flat_program`."""
        terms = self.summation.likelihoods() if self.summation else [*self.log_likelihoods]
        for at, vector in self.vectors.items():
            terms[at] = vector.conditionals(self.masks[at])
        return self._flat_program(terms)

    @cached_property
    def state_table(self) -> Program:
        """`Summation.table`, as a `_flat_program`."""
        assert self.summation
        return self._flat_program([self.summation.table()])

    def _flat_program(self, terms: Sequence[Tensor]) -> Program:
        """The terms end to end, at `parameters` end to end. Its inputs are `fixed` and `masks`."""
        shapes = [parameter.type.shape for parameter in self.parameters]
        flat = _input("float64", (sum(map(math.prod, shapes)),))
        joined = pt.concatenate([term.ravel() for term in terms])
        pieces = dict(zip(self.parameters, self._pieces(flat, shapes), strict=True))
        inputs = [*self.fixed, *self.masks]
        return Program(flat, inputs, clone_replace(joined, pieces), errors=self.errors)

    @cached_property
    def marginalised(self) -> "Graphs":
        """For when some entries of the `vectors` don't count. PyMC's own density needs them all."""
        other = copy.copy(self)
        vars(other).pop("density", None)
        other.log_likelihoods, other.marginalised = list(self.log_likelihoods), other
        for at, vector in self.vectors.items():
            other.log_likelihoods[at] = vector.marginal(self.masks[at])
        return other

    @cached_property
    def derived(self) -> Batch:
        """What follows the `free` variables in `shapes`."""
        every = self.deterministics | self.random
        return self.batch([every[name] for name in list(self.shapes)[len(self.free) :]])

    @cached_property
    def conditional(self) -> tuple[str, ...]:
        """What in `shapes` is drawn given the `point`, and is no function of it."""
        summed = list(map(self.parameter_of, self.summed))
        dependent = reached(list(self.deterministics.values()), summed)
        names = {rv.name for rv in self.summed} | self.random.keys()
        names |= {name for name, graph in self.deterministics.items() if graph in dependent}
        return tuple(name for name in self.shapes if name in names)

    @cached_property
    def to_coordinates(self) -> Batch:
        """The inverse of `to_parameters`: one output for each variable in the `point`."""
        outputs = [
            rv if transform is None else transform.forward(rv, *rv.owner.inputs)
            for rv, transform in self.transforms.items()
            if rv not in self.summed
        ]
        return self.batch(self.given(outputs))

    @cached_property
    def jacobian(self) -> Batch:
        """The sum of the `log_jacobians`, and its gradient, at `point`."""
        total = pt.add(np.float64(0.0), *self.log_jacobians.values())
        gradient = pytensor.grad(total, self.point, disconnected_inputs="ignore")
        return Batch([self.point], self.fixed, [total, gradient])

    @cached_property
    def replicates(self) -> Batch:
        """New values of the observed variables."""
        return self.batch(self.given(list(map(drawn, self.observed)), but=self.observed))

    def batch(self, outputs: Sequence[Tensor]) -> Batch:
        """The outputs as a function of draws of `parameters`, and then of `fixed`."""
        return Batch(self.parameters, self.fixed, outputs)

    def _initial_values(self, initvals: dict[Tensor, Any]) -> Batch:
        values = make_initial_point_expression(
            free_rvs=self.free,
            rvs_to_transforms=self.transforms,
            initval_strategies=initvals,
            return_transformed=True,
        )
        return Batch([], [], values)

    def _check_single_rows(self, terms: Sequence[Tensor], observations: Sequence[Array]) -> None:
        """Once detached, data left at one row would be repeated for all. PyMC refuses that."""
        if not any(each.type.shape[:1] == (1,) for each in self.data):
            return
        inputs, values = [*self.parameters, *self.observations], [*self.first, *observations]
        try:
            list(map(Evaluator(dict(zip(inputs, values, strict=True))), terms))
        except Exception as error:  # Some operations run only once compiled.
            if str(error).startswith(_RUNTIME_BROADCAST):
                raise

    def _by_row(self, term: Tensor, y: Tensor, fixed: Sequence[Array]) -> Tensor:
        """PyMC gives the one log density of some vectors an axis, which is not that of rows."""
        if term.ndim == y.ndim == 1 and term.type.shape != y.type.shape:
            shape = self.batch([term]).once(self.first, fixed)[0].shape
            return term if shape == y.type.shape else term.sum()
        return term

    def _split_series(self, fixed: Sequence[Array]) -> None:
        def size(graph: Tensor) -> int:
            return self.batch([graph]).once(self.first, fixed)[0].size

        for at, (rv, y) in enumerate(zip(self.observed, self.observations, strict=True)):
            if y.ndim == 0 or isinstance(rv.type, XTensorType):
                continue
            term, length = self.log_likelihoods[at], y.type.shape[0]
            if (steps := by_step(rv, term, length, size)) is not None:
                self.log_likelihoods[at] = steps
                self.time_series.append(rv)
            elif not self.summed and (vector := CorrelatedVector.of(rv, y, self.given)):
                self.log_likelihoods[at], self.vectors[at] = pt.full(length, term / length), vector

    def _shapes(
        self, fixed: Sequence[Array], kept: Sequence[str] = ()
    ) -> dict[str, tuple[int, ...]]:
        shapes = {rv.name: p.type.shape for rv, p in zip(self.free, self.parameters, strict=True)}
        found: dict[str, tuple[int, ...]] = {}
        for graphs in filter(None, (self.deterministics, self.random)):
            with drawing(self.afterwards * (graphs is self.random)):
                values = self.batch(list(graphs.values())).once(self.first, fixed)
            found |= {name: value.shape for name, value in zip(graphs, values, strict=True)}
        shapes |= {rv.name: found[rv.name] for rv in self.afterwards}
        # Non-centred effects are kept however many they are, and a mean for each row is not.
        largest = max(MAX_DETERMINISTIC_SIZE, *map(math.prod, shapes.values()))
        return shapes | {
            name: own for name, own in found.items() if math.prod(own) <= largest or name in kept
        }

    def _drawn_given_parameters(self, model: pm.Model) -> dict[str, Tensor]:
        own = set(find_rng_nodes(model.basic_RVs))
        holders = (
            each
            for each in model.deterministics
            if each.name not in self.deterministics and own.issuperset(find_rng_nodes([each]))
        )
        return self._named([*self.afterwards, *holders])

    def _summation(self, fixed: Sequence[Array]) -> Summation:
        variables = {self.parameter_of(rv): self.given([rv], but=[rv])[0] for rv in self.summed}
        terms = [*self.log_likelihoods, *self.log_priors, *self.potentials.values()]
        given = dict(zip([*self.parameters, *self.fixed], [*self.first, *fixed], strict=True))
        return Summation(variables, terms, self.masks, given, self.parameters + self.observations)

    def _pieces(self, flat: Tensor, shapes: Sequence[tuple[int, ...]]) -> list[Tensor]:
        places = zip(self.free, slices_of(map(math.prod, shapes)), shapes, strict=True)
        return [piece(flat, at.start, shape).astype(rv.dtype) for rv, at, shape in places]

    def _change_of_variables(
        self, model: pm.Model, starts: Mapping[Tensor, Array]
    ) -> tuple[list[Tensor], dict[Tensor, Tensor]]:
        """The free variables at `point`, and their log Jacobians. Bounds may depend on parents.

        The `summed` variables keep their starting values.
        """
        known, log_jacobians = dict(self._given), {}
        for rv, value in zip(
            self.free, self._pieces(self.point, self.coordinate_shapes), strict=True
        ):
            if rv in self.summed:
                value = pt.constant(starts[rv])
            elif (transform := self.transforms[rv]) is not None:
                window = log_window(value - self.windows[rv]) if rv in self.windows else None
                inputs, value = rv.owner.inputs, _like(model.rvs_to_values[rv], value)
                change = [transform.backward(value, *inputs), transform.log_jac_det(value, *inputs)]
                check_limits(rv, change, self.free)
                value, log_determinant = self.substituted(change, known)
                log_jacobians[rv] = (log_determinant if window is None else window).sum()
            known[rv] = rv.type.filter_variable(_like(rv, value.astype(rv.dtype)))
        return self.detached([known[rv] for rv in self.free]), log_jacobians

    def _named(self, variables: Sequence[Tensor]) -> dict[str, Tensor]:
        names = [variable.name for variable in variables]
        return dict(zip(names, self.given(variables) if variables else [], strict=True))


def detached(graphs: Sequence[Tensor], stand_ins: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """Plain tensors, with ``stand_ins`` in place of those shared variables."""
    copies = [plain(graph) for graph in graphs]
    if stand_ins:
        copies = clone_replace(copies, dict(stand_ins))
    if any(isinstance(part.type, XTensorType) for part in ancestors(copies)):
        copies = rewrite_graph(clone_replace(copies), include=("lower_xtensor",))
        # PyMC does not advance the generators of `pymc.dims`, so every draw would be the same.
        casts = (p for p in ancestors(copies) if p.owner and isinstance(p.owner.op, XRNGToRNG))
        copies = clone_replace(
            copies, {p: pytensor.shared(np.random.default_rng(0)) for p in casts}
        )
    return copies


def _input(dtype: Any, shape: tuple[int, ...], name: str | None = None) -> Tensor:
    return pt.TensorType(str(dtype), shape)(name)


def _inputs_like(variables: Sequence[Tensor], values: Sequence[Array]) -> list[Tensor]:
    return [_input(x.dtype, x.shape, rv.name) for rv, x in zip(variables, values, strict=True)]


def _like(variable: Tensor, tensor: Tensor) -> Tensor:
    """The tensor with the variable's named axes, if it has any."""
    return as_xtensor(tensor, variable.dims) if isinstance(variable.type, XTensorType) else tensor


def paired(variables: Sequence[Tensor], tensors: Sequence[Tensor]) -> dict[Tensor, Tensor]:
    """Each variable with the tensor that is to replace it."""
    return {v: _like(v, tensor) for v, tensor in zip(variables, tensors, strict=True)}


def _shared_variables(model: pm.Model) -> list[Tensor]:
    graphs = [*model.named_vars.values(), *(model.rvs_to_values[rv] for rv in model.observed_RVs)]
    return [
        variable
        for variable in graph_inputs(graphs)
        if isinstance(variable, SharedVariable) and not isinstance(variable.type, RandomType)
    ]


def _is_data(shared: Tensor) -> bool:
    """False for what the compiler must see: sparse matrices, and lengths of dimensions."""
    return is_dense(shared) and (shared.ndim > 0 or shared.dtype.startswith("float"))


def _contents(shared: Tensor) -> object:
    value = shared.get_value(borrow=True)
    return value.item() if isinstance(value, np.ndarray) else id(value)


def _check(model: pm.Model) -> None:
    """Refuse a model that has no smooth, fixed log density."""
    if not model.free_RVs:
        raise InputError("The model has no free variables. Give it at least one prior.")
    for rv in model.observed_RVs:
        if find_rng_nodes([model.rvs_to_values[rv]]) or isinstance(rv.owner.op, SimulatorRV):
            raise InputError(
                f"The likelihood of '{rv.name}' is random, as with pm.Minibatch or pm.Simulator. "
                "Give it all the data and a log density."
            )
