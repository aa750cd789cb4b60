"""One observed variable as a function of the parameters and of any number of new rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.utils import CheckParameterValue, replace_rvs_by_values
from pymc.pytensorf import find_rng_nodes
from pytensor import scalar
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from pytensor.tensor.sort import SortOp
from pytensor.tensor.subtensor import Subtensor

from bayesaudit.errors import InputError, first_line, quoted
from bayesaudit.models.layout import Draws, count_draws
from bayesaudit.models.new_data import Field
from bayesaudit.models.pymc.data_checks import check_operations, wrapping_index
from bayesaudit.models.pymc.distributions import drawn, family, missing_constant
from bayesaudit.models.pymc.evaluation import Batch, evaluated
from bayesaudit.models.pymc.graphs import detached, paired
from bayesaudit.models.pymc.signature import Digests
from bayesaudit.models.pymc.tensors import (
    COPYING,
    INDEXING,
    Tensor,
    before,
    is_dense,
    operation,
    quietly,
    rewritten,
    values_read,
)
from bayesaudit.models.state import State
from bayesaudit.numerics.arrays import Array
from bayesaudit.numerics.blocks import row_blocks

_BLOCK_CELLS = 1 << 21
_ARITHMETIC = (
    *(scalar.Add, scalar.Sub, scalar.Mul, scalar.Pow, scalar.Sqr, scalar.Neg),
    *(Dot, DimShuffle, *COPYING),
)


@dataclass(frozen=True)
class RowStructure:
    """What the training data showed of an observed variable. A saved fit keeps it."""

    response: Field
    fields: tuple[Field, ...]
    """The data, and any other observed variables, that have an entry for each of its rows."""
    lengths: tuple[str, ...]
    """The dims that count its rows."""
    statistics: Mapping[str, Array] = field(default_factory=dict)
    """By digest, what the graph works out over the rows, such as a mean to centre them by."""
    is_rowwise: bool = True
    """False if a row depends on the others, as through a lag."""
    may_wrap: bool = False
    """Whether an index counted from the end in training."""
    obstacle: str = ""
    """Why it can't take new rows."""

    @classmethod
    def restored(cls, response: State, fields: Sequence[State], **others: Any) -> RowStructure:
        """From the dict of its fields."""
        return cls(Field(**response), tuple(Field(**each) for each in fields), **others)


