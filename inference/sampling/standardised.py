"""Chains on a `StandardisedTarget`: a warm-up that improves its coordinates, and then draws."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np

from bayesaudit.inference.sampling.split_nuts import STATISTICS, Chain
from bayesaudit.inference.target import StandardisedTarget
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.progress import progress_bar

TUNE = 160
_STAGES = (0.15, 0.2, 0.4)
"""Shares of the warm-up after which the coordinates adapt. The rest only tunes the step size."""
_CELLS_A_CALL = 1 << 25
"""Transitions × data, in one compiled call. Ctrl-C waits for it."""


def advance(
    target: StandardisedTarget,
    chains: list[Chain],
    cores: int,
    powers: Vector,
    title: str,
    *,
    acceptance: float | None = None,
    keeps_points: bool = True,
) -> tuple[Array, Array]:
    """`Chain.advance` for every chain. With an ``acceptance``, the step sizes adapt towards it."""
    count = len(powers)
    points = np.empty((len(chains), count * keeps_points, len(target.start)))
    found = np.empty((len(chains), count, len(STATISTICS) + 1))
    gains = (1.5 if acceptance else 0.0) / (1 + np.arange(count)) ** 0.7
    step = max(_CELLS_A_CALL // (len(target.data) + 1000), 1)

    def move(at: int, block: slice) -> None:
        arguments = points[at, block], gains[block], acceptance or 0.0, powers[block]
        found[at, block] = chains[at].advance(target, *arguments)

    bar = progress_bar(count, title, "draw")
    with ThreadPoolExecutor(cores) as pool, nullcontext() if bar is None else bar:
        for start in range(0, count, step):
            list(pool.map(move, range(len(chains)), itertools.repeat(slice(start, start + step))))
            if bar is not None:
                bar.update(min(step, count - start))
    return points, found


class StandardisedChains:
    """Each run goes on from where the last one ended."""

    def __init__(
        self, target: StandardisedTarget, chains: int, cores: int, rng: np.random.Generator
    ) -> None:
        self.target, self._cores = target, cores
        self._chains = [Chain(self._scattered(own), 0.5, own) for own in rng.spawn(chains)]

    def run(
        self, draws: int, tune: int, acceptance: float
    ) -> tuple[Array, dict[str, Array], Matrix]:
        """Points of the `target` as it is afterwards, shaped (chains, draws, d); their statistics;
        and their log density plus ½|x|².
        """
        for at, share in enumerate(_STAGES):
            points = self._tuned(max(int(share * tune), 4), acceptance)
            settled = points[:, points.shape[1] // 4 :]
            self.target, positions = self.target.adapted(settled, is_final=at == len(_STAGES) - 1)
            for chain, position in zip(self._chains, positions, strict=True):
                chain.position = self._drawn_in(position.copy())
        self._tuned(max(int((1 - sum(_STAGES)) * tune), 4), acceptance)
        points, found = advance(self.target, self._chains, self._cores, np.ones(draws), "NUTS")
        statistics: dict[str, Array] = {
            name: found[..., at].astype(kind) for at, (name, kind) in enumerate(STATISTICS.items())
        }
        return points, statistics, found[..., -1]

    def _tuned(self, count: int, acceptance: float) -> Array:
        """The chains pool their step sizes afterwards."""
        arguments = self.target, self._chains, self._cores, np.ones(count), "warm-up"
        points, _ = advance(*arguments, acceptance=acceptance)
        pooled = float(np.exp(np.log([chain.step_size for chain in self._chains]).mean()))
        for chain in self._chains:
            chain.step_size = pooled
        return points

    def _scattered(self, rng: np.random.Generator) -> Vector:
        """The scales start wider than their posterior, so that R-hat has something to find."""
        point = rng.standard_normal(len(self.target.start))
        point[: self.target.n_irregular] *= 1.5
        return self._drawn_in(point)

    def _drawn_in(self, point: Vector) -> Vector:
        """Towards the origin, until its density is sane."""
        lowest = self.target.log_density(self.target.start[None])[0] - 100 - 2 * len(point)
        while point.any() and not self.target.log_density(point[None])[0] > lowest:
            point = np.nan_to_num(point) / 2
        return point
