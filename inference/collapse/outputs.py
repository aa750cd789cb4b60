"""A draw's variables and deterministics, read onto the tape: that spares compiling their graphs."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesaudit.inference.collapse.linear_forms import LinearForm, positions_in
from bayesaudit.inference.collapse.reading import ModelReader
from bayesaudit.models.layout import Draws
from bayesaudit.models.pymc.evaluation import Evaluator
from bayesaudit.models.pymc.problem import PyMCProblem
from bayesaudit.models.pymc.tensors import quietly
from bayesaudit.numerics.arrays import Mask, Matrix, Positions, Vector


@dataclass(frozen=True, eq=False)
class Outputs:
    """Every entry of a draw, end to end."""

    problem: PyMCProblem
    forms: LinearForm
    slots: Positions
    is_read: Mask
    """Whether it matched PyMC's value."""

    @classmethod
    def of(
        cls, problem: PyMCProblem, reader: ModelReader, inputs: Vector, point: Vector
    ) -> Outputs:
        """Checked where the tape's ``inputs`` stand for PyMC's unconstrained ``point``."""
        graphs = problem.graphs
        every = graphs.deterministics | dict(zip(problem.names, graphs.parameters, strict=True))
        declared, forms, expected = Evaluator(problem.inputs_at(point)), [], []
        with quietly():
            for name, shape in graphs.shapes.items():
                try:
                    form, value = reader.either(every[name]), declared(every[name])
                # As on the way to a route, any operation may be here, and may fail in any way.
                # Nor has what is drawn afterwards any form.
                except Exception:
                    form, value = np.zeros(shape), np.full(shape, np.nan)
                forms.append(form)
                expected.append(np.ravel(value))
        joined = LinearForm.joined(reader.tape, forms)
        found = reader.tape.values(inputs[None], slots := joined.slots())[0]
        is_read = np.isclose(found, np.concatenate(expected), rtol=1e-9, atol=0)
        return cls(problem, joined, slots, is_read)

    @classmethod
    def near_start(
        cls,
        problem: PyMCProblem,
        reader: ModelReader,
        to_declared: Callable[[Matrix], Matrix] = np.asarray,
    ) -> Outputs:
        """Checked at a random point."""
        inputs = problem.start + np.random.default_rng(0).normal(0, 0.1, len(problem.start))
        return cls.of(problem, reader, inputs, to_declared(inputs[None])[0])

    @cached_property
    def places(self) -> dict[str, Positions]:
        """Where each variable's entries are, in its own shape."""
        shapes = self.problem.graphs.shapes
        starts = np.cumsum([0, *map(math.prod, shapes.values())])
        return {
            name: at + positions_in(shapes[name]) for name, at in zip(shapes, starts, strict=False)
        }

    def draws(self, points: Matrix, inputs: Positions | None = None) -> Draws:
        """At points that hold these ``inputs`` of the tape, or else all of them in order."""
        problem, places = self.problem, self.places
        n_free = sum(places[name].size for name in problem.names)
        if inputs is None and not self.is_read[:n_free].all():
            return problem.constrain(points)
        are_floats = all(each.dtype == "float64" for each in problem.graphs.deterministics.values())
        is_whole = are_floats and self.is_read[n_free:].all()
        draws = {
            name: self.forms.tape.values(points, self.slots[places[name]], inputs)
            for name in (places if is_whole else problem.names)
        }
        return draws if is_whole else problem.completed(draws)