class Likelihood:
    """A copy of the variable's graph, in which the number of rows is an input."""

    def __init__(
        self,
        model: pm.Model,
        structure: RowStructure,
        shapes: Mapping[str, tuple[int, ...]],
        values: Mapping[str, Array],
    ) -> None:
        """``shapes`` are the free variables'. ``values`` stand in for what the data hold now."""
        self.structure, response = structure, structure.response
        rv, fields = model.named_vars[response.name], {f.name: f for f in structure.fields}
        self._count, self._repeats = pt.lscalar(), pt.lscalar()
        self._value = _rows_input(response)
        self._free: dict[str, Tensor] = {}
        self._rows: dict[str, Tensor] = {}
        self._settings: dict[str, Tensor] = {}
        self.settings: dict[str, Array] = {}
        """The fitted values of its `pm.Data` that have no rows."""
        self._variables: dict[Tensor, Tensor] = {}
        self._shared: dict[Tensor, Tensor] = {}
        self._retyped: dict[Tensor, Tensor] = {}
        for leaf in _leaves(model, rv):
            name = leaf.name
            if name in fields:
                own = self._rows[name] = _rows_input(fields[name])
                if leaf.type.shape[fields[name].axis] is not None or own.dtype != leaf.dtype:
                    own = pt.TensorType(leaf.dtype, leaf.type.shape)(name)
                    self._retyped[own] = self._rows[name]
            elif leaf.owner:
                own = self._free[name] = pt.TensorType(leaf.dtype, shapes[name])(name)
            elif name in structure.lengths:
                own = self._count.astype(leaf.dtype)
            elif leaf in model.data_vars and is_dense(leaf):
                held = self.settings[name] = values.get(name, leaf.get_value())
                own = self._settings[name] = pt.TensorType(leaf.dtype, held.shape)(name)
            else:
                own = leaf.type.constant_type(leaf.type, values.get(name, leaf.get_value()))
            (self._variables if leaf.owner else self._shared).update(paired([leaf], [own]))
        self._rv = self._resized(self._copied(rv), [])
        self.family = family(self._rv.owner.op)
        read = values_read([self._rv])
        self.predictors = tuple(f for f in structure.fields if self._rows[f.name] in read)
        """The fields whose values count. The others only give a shape."""
        self._batches: dict[str, Batch] = {}

    def parameters(self, draws: Draws, given: Mapping[str, Array], count: int) -> list[Array]:
        """Those of its distribution. Each broadcasts to (draws, rows, ...)."""
        node = self._rv.owner
        return self._run("predicted", lambda: node.op.dist_params(node), draws, given, count)

    def replicates(
        self,
        draws: Draws,
        given: Mapping[str, Array],
        count: int,
        rng: np.random.Generator,
        repeats: int = 1,
    ) -> Array:
        """Shape (draws × repeats, rows, numbers in a row)."""

        def graph() -> list[Tensor]:
            return [self._resized(drawn(self._rv), [self._repeats])]

        (values,) = self._run("simulated", graph, draws, given, count, rng, repeats)
        width = math.prod(self.structure.response.shape)
        return values.reshape(len(values) * repeats, count, width)

    def scores(self, draws: Draws, given: Mapping[str, Array], count: int) -> Array:
        """The log likelihood, shaped (draws, rows). ``given`` holds the response too."""
        return self._run("scored", lambda: [self._log_density], draws, given, count)[0]

    def check(self, point: Draws, given: Mapping[str, Array], count: int) -> None:
        """Refuse indices and whole numbers that would be misread."""
        graphs, inputs = self._rv.owner.inputs, self._inputs(point, given, count)
        check_operations(graphs, inputs)
        if not self.structure.may_wrap and (fault := wrapping_index(graphs, inputs, self._indices)):
            raise fault

    def _copied(self, rv: Tensor) -> Tensor:
        """In terms of the inputs, and of nothing in the model."""
        (rv,) = detached(replace_rvs_by_values([rv], rvs_to_values=self._variables), self._shared)
        if self._retyped:  # All that follows them takes another type too.
            rv = clone_replace(rv, self._retyped, rebuild_strict=False)
        if held := self.structure.statistics:
            digests = self._digests()
            known = {part: key for part in ancestors([rv]) if (key := digests(part)) in held}
            rv = clone_replace(rv, {part: pt.constant(held[key]) for part, key in known.items()})
        return before(rv, (SpecifyShape, *COPYING))

    def _resized(self, rv: Tensor, lead: Sequence[Tensor]) -> Tensor:
        shape = self.structure.response.shape
        size = (*lead, self._count, *shape[: len(shape) - rv.owner.op.ndim_supp])
        # PyMC resizes a CustomDist with the parameters that it was declared with.
        return self._copied(change_dist_size(rv, size))

    @property
    def _indices(self) -> list[Tensor]:
        return [*self._rows.values(), *self._settings.values()]

    @cached_property
    def _log_density(self) -> Tensor:
        term = pm.logp(self._rv, self._value)
        if (constant := missing_constant(self._rv)) is not None:
            term += constant
        return rewritten([term.sum(axis=tuple(range(1, term.ndim)))], _raising)[0]

    def _digests(self) -> Digests:
        inputs = self._free | self._rows | self._settings | {"": self._count}
        return Digests({tensor: name for name, tensor in inputs.items()}, {})

    def _fixed(self, given: Mapping[str, Array], count: int) -> dict[Tensor, Array]:
        """A field that is not given is one whose values don't count."""
        fixed = {self._count: np.array(count)}
        fields = [(self._rows[each.name], each) for each in self.structure.fields]
        for tensor, each in [*fields, (self._value, self.structure.response)]:
            shape = (*each.shape[: each.axis], count, *each.shape[each.axis :])
            fixed[tensor] = np.asarray(given.get(each.name, np.zeros(shape)), each.dtype)
        return fixed | {v: given.get(key, self.settings[key]) for key, v in self._settings.items()}

    def _inputs(self, point: Draws, given: Mapping[str, Array], count: int) -> dict[Tensor, Array]:
        free = {v: np.asarray(point[name], v.dtype) for name, v in self._free.items()}
        return free | self._fixed(given, count)

    def _run(
        self,
        purpose: str,
        outputs: Callable[[], Sequence[Tensor]],
        draws: Draws,
        given: Mapping[str, Array],
        count: int,
        rng: np.random.Generator | None = None,
        repeats: int = 1,
    ) -> list[Array]:
        fixed = self._fixed(given, count) | {self._repeats: np.array(repeats)}
        name = self.structure.response.name
        if purpose not in self._batches:
            with quietly():
                self._batches[purpose] = Batch([*self._free.values()], [*fixed], outputs())
        batch, width, parts = self._batches[purpose], max(map(np.size, fixed.values())), []
        try:
            for block in row_blocks(count_draws(draws), width, _BLOCK_CELLS, least=2):
                some = [draws[free][block] for free in self._free]
                parts.append(batch(block.stop - block.start, some, [*fixed.values()], rng))
        except NotImplementedError:
            raise InputError(
                f"New values of '{name}' can't be simulated. Give its pm.CustomDist a random or "
                "dist function."
            ) from None
        except ValueError as error:
            self._batches.pop(purpose, None)  # It would blame the batch, and go draw by draw.
            raise invalid(name, first_line(error)) from None
        return [np.concatenate(column) for column in zip(*parts, strict=True)]

    def _statistics(
        self, inputs: Mapping[Tensor, Array], count: int, reducers: tuple[type, ...]
    ) -> dict[str, Array]:
        """The largest parts of the graph that sum the rows up, and hold no parameter."""

        def value(part: Tensor) -> Array:
            return evaluated([part], inputs)[0]

        rows, settings = set(self._rows.values()), set(self._settings.values())
        varying, found, used = set(self._free.values()), set[Tensor](), set[Tensor]()
        for node in toposort([self._rv]):
            is_random = any(isinstance(part.type, RandomType) for part in node.inputs)
            if has_setting := not settings.isdisjoint(node.inputs):
                settings.update(node.outputs)
            if is_random or not varying.isdisjoint(node.inputs):
                varying.update(node.outputs)
            elif not rows.isdisjoint(node.inputs) and not isinstance(node.op, Shape | Shape_i):
                if _sums_up(node, value, rows, count, reducers):
                    settings.difference_update(node.outputs)
                    found.update(node.outputs)
                    continue
                rows.update(node.outputs)
            elif not (found.isdisjoint(node.inputs) or has_setting):  # That may be given anew.
                is_single = count not in np.shape(value(node.outputs[0]))
                if is_single and len(node.outputs) == 1:
                    found.update(node.outputs)
                    continue
            used.update(found.intersection(node.inputs))
        digests = self._digests()
        return {digests(part): np.array(value(part)) for part in used}

    def _probed_structure(
        self, point: Draws, given: Mapping[str, Array], count: int
    ) -> RowStructure:
        """Its structure, by working a few of the training rows out with and without some others."""

        def at(rows: Array, point: Draws, graphs: Sequence[Tensor]) -> list[Array]:
            fields = [*self.structure.fields, self.structure.response]
            some = {each.name: given[each.name].take(rows, each.axis) for each in fields}
            return evaluated(graphs, self._inputs(point, some, len(rows)))

        rng = np.random.default_rng(0)
        more, places = rng.integers(count, size=23), np.arange(11 + (count == 11))[::-1] + 5
        at(more[places], point, [self._log_density])
        # A coefficient of zero would hide what it multiplies.
        moved = {name: value + rng.uniform(0.01, 0.02) for name, value in point.items()}
        steps = [
            part
            for part in ancestors([self._rv])
            if getattr(part, "dtype", "").startswith("float") and not find_rng_nodes([part])
        ]
        pairs = zip(at(more[places], moved, steps), at(more, moved, steps), strict=True)
        is_rowwise = all(_is_part(part, whole, places, len(more)) for part, whole in pairs)
        inputs = self._inputs(point, given, count)
        fault = wrapping_index(self._rv.owner.inputs, inputs, self._indices)
        return replace(self.structure, is_rowwise=is_rowwise, may_wrap=fault is not None)


