"""Gibbs chains that can jump between modes.

Sweeps alone cannot cross from one good clustering to another. So between sweeps each chain may
swap its state for a draw from a `Proposal` that covers every mode found, by iterated importance
resampling, which leaves the posterior invariant and weighs the modes by their true mass.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesaudit.inference.mixture.em import PLAUSIBLE, variational
from bayesaudit.inference.mixture.proposal import MAX_COMPONENTS, Proposal
from bayesaudit.inference.mixture.restarts import ROUGH, Search
from bayesaudit.inference.mixture.sweeps import record
from bayesaudit.inference.mixture.target import MixtureTarget
from bayesaudit.models.mixture.components import Components
from bayesaudit.models.mixture.problem import MixtureProblem
from bayesaudit.models.mixture.shape import Shape
from bayesaudit.numerics.arrays import Vector

_SCOUTS, _SCOUT_DRAWS, _SCOUT_THIN = 12, 6, 4
_MEMBERS = 64
"""Draws of the warm-up that jumps may aim at."""
_TRIES = 4
"""Offers at each chance to jump."""
_SECONDS_WORTH_THREADS = 5e-4


def sweep_seconds(shape: Shape, n_rows: int) -> float:
    """A rough cost of one sweep. Plans use this and never a clock, so that seeds repeat."""
    per_component = 400 + 100 * shape.spans + 15 * shape.size**2 + shape.size**3 / 4
    per_row = 2.5 + shape.components * (0.4 + 0.09 * (shape.n_features + shape.dimension))
    return 1e-9 * (shape.components * per_component + n_rows * per_row)


@dataclass(eq=False)
class Chains:
    """The chains' present ``states``, and draws from short chains at every optimum."""

    problem: MixtureProblem
    states: Components
    rng: np.random.Generator
    cores: int = 1
    scouted: Components | None = None

    @classmethod
    def warmed_up(
        cls,
        problem: MixtureProblem,
        rng: np.random.Generator,
        chains: int,
        tune: int,
        search: Search = ROUGH,
        cores: int = 1,
    ) -> Chains:
        """Chains that started from the plausible variational optima, after ``tune`` sweeps."""
        optima, runs = search.run(problem, variational, problem.prior.distribution, rng)
        scouts = cls(problem, optima[:_SCOUTS].sample(rng, 1)[0].copied(), rng, cores)
        scouted = scouts.run(_SCOUT_DRAWS + 2, _SCOUT_THIN, jumps=0)[:, 2:].flattened()
        plausible = (runs.objectives[:_SCOUTS] > runs.objectives[0] - PLAUSIBLE).sum()
        starts = scouts.states[np.arange(chains) % plausible].copied()
        warmed = cls(problem, starts, rng, cores, scouted)
        warmed.learn(warmed.run(max(tune // 5, 1), 5, jumps=10), _MEMBERS)
        return warmed

    def learn(self, draws: Components, count: int) -> None:
        """Let later jumps also go where ``count`` of these draws, shaped (chains, draws), were."""
        assert self.scouted is not None
        flat = draws.flattened()
        self.scouted = self.scouted.joined(flat[self.rng.permutation(len(flat))[:count]])

    def run(self, draws: int, thin: int, jumps: int) -> Components:
        """Draws shaped (chains, draws), ``thin`` sweeps apart, with ``jumps`` chances to jump."""
        problem, chains = self.problem, len(self.states)
        sizes = [array[0].size for array in self.states.arrays]
        kept, streams = np.empty((chains, draws, sum(sizes))), self.rng.spawn(chains)
        jumps = min(jumps, draws) if 1 < problem.shape.components <= MAX_COMPONENTS else 0
        edges = np.linspace(0, draws, max(jumps, 1) + 1).astype(np.intp)
        stretch = edges[1] * thin * sweep_seconds(problem.shape, problem.n_rows)
        columns, prior, chances = problem.columns, problem.prior.arrays, self._jumps(jumps)

        def advance(chain: int, part: slice) -> None:
            state = self.states[chain].arrays
            record(columns, *prior, state, thin, streams[chain], kept[chain, part])

        with ThreadPoolExecutor(self.cores) as pool:
            each: Callable[..., Any] = pool.map if stretch > _SECONDS_WORTH_THREADS else map
            for part in map(slice, edges, edges[1:]):
                next(chances, None)
                list(each(advance, range(chains), [part] * chains))
        parts = zip(np.split(kept, np.cumsum(sizes)[:-1], 2), self.states.arrays, strict=True)
        arrays = (part.reshape(chains, draws, *like.shape[1:]) for part, like in parts)
        return Components(problem.shape, *arrays)

    def _jumps(self, count: int) -> Iterator[None]:
        """Each step of this iterator gives every chain one chance."""
        if not count or self.scouted is None:
            return
        chains, target = len(self.states), MixtureTarget(self.problem)
        proposal = Proposal.around(self.problem, self.scouted, self.rng)

        def log_weights(components: Components, unknown: float) -> Vector:
            """No jump goes to or from a state that the proposal can't score, which is fair."""
            ratios = log_ratios(target.log_joint(components), proposal.log_density(components))
            return np.where(np.isnan(ratios), unknown, ratios) + self.rng.gumbel(size=len(ratios))

        offers = proposal.sample(self.rng, count * chains * _TRIES)
        # The largest of the log weights plus Gumbel noise is a draw in proportion to the weights.
        noisy = log_weights(offers, -np.inf).reshape(-1, _TRIES)
        best = (np.arange(len(noisy)) * _TRIES + noisy.argmax(axis=1)).reshape(count, chains)
        for chosen in best:
            moves = noisy.ravel()[chosen] > log_weights(self.states, np.inf)
            for ours, offered in zip(self.states.arrays, offers.arrays, strict=True):
                ours[moves] = offered[chosen[moves]]
            yield


def log_ratios(log_joint: Vector, log_proposal: Vector) -> Vector:
    """ln p − ln q, and −∞ wherever p is zero."""
    return log_joint - np.where(np.isfinite(log_joint), log_proposal, 0.0)
