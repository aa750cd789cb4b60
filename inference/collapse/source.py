"""A user's model, opened for reading: its variables, and their graphs as forms on one tape."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pytensor.tensor as pt
from pytensor.xtensor.vectorization import XRV

from bayesaudit.inference.collapse.elementwise import Arithmetic
from bayesaudit.inference.collapse.forms import Form
from bayesaudit.inference.collapse.obstacle import Obstacle
from bayesaudit.inference.collapse.reading import Reader
from bayesaudit.inference.collapse.tape import Tape
from bayesaudit.models.pymc.problem import PyMCProblem
from bayesaudit.models.pymc.tensors import Tensor
from bayesaudit.numerics.arrays import Array, Mask, Positions

# Up to this many values of a nonlinear function cost less to interpret than to compile.
_FEW_VALUES = 1000


class Source:
    """The tape's inputs are PyMC's unconstrained parameters, in PyMC's order."""

    def __init__(self, problem: PyMCProblem) -> None:
        self.graphs = graphs = problem.graphs
        size = len(problem.start)
        self.tape = Tape(size)
        ends = np.cumsum([math.prod(shape) for shape in graphs.coordinate_shapes])
        self.spans: dict[Tensor, Positions] = dict(
            zip(graphs.free, np.split(np.arange(size), ends[:-1]), strict=True)
        )
        """Where each free variable is among the inputs."""
        observations = problem.observations
        self.observed: dict[Tensor, tuple[Array, Mask]] = {
            rv: (observations.values[at], observations.masks[at])
            for at, rv in enumerate(graphs.observed)
        }
        """Each observed variable's values, and which of its rows count."""
        self._parameters: dict[Tensor, list[Tensor]] = {}
        given = problem.inputs_at(Form.of_slots(self.tape, 1 + np.arange(size)))
        self.linear = Reader(given, Arithmetic(self.tape, 2 * size + 8, multiplies_out=True))
        """For means, which may bend only on their way from the parameters to the coefficients."""
        self.plain = Reader(given, Arithmetic(self.tape, 2 * size + _FEW_VALUES))

    def parameters(self, rv: Tensor) -> list[Tensor]:
        """The graphs of a random variable's own parameters, ready for a reader."""
        if rv in self._parameters:
            return self._parameters[rv]
        parameters = rv.owner.op.dist_params(rv.owner)
        if isinstance(rv.owner.op, XRV):
            # Named axes line up by name, so put them in the variable's order.
            parameters = [
                each.values.dimshuffle(
                    [each.dims.index(d) if d in each.dims else "x" for d in rv.dims]
                )
                for each in parameters
            ]
        return self._parameters.setdefault(rv, self.graphs.given(parameters))

    def stand_in(self, rv: Tensor) -> Tensor:
        """The graph of a free variable's value."""
        return self.graphs.parameters[self.graphs.free.index(rv)]

    def coordinates(self, rv: Tensor) -> Form:
        """A free variable's unconstrained value."""
        shape = self.graphs.coordinate_shapes[self.graphs.free.index(rv)]
        return Form.of_slots(self.tape, 1 + self.spans[rv].reshape(shape))

    def log_prior(self, rv: Tensor) -> Tensor:
        """The graph of a free variable's term in PyMC's log density, with its Jacobian."""
        at = self.graphs.free.index(rv)
        total, log_jacobian = self.graphs.log_priors[at].sum(), self.graphs.log_jacobians.get(rv)
        return total if log_jacobian is None else total + log_jacobian

    def log_likelihood(self, rv: Tensor) -> Tensor:
        """The graph of an observed variable's term."""
        at = self.graphs.observed.index(rv)
        return pt.switch(self.graphs.masks[at], self.graphs.log_likelihoods[at], 0.0).sum()

    def touched(self, inputs: Mask) -> list[Tensor]:
        """The free variables that hold any of these inputs."""
        return [rv for rv, span in self.spans.items() if inputs[span].any()]

    def positions(self, variables: list[Tensor]) -> Positions:
        """These variables' inputs, end to end."""
        return np.concatenate([np.empty(0, np.intp), *(self.spans[rv] for rv in variables)])


def kind(rv: Tensor) -> str:
    """The name of a random variable's distribution, such as ``Normal``."""
    op = rv.owner.op
    is_named = isinstance(op, XRV) and not op.core_dims[1]
    return type(op.core_op if is_named else op).__name__.removesuffix("RV")


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Put the subject in place of the "it" with which a reader's obstacle begins."""
    try:
        yield
    except Obstacle as obstacle:
        first, _, rest = str(obstacle).partition(" ")
        if first not in ("it", "its"):
            raise
        possessive = "'s" if first == "its" else ""
        raise Obstacle(f"{subject}{possessive} {rest}") from None