def structure_of(
    model: pm.Model, name: str, point: Draws, values: Mapping[str, Array]
) -> RowStructure:
    """``values`` are the training data and responses by name. ``point`` is any valid draw."""
    rv, observed = model.named_vars[name], values[name]
    count, leaves = len(observed) if observed.ndim else 1, _leaves(model, rv)
    held = before(model.rvs_to_values[rv], (scalar.Cast, SpecifyShape, *COPYING))
    response = _field(model, rv, np.atleast_1d(observed), count)
    data = [v for v in leaves if v in model.observed_RVs or (v in model.data_vars and is_dense(v))]
    dims = [v.name for v in leaves if v is model.dim_lengths.get(v.name)]
    fields = [
        replace(
            _field(model, v, values[v.name], count),
            dtype="float64" if not v.owner and _is_measurement(v, rv, model) else v.dtype,
            alias=model.name_of(v.name),
        )
        for v in data
        if count in values[v.name].shape
    ]
    structure = RowStructure(
        replace(response, alias=held.name if held in model.data_vars else None),
        tuple(fields),
        tuple(dim for dim in dims if values[dim] == count),
    )
    if observed.ndim and observed.ndim == getattr(rv.owner.op, "ndim_supp", 0):
        return replace(structure, obstacle=_one_vector(name))
    shapes = {free: np.shape(value) for free, value in point.items()}
    given = {**values, name: np.atleast_1d(observed)}

    def with_statistics(*reducers: type) -> RowStructure:
        own = Likelihood(model, structure, shapes, values)
        if statistics := own._statistics(own._inputs(point, given, count), count, reducers):
            own = Likelihood(model, replace(structure, statistics=statistics), shapes, values)
        return own._probed_structure(point, given, count)

    try:
        with quietly():
            found = with_statistics(CAReduce)
            # An origin, as in t - t[0], is a statistic too; but not where it pads a lag.
            if not found.is_rowwise:
                anchored = with_statistics(CAReduce, Subtensor)
                return anchored if anchored.is_rowwise else found
            return found
    # Any operation may be in the graph, and each has its own way to say that shapes don't fit.
    except Exception as error:
        return replace(structure, obstacle=_obstacle(model, rv, shapes, count, error))


