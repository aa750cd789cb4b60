"""Some of a tape's slots as a function of some of its inputs, to be called inside a kernel."""

import numpy as np

from bayesaudit.inference.collapse.instructions import STEP_WIDTH, SUM, run_backward, run_forward
from bayesaudit.inference.collapse.tape import ONE, Tape
from bayesaudit.numerics.arrays import Array, Matrix, Positions, Vector
from bayesaudit.numerics.compilation import jit
from bayesaudit.numerics.native import packed, part, unsigned
from bayesaudit.numerics.vectors import fill


def packed_program(tape: Tape, inputs: Positions, outputs: Positions) -> Vector:
    """Its slots are numbered afresh, so that the cost does not grow with the rest of the tape."""
    is_kept = tape.needed_by(outputs)
    is_kept[ONE] = is_kept[1 + inputs] = True
    renumbered = np.cumsum(is_kept) - 1
    steps, terms, weights = tape.program(outputs)
    steps = steps.reshape(-1, STEP_WIDTH)
    steps[:, 1] = renumbered[steps[:, 1]]
    steps[steps[:, 0] != SUM, 2:] = renumbered[steps[steps[:, 0] != SUM, 2:]]
    ends = (unsigned(renumbered[each]) for each in (1 + inputs, outputs, terms))
    return packed([int(is_kept.sum()), len(steps)], *ends, unsigned(steps), weights)


@jit
def work_size(program: Vector) -> int:
    """What `run` and `pull_back` need."""
    return 2 * int(part(program, 0)[0] + part(program, 0)[1])


@jit
def _unpacked(program: Vector, work: Vector) -> tuple[Array, Array, Vector, Vector, Vector, Matrix]:
    size, count = int(part(program, 0)[0]), int(part(program, 0)[1])
    steps, terms = part(program, 4).view(np.uint32), part(program, 3).view(np.uint32)
    partials = work[2 * size : 2 * (size + count)].reshape(count, 2)
    return steps, terms, part(program, 5), work[:size], work[size : 2 * size], partials


@jit(error_model="numpy")
def run(program: Vector, inputs: Vector, outputs: Vector, work: Vector) -> None:
    """Set the outputs."""
    steps, terms, weights, values, _, partials = _unpacked(program, work)
    sources, results = part(program, 1).view(np.uint32), part(program, 2).view(np.uint32)
    values[ONE] = 1.0
    for at in range(len(inputs)):
        values[sources[at]] = inputs[at]
    run_forward(steps, terms, weights, values, partials)
    for at in range(len(outputs)):
        outputs[at] = values[results[at]]


@jit(error_model="numpy")
def pull_back(program: Vector, by_inputs: Vector, by_outputs: Vector, work: Vector) -> None:
    """After `run`: add the gradient in the inputs, given that in the outputs."""
    steps, terms, weights, _, adjoints, partials = _unpacked(program, work)
    sources, results = part(program, 1).view(np.uint32), part(program, 2).view(np.uint32)
    fill(adjoints, 0.0)
    for at in range(len(by_outputs)):
        adjoints[results[at]] += by_outputs[at]
    run_backward(steps, terms, weights, partials, adjoints)
    for at in range(len(by_inputs)):
        by_inputs[at] += adjoints[sources[at]]


@jit(nogil=True)
def outputs_and_gradients(
    program: Vector, points: Matrix, weights: Vector
) -> tuple[Matrix, Matrix]:
    """At each point: the outputs, and the gradient of their sum with these weights."""
    outputs, gradients = np.empty((len(points), len(weights))), np.zeros(points.shape)
    work = np.empty(work_size(program))
    for at in range(len(points)):
        run(program, points[at], outputs[at], work)
        pull_back(program, gradients[at], weights, work)
    return outputs, gradients
