"""Sums over all K! labellings of a mixture's components, which are matrix permanents."""

import math

import numpy as np

from bayesaudit.inference.mixture.kernels import compiled
from bayesaudit.numerics.arrays import Array, Matrix, Positions, Vector

_DROPPED_TERM, _DROPPED_SET, _DROPPED_MEMBER = -90.0, -25.0, -20.0
"""Below the member's bound; the last two below the sum so far."""
_BITS = 16
_MAX_WORK = 2_000_000
"""Terms for one draw. Only many components that overlap one another need more."""


@compiled
def log_sum_of_permanents(scores: Array, tilts: Matrix, n_occupied: Positions) -> Vector:
    """For each draw, ln Σ over members and labellings of exp Σ scores[draw, k, member, place].

    Only a member's first ``n_occupied`` places differ from one another. The sum runs over sets of
    used components, and drops those far below each place's favourite, so it costs at most K·2ᴷ
    and for clusters that are apart about K². ``tilts[draw, k]`` is added to a component's scores
    meanwhile, and must make each place favour the component that suits it. A draw that would
    cost too much gets NaN.
    """
    n_draws, count, n_members, _ = scores.shape
    sums, entries, largest = np.full(n_draws, -np.inf), np.empty((count, count)), np.empty(count)
    # A hash table from sets to their sums, and its filled slots in order of size.
    size = 1 << min(count + 1, _BITS)
    sets, table, slots = np.zeros(size, np.int64), np.zeros(size), np.empty(size, np.int64)
    for draw in range(n_draws):
        # The sum is total × exp(level). Its logarithm in ``sums`` lags, to spare taking many.
        work, level, total = 0, -np.inf, 0.0
        for member in range(n_members):
            occupied = n_occupied[member]
            bound = math.lgamma(count - occupied + 1.0) if occupied < count - 1 else 0.0
            for place in range(count):
                largest[place] = -np.inf
                for k in range(count):
                    entries[place, k] = scores[draw, k, member, place] + tilts[draw, k]
                    largest[place] = max(largest[place], entries[place, k])
                bound += largest[place]
            if not bound > sums[draw] + _DROPPED_MEMBER:
                continue
            log_least = max(_DROPPED_TERM, sums[draw] + _DROPPED_SET - bound)
            least = math.exp(log_least)
            slots[0], sets[0], table[0], first, last = 0, 0, 1.0, 0, 1
            for place in range(occupied):
                end = last
                for k in range(count):
                    shortfall = entries[place, k] - largest[place]
                    if shortfall < log_least or work > _MAX_WORK:
                        continue
                    entry = math.exp(shortfall) if shortfall else 1.0
                    work += end - first
                    for position in range(first, end):
                        used = sets[slots[position]]
                        term, grown = table[slots[position]] * entry, used | 1 << k
                        if grown != used and term > least:
                            slot = _slot(grown, sets, table)
                            if table[slot] == 0:
                                if 2 * last > size:
                                    work = _MAX_WORK + 1
                                    break
                                slots[last], sets[slot] = slot, grown
                                last += 1
                            table[slot] += term
                first = end
            # The empty places are alike, and take the components that are left in any order.
            for position in range(first, last):
                unit = bound
                for k in range(count):
                    if not sets[slots[position]] >> k & 1:
                        unit += entries[-1, k] - largest[-1]
                if unit > level:
                    level, total = unit, total * math.exp(level - unit) + table[slots[position]]
                    sums[draw] = level + math.log(total)
                elif unit > -np.inf:
                    total += table[slots[position]] * math.exp(unit - level)
            for position in range(last):
                table[slots[position]] = 0.0
            if work > _MAX_WORK:
                total = np.nan
                break
        sums[draw] = level + np.log(total)
        for k in range(count):
            sums[draw] -= tilts[draw, k]
    return sums


@compiled
def _slot(key: int, sets: Positions, table: Vector) -> int:
    """Where this set is, or may go: multiplicative hashing, and linear probing."""
    slot = (key * 0x2545F4914F6CDD1D >> 40) & (len(sets) - 1)
    while table[slot] != 0 and sets[slot] != key:
        slot = (slot + 1) & (len(sets) - 1)
    return slot