def invalid(name: str, detail: str) -> InputError:
    """The error for rows at which a distribution does not exist."""
    return InputError(
        f"The new data make a parameter of '{name}' invalid in some draws ({detail}). Check them "
        "for values far beyond the training data's, or use a link that keeps it in range."
    )


@node_rewriter([CheckParameterValue])
def _raising(_: Any, node: Any) -> list[Tensor] | None:
    """PyMC would give every row a density of zero for one row's invalid parameter."""
    if not node.op.can_be_replaced_by_ninf:
        return None
    return [CheckParameterValue(node.op.msg, can_be_replaced_by_ninf=False)(*node.inputs)]


def _sums_up(
    node: Any,
    value: Callable[[Tensor], Array],
    rows: set[Tensor],
    count: int,
    reducers: tuple[type, ...],
) -> bool:
    """Whether it reduces the rows to something without them, as a sum or a median does."""
    source = node.inputs[0]
    is_reducing = (isinstance(node.op, reducers) and node.outputs[0].ndim < source.ndim) or (
        source.owner is not None and isinstance(source.owner.op, SortOp)
    )
    if not is_reducing or node.outputs[0].dtype == "bool" or source not in rows:
        return False
    return count in np.shape(value(source)) and count not in np.shape(value(node.outputs[0]))


