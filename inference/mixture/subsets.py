"""Compiled recursions over the subsets of a few rows, each a bit mask."""

import math

import numpy as np

from bayesaudit.inference.mixture.accumulate import compiled
from bayesaudit.numerics.arrays import Array, Matrix, Vector


@compiled
def with_one_more(table: Vector, scores: Vector) -> Vector:
    """For each set S, ln Σ exp(scores[T] + table[S − T]) over its subsets T: 3ⁿ terms in all."""
    result, terms = np.empty(len(table)), np.empty(len(table))
    for whole in range(len(table)):
        part, count, peak = whole, 0, -np.inf
        while count == 0 or part != whole:
            terms[count] = scores[part] + table[whole ^ part]
            peak = max(peak, terms[count])
            part, count = (part - 1) & whole, count + 1
        total = 0.0
        for position in range(count):
            if terms[position] > peak - 45:
                total += math.exp(terms[position] - peak)
        result[whole] = peak + math.log(total)
    return result


@compiled
def draw_subsets(wholes: Array, tables: Matrix, scores: Vector, uniforms: Vector) -> Array:
    """One term of `with_one_more` for each whole, in proportion to its size.

    ``tables`` holds that function's input and result. Equal wholes must lie together with their
    uniforms rising, so that one scan serves them all.
    """
    chosen, part, reached = np.empty(len(wholes), np.int64), 0, 0.0
    for draw in range(len(wholes)):
        whole = wholes[draw]
        if draw == 0 or whole != wholes[draw - 1]:
            part, reached = whole, math.exp(scores[whole] + tables[0, 0] - tables[1, whole])
        while reached < uniforms[draw] and part:
            part = (part - 1) & whole
            reached += math.exp(scores[part] + tables[0, whole ^ part] - tables[1, whole])
        chosen[draw] = part
    return chosen
