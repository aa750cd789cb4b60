"""Hands a compiled kernel to nutpie's sampler, with no Python in the loop and nothing to compile.

nutpie's public routes either compile for seconds or call back into Python for each gradient, so
this speaks to its native module, as `nutpie.compile_pymc_model` does.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from bayesaudit.inference.sampling.preconditioner import Stretch
from bayesaudit.inference.target import Target
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.cholesky import unwhitened
from bayesaudit.numerics.compilation import cfunc, vectorised
from bayesaudit.numerics.native import call_kernel, carray, doubles_at
from bayesaudit.numerics.vectors import add, add_dots, add_rows, copy, dot, fill
from bayesaudit.progress import progress_bar

_DOUBLES = "CPointer(float64)"
_RECOVERABLE = 3  # nutpie's code for a point to treat as a divergence
STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "logp": "lp",
    "depth": "tree_depth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
}


@vectorised
def _stretch(vector: Vector, stretch: Matrix) -> None:
    """`Stretch` in place. Each row is an axis, followed by its factor."""
    for row in range(len(stretch)):
        axis, factor = stretch[row, :-1], stretch[row, -1]
        add(vector, (factor - 1) * dot(axis, vector), axis)


@cfunc(
    f"int64(uint64, {_DOUBLES}, {_DOUBLES}, {_DOUBLES}, CPointer(int64))",
    error_model="numpy",
    fastmath={"reassoc", "contract"},
)
def _whitened(size: Any, position_at: Any, gradient_at: Any, value_at: Any, table: Any) -> int:
    """The kernel at centre + root·position. ``table`` is laid out by `sample`."""
    size = np.int64(size)
    position, by_position = carray(position_at, size), carray(gradient_at, size)
    data = carray(doubles_at(table[1]), table[2])
    centre = carray(doubles_at(table[3]), size)
    point, gradient = np.empty(size), np.empty(size)
    if table[5] == 1:
        scales = carray(doubles_at(table[4]), size)
        stretch = carray(doubles_at(table[6]), (table[7], size + 1))
        copy(point, position)
        _stretch(point, stretch)
        for i in range(size):
            point[i] = centre[i] + scales[i] * point[i]
        value = call_kernel(table[0], point, gradient, data)
        for i in range(size):
            by_position[i] = scales[i] * gradient[i]
        _stretch(by_position, stretch)
    else:
        root = carray(doubles_at(table[4]), (size, size))
        copy(point, centre)
        add_dots(point, root, position)
        value = call_kernel(table[0], point, gradient, data)
        fill(by_position, 0.0)
        add_rows(by_position, gradient, root)
    value_at[0] = value
    return 0 if np.isfinite(value + by_position.sum()) else _RECOVERABLE


@cfunc(f"int64(uint64, uint64, {_DOUBLES}, {_DOUBLES}, voidptr)")
def _keep_position(size: Any, _kept: Any, position_at: Any, draw_at: Any, _table: Any) -> int:
    for i in range(size):
        draw_at[i] = position_at[i]
    return 0


def sample(
    target: Target,
    centre: Vector,
    root: Array,
    stretch: Stretch,
    starts: Matrix,
    seed: int,
    cores: int,
    settings: dict[str, Any],
) -> tuple[Array, dict[str, Array]]:
    """Run NUTS on centre + root·stretch(z). A ``root`` that is a matrix takes no stretch.

    ``starts`` are values of z, one row a chain, and ``settings`` are nutpie's. Returns the target's
    points, shaped (chains, draws, d), and the sampler's statistics.
    """
    import pyarrow
    from nutpie import _lib as native

    size, tune, draws = len(centre), settings["num_tune"], settings["num_draws"]
    data, centre, root = (np.ascontiguousarray(each, float) for each in (target.data, centre, root))
    # What `_whitened` reads: 0 the kernel, 1 and 2 its data and their length, 3 the centre,
    # 4 and 5 the root and its number of axes, 6 and 7 the stretch and its number of rows.
    addresses = [data.ctypes.data, len(data), centre.ctypes.data, root.ctypes.data, root.ndim]
    packed = np.ascontiguousarray(np.column_stack([stretch.axes, stretch.factors]))
    table = np.array([target.kernel.address, *addresses, packed.ctypes.data, len(packed)])
    alive = (target, data, centre, root, packed, table)

    # nutpie asks for a start by seed, not by chain, so each chain gets a sampler of its own.
    def launch(chain: int, report: Any) -> Any:
        sizes: dict[str, int] = {}
        variables = native.PyVariable.new_variables(["z"], ["float64"], [(size,)], sizes, {})
        density = native.LogpFunc(_whitened.address, table.ctypes.data, alive)
        expand = native.ExpandFunc(size, size, _keep_position.address, 0, alive)
        model = native.PyMcModel(
            density, expand, variables, size, sizes, {}, lambda _: starts[chain].copy(), None
        )
        options = native.PyNutsSettings.Diag(seed + chain)
        options.update({**settings, "num_chains": 1})
        quiet, storage = native.ProgressType.none(), native.PyStorage.arrow()
        return native.PySampler.from_pymc(options, 1, model, quiet, report, 100, storage)

    samplers: list[Any] = []
    points, statistics = np.empty((len(starts), draws, size)), []
    with _progress(len(starts), tune + draws) as reports:

        def launch_up_to(count: int) -> None:
            while len(samplers) < min(count, len(starts)):
                samplers.append(launch(len(samplers), reports[len(samplers)]))

        try:
            launch_up_to(cores)
            for chain in range(len(starts)):
                samplers[chain].wait(None)
                trace = samplers[chain].take_results().get_arrow_trace()
                launch_up_to(chain + 1 + cores)
                drawn, noted = (pyarrow.record_batch(batch)[tune:] for (batch,) in trace)
                positions = drawn["z"].flatten().to_numpy().reshape(draws, size)
                np.add(centre, unwhitened(stretch(positions), root), out=points[chain])
                statistics.append([np.array(noted[name]) for name in STATISTICS])
        finally:
            for sampler in samplers:
                if not sampler.is_empty(ignore_error=True):
                    sampler.abort()
    by_name = zip(STATISTICS.values(), zip(*statistics, strict=True), strict=True)
    return points, {name: np.stack(chains) for name, chains in by_name}


@contextlib.contextmanager
def _progress(chains: int, steps: int) -> Iterator[list[Any]]:
    """A callback for each chain, feeding one bar."""
    if (bar := progress_bar(chains * steps, "NUTS", "draw")) is None:
        yield [None] * chains
        return
    done = [0] * chains
    with bar:

        def report(chain: int, states: list[Any]) -> None:
            done[chain] = states[0].finished_draws
            bar.update(sum(done) - bar.n)

        yield [functools.partial(report, chain) for chain in range(chains)]