def _is_part(part: Array, whole: Array, places: Array, count: int) -> bool:
    """Whether it is these places of ``whole``, which has ``count`` rows, or is the same."""
    for axis, (few, many) in enumerate(zip(part.shape, whole.shape, strict=True)):
        whole = whole.take(places, axis) if (few, many) == (len(places), count) else whole
    if part.shape != whole.shape:
        return True  # If it is a lag, that shows where it is padded.
    # Sums in another order differ by rounding.
    slack = 1e-5 * np.abs(whole[np.isfinite(whole)]).max(initial=0)
    return np.allclose(part, whole, rtol=0, atol=slack, equal_nan=True)


def _leaves(model: pm.Model, rv: Tensor) -> list[Tensor]:
    """The model's variables and data from which its parameters are worked out."""
    variables = set(model.basic_RVs)
    return [
        part
        for part in ancestors(rv.owner.inputs, variables)
        if part in variables
        or (isinstance(part, SharedVariable) and not isinstance(part.type, RandomType))
    ]


def _is_measurement(data: Tensor, rv: Tensor, model: pm.Model) -> bool:
    """Whether it is whole by chance, as ages in years are, and not as a count or an index is."""
    whole = {data}
    for node in toposort([rv], set(model.basic_RVs) - {rv}):
        if whole.isdisjoint(node.inputs) or isinstance(node.op, Shape | Shape_i):
            continue
        is_picked = isinstance(node.op, INDEXING) and whole.isdisjoint(node.inputs[1:])
        is_last = isinstance(node.op, Elemwise) and "int" not in node.outputs[0].dtype
        if not (is_picked or is_last or isinstance(operation(node), _ARITHMETIC)):
            return False
        whole.update(each for each in node.outputs if "int" in each.dtype)
    return "int" in data.dtype


def _field(model: pm.Model, variable: Tensor, values: Array, count: int) -> Field:
    axis = values.shape.index(count)
    shape = values.shape[:axis] + values.shape[axis + 1 :]
    dims = model.named_vars_to_dims.get(variable.name) or ()
    labels = (model.coords.get(dims[1 - axis]) or ()) if len(dims) == values.ndim == 2 else ()
    labels = tuple(map(str, labels)) if (len(labels),) == shape else ()
    return Field(variable.name, variable.dtype, shape, axis, labels)


def _rows_input(own: Field) -> Tensor:
    shape = (*own.shape[: own.axis], None, *own.shape[own.axis :])
    return pt.TensorType(own.dtype, shape)(own.name)


def _one_vector(name: str) -> str:
    return (
        f"'{name}' is observed as one vector, as a time series or a Gaussian process is, so it has "
        "no rows to add to. Declare what follows from it, as with gp.conditional, and pass "
        "fit.to_arviz() to pm.sample_posterior_predictive."
    )


def _obstacle(
    model: pm.Model, rv: Tensor, shapes: Mapping[str, Any], count: int, error: Exception
) -> str:
    name = rv.name
    if (whole := name.removesuffix("_observed")) + "_unobserved" in model.named_vars:
        return (
            f"PyMC imputes the missing values of '{whole}', which ties it to the training rows. "
            "To predict it, leave those rows out of the model."
        )
    parts = list(ancestors(rv.owner.inputs, model.basic_RVs))
    if effects := [p.name for p in parts if p in model.free_RVs and count in shapes[p.name]]:
        return (
            f"{quoted(effects)} has one entry for each training row, and so none for new rows of "
            f"'{name}'. Integrate it into the likelihood, as a NegativeBinomial does for a Poisson "
            "with an effect on each row, and pm.Mixture for a label. To predict for the same units "
            f"again, index it, as in {effects[0]}[pm.Data('unit', np.arange({count}))]."
        )
    if any(isinstance(p, Constant) and count in getattr(p.data, "shape", ()) for p in parts):
        return (
            f"'{name}' depends on a plain array of its {count:,} training rows, which new data "
            "can't replace. Declare each predictor and index as in x = pm.Data('x', x), and fit "
            "again."
        )
    return (
        f"'{name}' can't be worked out for another number of rows than its {count:,} "
        f"({first_line(error)}). Declare each "
        "predictor as a dense pm.Data with one entry for each row, and take any length from its "
        ".shape."
    )
