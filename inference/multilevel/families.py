"""An observed variable read as a `RowLikelihood`: its family, its link, and its η as a form."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from pytensor import scalar
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from scipy import special

from bayesaudit.inference.collapse import Obstacle
from bayesaudit.inference.collapse.instructions import EXP, POWER, SIGMOID, SOFTPLUS
from bayesaudit.inference.collapse.linear_forms import LinearForm, positions_in
from bayesaudit.inference.collapse.reading import MOVING, ModelReader, about, kind
from bayesaudit.models.glm.likelihood import FREQUENCIES, REPEATS, RowLikelihood
from bayesaudit.models.pymc.evaluation import Evaluator
from bayesaudit.models.pymc.tensors import COPYING, Tensor, before, depends_on, operation
from bayesaudit.numerics.arrays import Array, Positions, Vector

_LINKS: dict[str, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    "logit": (special.logit, special.expit),
    "probit": (special.ndtri, special.ndtr),
    "cloglog": (lambda p: np.log(-np.log1p(-p)), lambda eta: -np.expm1(-np.exp(eta))),
}
# Beyond these values of η, every link's probability is within rounding of 0 or 1.
_TRIED = np.linspace(-40.0, 40.0, 801)
_POWERS = {scalar.Reciprocal: -1.0, scalar.Sqrt: 0.5, scalar.Sqr: 2.0, scalar.Sign: 0.0}


@dataclass(frozen=True, eq=False)
class ObservedRows:
    """All of a variable's rows, whether they count or not."""

    likelihood: RowLikelihood
    eta: LinearForm
    shapes: Positions
    """Their slots."""
    log_jacobians: Vector
    """What each row's log density gains where the likelihood is that of its logarithm."""


def observed_rows(reader: ModelReader, rv: Tensor) -> ObservedRows:
    """`Obstacle` unless it looks like one of the families. Only a check can show that it is."""
    with about(f"the likelihood of '{rv.name}'"):
        return _FamilyReader(reader, rv).read()


