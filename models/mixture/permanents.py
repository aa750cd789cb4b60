"""Compiled sums over all ways to give K components to K places. Import it late."""

import math

import numpy as np

from bayesaudit.data.arrays import Array, Matrix, Positions, Vector
from bayesaudit.models.mixture.gathering import compiled

_DROPPED_TERM = -90.0
_DROPPED_MEMBER = -20.0


@compiled
def log_sum_of_permanents(scores: Array, tilts: Matrix, n_occupied: Positions) -> Vector:
    """For each draw, ln Σ over members and labellings of exp Σ scores[draw, k, member, place].

    Only a member's first ``n_occupied`` places differ from one another. The sum runs over sets of
    used components, and drops those far below each place's favourite, so it costs at most K·2ᴷ
    and for clusters that are apart about K². ``tilts[draw, k]`` is added to a component's scores
    meanwhile, and must make each place favour the component that suits it.
    """
    n_draws, count, n_members, _ = scores.shape
    sums, entries, peaks = np.full(n_draws, -np.inf), np.empty((count, count)), np.empty(count)
    table, sets = np.zeros(1 << count), np.empty(1 << count, np.int64)
    least = math.exp(_DROPPED_TERM)
    for draw in range(n_draws):
        for member in range(n_members):
            occupied = n_occupied[member]
            bound = math.lgamma(count - occupied + 1.0) if occupied < count - 1 else 0.0
            for place in range(count):
                peaks[place] = -np.inf
                for k in range(count):
                    entries[place, k] = scores[draw, k, member, place] + tilts[draw, k]
                    peaks[place] = max(peaks[place], entries[place, k])
                bound += peaks[place]
            if not bound > sums[draw] + _DROPPED_MEMBER:
                continue
            sets[0], table[0], first, last = 0, 1.0, 0, 1
            for place in range(occupied):
                end = last
                for k in range(count):
                    if entries[place, k] - peaks[place] > _DROPPED_TERM:
                        entry = math.exp(entries[place, k] - peaks[place])
                        for position in range(first, end):
                            used = sets[position]
                            term, grown = table[used] * entry, used | 1 << k
                            if grown != used and term > least:
                                if table[grown] == 0:
                                    sets[last] = grown
                                    last += 1
                                table[grown] += term
                first = end
            # The empty places are alike, and take the components that are left in any order.
            for position in range(first, last):
                term = bound + math.log(table[sets[position]])
                for k in range(count):
                    if not sets[position] >> k & 1:
                        term += entries[-1, k] - peaks[-1]
                sums[draw] = np.logaddexp(sums[draw], term)
            for position in range(last):
                table[sets[position]] = 0.0
        for k in range(count):
            sums[draw] -= tilts[draw, k]
    return sums
