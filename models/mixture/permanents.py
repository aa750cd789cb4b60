"""Compiled sums over all ways to give K components to K places. Import it late."""

import math

import numpy as np

from bayesaudit.data.arrays import Array, Positions, Vector
from bayesaudit.models.mixture.gathering import compiled

_DROPPED_ENTRY = -60.0
_DROPPED_MATRIX = -20.0


@compiled
def log_sum_of_permanents(scores: Array, n_occupied: Positions) -> Vector:
    """For each draw, ln Σ over members and labellings of exp Σ scores[draw, k, member, place].

    Only a member's first ``n_occupied`` places differ from one another. The sum runs over sets
    of used components, and visits only those that matter, so it costs at most K·2ᴷ and for
    clusters that are apart about K².
    """
    n_draws, count, n_members, _ = scores.shape
    sums, entries = np.full(n_draws, -np.inf), np.empty((count, count))
    table, sets = np.zeros(1 << count), np.empty(1 << count, np.int64)
    for draw in range(n_draws):
        for member in range(n_members):
            occupied = n_occupied[member]
            bound = math.lgamma(count - occupied + 1.0) if occupied < count - 1 else 0.0
            # Each component is first given to an empty place, and occupied ones take it away.
            for k in range(count):
                empty = scores[draw, k, member, count - 1] if occupied < count else 0.0
                bound += empty
                for place in range(occupied):
                    entries[place, k] = scores[draw, k, member, place] - empty
            for place in range(occupied):
                peak = -np.inf
                for k in range(count):
                    peak = max(peak, entries[place, k])
                bound += peak
                for k in range(count):
                    entries[place, k] -= peak
            if not bound > sums[draw] + _DROPPED_MATRIX:
                continue
            sets[0], table[0], first, last = 0, 1.0, 0, 1
            for place in range(occupied):
                end = last
                for k in range(count):
                    if entries[place, k] > _DROPPED_ENTRY:
                        entry = math.exp(entries[place, k])
                        for position in range(first, end):
                            used = sets[position]
                            term, grown = table[used] * entry, used | 1 << k
                            if grown != used and term > 1e-40:
                                if table[grown] == 0:
                                    sets[last] = grown
                                    last += 1
                                table[grown] += term
                first = end
            total = 0.0
            for position in range(last):
                total += table[sets[position]] * (position >= first)
                table[sets[position]] = 0.0
            if total:
                sums[draw] = np.logaddexp(sums[draw], bound + math.log(total))
    return sums