class _FamilyReader:
    def __init__(self, reader: ModelReader, rv: Tensor) -> None:
        self.reader, self.rv, self.form = reader, rv, reader.linear.form
        values, mask = reader.observed[rv]
        if values.shape != mask.shape:
            raise Obstacle("its rows are vectors")
        self.shape, self.response = values.shape, values.ravel().astype(np.float64)
        self._logs: dict[Tensor, LinearForm] = {}

    def read(self) -> ObservedRows:
        name, plain = kind(self.rv), self.reader.plain.form
        if name == "Mixture":
            return self._zero_inflated(*self.rv.owner.inputs[2:])
        match name, self.reader.parameters(self.rv):
            case "Normal" | "LogNormal", [mean, sd]:
                return self._located("gaussian", mean, sd)
            case "StudentT", [df, mean, sd]:
                return self._located("student_t", mean, sd, self._shared(plain(df)))
            case "Bernoulli", [chance]:
                return self._rows("binomial", *self._linked(chance))
            case "Binomial", [trials, chance] if not self._varies(trials):
                sizes = self.reader.plain(trials)
                return self._rows("binomial", *self._linked(chance), sizes=sizes)
            case "Poisson", [mean]:
                return self._rows("poisson", "log", self._log_mean(mean))
            case "NegBinomial", [shape, chance]:
                eta = self._log_mean(_mean_of_counts(chance))
                return self._rows("negative_binomial", "log", eta, self._shared(plain(shape)))
            case "Gamma", [shape, scale]:
                eta = self._log_mean(scale) + self._log(shape)
                own = self.reader.plain.arithmetic.call(EXP, self._log(shape))
                return self._rows("gamma", "log", eta, self._shared(own))
            case "Exponential", [mean]:
                one = self._shared(LinearForm.of(self.reader.tape, 1.0))
                return self._rows("gamma", "log", self._log_mean(mean), one)
            case "Beta", [first, _]:
                return self._beta(before(first, COPYING))
            case "Categorical", [chances]:
                return self._ordinal(chances)
        raise Obstacle(f"it is {name}, which is not one of the families of a GLM")

    def _rows(
        self, family: str, link: str, eta: LinearForm, *shapes: int, sizes: Array | float = 1.0
    ) -> ObservedRows:
        response, frequencies = self.response, self._frequencies()
        is_logged = kind(self.rv) == "LogNormal"
        response = np.log(response) if is_logged else response
        sizes = np.broadcast_to(sizes, self.shape).ravel().astype(np.float64)
        return ObservedRows(
            RowLikelihood(family, link, response, sizes, frequencies),
            eta.broadcast(self.shape).take(np.arange(len(response))),
            np.array(shapes, dtype=np.intp),
            -response * is_logged,
        )

    def _frequencies(self) -> Vector:
        """They take in the potential of the rows' further copies, which then reads as zero."""
        graphs = self.reader.graphs
        data = [each for each in graphs.data if each.name == FREQUENCIES]
        if not (data and REPEATS in graphs.potentials):
            return np.ones(len(self.response))
        self.reader.plain.define(graphs.potentials[REPEATS], np.zeros(()))
        return np.ravel(self.reader.plain(data[0])).astype(np.float64)

    def _shared(self, form: LinearForm) -> int:
        slots = form.slots(self.reader.plain.arithmetic.max_distinct)
        if np.ptp(slots):
            raise Obstacle("its shape differs from row to row")
        return int(slots.flat[0])

    def _varies(self, graph: Tensor) -> bool:
        return depends_on([graph], self.reader.graphs.parameters)

    def _located(self, family: str, mean: Tensor, sd: Tensor, *others: int) -> ObservedRows:
        sds = self.reader.plain.form(sd)
        slots, known = sds.monomials(self.reader.plain.arithmetic.max_distinct)
        noise = self._shared(LinearForm.of_slots(self.reader.tape, slots))
        sizes = 1 / known.reshape(sds.shape)
        return self._rows(family, "identity", self.form(mean), noise, *others, sizes=sizes)

    def _zero_inflated(self, *components: Tensor) -> ObservedRows:
        if [kind(each) for each in components] != ["DiracDelta", "Poisson"]:
            raise Obstacle("it is a mixture")
        weights = self.reader.plain.form(self.reader.graphs.given(self.rv.owner.inputs[1:2])[0])
        extra = self._shared(weights.take(positions_in(weights.shape)[..., 0]))
        eta = self._log_mean(self.reader.parameters(components[1])[0])
        return self._rows("zero_inflated_poisson", "log", eta, extra)

    def _beta(self, first: Tensor) -> ObservedRows:
        """Its first parameter is the mean times the precision."""
        if first.owner and isinstance(operation(first.owner), scalar.Mul):
            precision, mean = sorted(first.owner.inputs, key=lambda x: len(list(toposort([x]))))
            link, eta = self._linked(mean)
            if link == "logit":
                return self._rows("beta", link, eta, self._shared(self.form(precision)))
        raise Obstacle("it is not given by a precision and a mean with a logit link")

    def _ordinal(self, chances: Tensor) -> ObservedRows:
        """Its probabilities come from the differences between each η and each cut point."""
        later: list[type] = []
        for node in reversed(list(toposort([chances]))):
            later.append(type(operation(node)))
            sides = {getattr(each, "broadcastable", ())[-2:]: each for each in node.inputs}
            if later[-1] is scalar.Sub and sides.keys() == {(False, True), (True, False)}:
                break
        else:
            raise Obstacle("it is categorical, with no cut points")
        eta, cuts = self.form(sides[False, True]), self.form(sides[True, False]).slots().ravel()
        if not np.isin(self.response, np.arange(len(cuts) + 1)).all():
            raise Obstacle("some of its data lie outside their support")
        if {scalar.Clip, scalar.Maximum, scalar.Minimum}.intersection(later):
            raise Obstacle("its probabilities are clipped")
        link = "logit" if scalar.math.Sigmoid in later else "probit"
        return self._rows("ordinal", link, eta.take(positions_in(eta.shape[:-1])), *cuts)

    def _linked(self, chance: Tensor) -> tuple[str, LinearForm]:
        """The link and η of a probability, however the inverse link is spelled."""
        chance = before(chance, COPYING)
        if chance.owner and isinstance(chance.owner.op, MOVING):
            link, eta = self._linked(chance.owner.inputs[0])
            return link, self.reader.linear.moved(chance.owner, eta)
        inputs = {chance}
        for node in reversed(list(toposort([chance]))):
            if node.outputs[0] not in inputs:
                continue
            varying = set(filter(self._varies, node.inputs))
            fixed = (self.reader.linear(each) for each in node.inputs if each not in varying)
            if not isinstance(node.op, Elemwise) or any(np.size(each) != 1 for each in fixed):
                break
            inputs = (inputs - {node.outputs[0]}) | varying
            if len(inputs) == 1 and (found := self._link_between(next(iter(inputs)), chance)):
                return found
        raise Obstacle("its link is not logit, probit or cloglog")

    def _link_between(self, x: Tensor, chance: Tensor) -> tuple[str, LinearForm] | None:
        """If the probability is an inverse link of a·x + b, and depends on nothing else."""

        def at(values: Array) -> Array:
            given = self.reader.fixed | {x: values.reshape(-1, *[1] * (x.ndim - 1))}
            return np.ravel(Evaluator(given)(chance))

        ends = at(np.array([0.0, 1.0]))
        for name, (link, inverse) in _LINKS.items():
            shift, slope = np.round(np.diff(link(ends), prepend=0.0), 14)
            if not (slope and math.isfinite(slope)):
                continue
            if np.allclose(at((_TRIED - shift) / slope), inverse(_TRIED), rtol=1e-9, atol=1e-15):
                eta = self.form(x)
                return name, eta if (slope, shift) == (1, 0) else eta * slope + shift
        return None

    def _log_mean(self, mean: Tensor) -> LinearForm:
        if not self._has_exponential(mean):
            raise Obstacle("its link is not the logarithm")
        return self._log(mean)

    def _has_exponential(self, graph: Tensor) -> bool:
        found = (node for node in toposort([graph]) if isinstance(operation(node), scalar.Exp))
        return any(self._varies(node.inputs[0]) for node in found)

    def _log(self, graph: Tensor, *, loses_sign: bool = False) -> LinearForm:
        """Taken through products and powers. Each part is read once, so that it cancels exactly."""
        graph = before(graph, COPYING)
        if graph not in self._logs:
            self._logs[graph] = self._new_log(graph, loses_sign)
        return self._logs[graph]

    def _new_log(self, graph: Tensor, loses_sign: bool) -> LinearForm:
        node, tape = graph.owner, self.reader.tape
        if not self._varies(graph):
            return LinearForm.of(tape, np.log(np.asarray(self.reader.linear(graph), np.float64)))

        def log(at: int, *, loses_sign: bool = loses_sign) -> LinearForm:
            return self._log(node.inputs[at], loses_sign=loses_sign)

        if node and isinstance(node.op, MOVING):
            return self.reader.linear.moved(node, log(0))
        match op := operation(node) if self._has_exponential(graph) else None:
            case scalar.Exp():
                return self.form(node.inputs[0])
            case scalar.Mul():
                return sum(map(log, range(1, len(node.inputs))), log(0))
            case scalar.TrueDiv():
                return log(0) - log(1)
            case scalar.Pow() if not self._varies(node.inputs[1]):
                return log(0, loses_sign=True) * self.reader.linear(node.inputs[1])
            case _ if type(op) in _POWERS:
                return log(0, loses_sign=loses_sign or op != scalar.reciprocal) * _POWERS[type(op)]
        value = self.form(graph)
        made = tape.origins(value.rows.indices)[0]
        if loses_sign and not np.isin(made, (EXP, POWER, SIGMOID, SOFTPLUS)).all():
            raise Obstacle("its mean has a factor that may be negative")
        return self.reader.linear.arithmetic.log(value)


def _mean_of_counts(chance: Tensor) -> Tensor:
    """PyMC turns a negative binomial's mean into sigmoid(ln shape − ln mean)."""
    for expected in (scalar.math.Sigmoid, scalar.Sub, scalar.Log):
        node = before(chance, (*COPYING, DimShuffle)).owner
        if not (node and isinstance(operation(node), expected)):
            raise Obstacle("it is not given by its mean")
        chance = node.inputs[-1]
    return chance
