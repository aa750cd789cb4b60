"""NUTS for a target that is nearly a standard normal, whose flow is followed exactly.

Leapfrog steps must shrink as the fourth root of the dimension even on a Gaussian. Here the normal's
part of each step is a rotation, and only the remainder is integrated numerically (Shahbaba, Lan,
Johnson and Neal 2014). The trajectory is sampled as in Betancourt (2017).
"""

import math
from dataclasses import dataclass

import numpy as np

from bayesaudit.inference.target import StandardisedTarget
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.compilation import compiled, vectorised
from bayesaudit.numerics.native import call_kernel, uncounted
from bayesaudit.numerics.vectors import add, copy, dot

STATISTICS = {
    "diverging": bool,
    "energy": float,
    "lp": float,
    "tree_depth": int,
    "n_steps": int,
    "step_size": float,
    "acceptance_rate": float,
}
MAX_DEPTH = 10
MAX_STEP = 1.15
_MAX_ENERGY_ERROR = 1000.0
_MIN_COSINE = 0.25
"""A trajectory ends a little before its U-turn. Doubling one just short of it would complete a
whole turn, which looks like none."""


@dataclass
class Chain:
    """Its position, its step size and its own random numbers, all of which `advance` moves on."""

    position: Vector
    step_size: float
    rng: np.random.Generator

    def advance(
        self,
        target: StandardisedTarget,
        draws: Matrix,
        gains: Vector,
        acceptance: float,
        powers: Vector,
    ) -> Matrix:
        """One transition for each of the ``gains``, by which the step size then adapts.

        Each is on the normal times a power of the target's ratio to it. ``draws`` gets their
        positions, if it has rows. Returns the `STATISTICS`, and last the log of that ratio.
        """
        found = np.empty((len(gains), len(STATISTICS) + 1))
        state = target.kernel.address, target.data, target.n_irregular, self.position, self.rng
        self.step_size = _advance(*state, self.step_size, gains, acceptance, powers, draws, found)
        return found


@vectorised
def _kick(state: Matrix, irregular: int, length: float, power: float) -> None:
    x, p, force = state[0], state[1], state[2]
    for j in range(len(x)):
        p[j] += length * power * force[j]
    for j in range(irregular):
        p[j] -= length * x[j]


@vectorised
def _flow(state: Matrix, irregular: int, length: float) -> None:
    for j in range(irregular):
        state[0, j] += length * state[1, j]
    x, p = state[0, irregular:], state[1, irregular:]
    cos, sin = math.cos(length), math.sin(length)
    for j in range(len(x)):
        x[j], p[j] = cos * x[j] + sin * p[j], cos * p[j] - sin * x[j]


@vectorised
def _remainder(address: int, data: Vector, state: Matrix) -> tuple[float, float]:
    """The log of the target over the normal, whose gradient is left as the force; and ½|x|²."""
    x, force = state[0], state[2]
    value, half_square = call_kernel(address, x, force, data), 0.5 * dot(x, x)
    add(force, 1.0, x)
    return value + half_square, half_square


@vectorised
def _has_turned(first: Matrix, last: Matrix, sign: float) -> bool:
    span = along_first = along_last = first_speed = last_speed = 0.0
    for j in range(first.shape[1]):
        gap = last[0, j] - first[0, j]
        span += gap * gap
        along_first += gap * first[1, j]
        along_last += gap * last[1, j]
        first_speed += first[1, j] * first[1, j]
        last_speed += last[1, j] * last[1, j]
    least = min(
        sign * along_first / math.sqrt(first_speed), sign * along_last / math.sqrt(last_speed)
    )
    return least < _MIN_COSINE * math.sqrt(span)


@compiled
def _advance(
    address: int,
    data: Vector,
    irregular: int,
    position: Vector,
    rng: np.random.Generator,
    step_size: float,
    gains: Vector,
    acceptance: float,
    powers: Vector,
    draws: Matrix,
    found: Matrix,
) -> float:
    # A state is a position, a momentum and a force.
    states, shared = np.empty((4 + MAX_DEPTH, 3, len(position))), uncounted(data)
    ends, current, proposed, marks = states[:2], states[2], states[3], states[4:]
    copy(current[0], position)
    ratio, half_square = _remainder(address, shared, current)
    for count in range(len(gains)):
        power, step = powers[count], step_size * (0.85 + 0.3 * rng.random())
        for j in range(len(position)):
            current[1, j] = rng.standard_normal()
        for end in range(2):
            copy(ends[end].ravel(), current.ravel())
        start = energy = half_square + 0.5 * dot(current[1], current[1]) - power * ratio
        weight, accepted, steps, depth, has_diverged, is_open = 1.0, 0.0, 0, 0, False, True
        while is_open and depth < MAX_DEPTH:
            end = int(rng.random() < 0.5)
            state, sign, new_weight, new = ends[end], 2.0 * end - 1, 0.0, (0.0, 0.0, 0.0)
            n_marks = 0
            for leaf in range(1 << depth):
                _kick(state, irregular, sign * step / 2, power)
                _flow(state, irregular, sign * step)
                its_ratio, its_square = _remainder(address, shared, state)
                _kick(state, irregular, sign * step / 2, power)
                its_energy = its_square + 0.5 * dot(state[1], state[1]) - power * its_ratio
                steps += 1
                if not its_energy - start < _MAX_ENERGY_ERROR:
                    has_diverged, is_open = True, False
                    break
                its_weight = math.exp(min(start - its_energy, 600.0))
                accepted += min(its_weight, 1.0)
                new_weight += its_weight
                if rng.random() * new_weight <= its_weight:
                    copy(proposed.ravel(), state.ravel())
                    new = its_ratio, its_square, its_energy
                # An even leaf begins subtrees, and an odd one ends as many as it has trailing ones.
                if leaf % 2 == 0:
                    copy(marks[n_marks].ravel()[: 2 * len(position)], state.ravel())
                    n_marks += 1
                    continue
                bits, n_marks = leaf, n_marks + 1
                while bits % 2 and is_open:
                    bits, n_marks = bits // 2, n_marks - 1
                    is_open = not _has_turned(marks[n_marks - 1], state, sign)
                if not is_open:
                    break
            depth += 1
            if is_open:
                if rng.random() * weight <= new_weight:
                    copy(current.ravel(), proposed.ravel())
                    ratio, half_square, energy = new
                weight += new_weight
                is_open = not _has_turned(ends[0], ends[1], 1.0)
        rate = accepted / steps
        step_size = min(step_size * math.exp(gains[count] * (rate - acceptance)), MAX_STEP)
        row = found[count]
        row[0], row[1], row[2], row[3] = has_diverged, energy, ratio - half_square, depth
        row[4], row[5], row[6], row[7] = steps, step, rate, ratio
        if len(draws):
            copy(draws[count], current[0])
    copy(position, current[0])
    return step_size
