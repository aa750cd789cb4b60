"""More rows that lie beyond a basis, which must then be laid over all the rows afresh."""

import operator
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from bayesaudit.data.dataset import Dataset, Held
from bayesaudit.data.sizes import check_sizes, column_sizes
from bayesaudit.errors import InputError
from bayesaudit.formula.design import Design
from bayesaudit.formula.encoding import encode, usable
from bayesaudit.formula.evaluation import Scope
from bayesaudit.formula.learning import learn
from bayesaudit.formula.rows import Rows
from bayesaudit.formula.tally import Tally
from bayesaudit.io.inputs import source_of, whole
from bayesaudit.numerics.arrays import Array

_MAX_SHARE_BEYOND = 0.1
"""More rows from the same population fall past the ends now and then."""
_MAX_OVERSHOOT = 0.5


def refitted_rows(design: Design, earlier: Dataset | None, data: Any) -> Dataset | None:
    """The earlier rows and these on a new design, or None if the old one serves them."""
    if not design.bounded:
        return None
    wanted = replace(design.wanted(response=True), is_training=True)
    source, later = source_of(data, wanted), None
    if source is not None and source.is_large:
        counts = source.reduce(partial(_beyond, design), operator.add)
    else:
        counts = _beyond(design, later := whole(source or data, wanted))
    total, beyond, far = counts.T
    if earlier is None or not earlier.tables or later is None:
        for node, is_past in zip(
            design.bounded, far + (beyond > _MAX_SHARE_BEYOND * total), strict=True
        ):
            if is_past:
                raise InputError(
                    f"The new rows lie well beyond the range over which {node.text} was laid, and "
                    "it can't be laid afresh: that takes all the rows in memory as they were "
                    "given, which no saved fit keeps, even with rows=True. Fit again on the old "
                    "and new rows together, with a lower_bound and upper_bound that cover those "
                    "to come."
                )
        return None
    if not beyond.any():
        return None
    tables = (*earlier.tables, design.table(later).only(name for name, _ in design.training_uses))
    design = learn(replace(design, state={}), lambda work, merge: reduce(merge, map(work, tables)))
    blocks = [encode(design, table, response=True).rows for table in tables]
    Tally.of(design, tables[-1], len(blocks[-1])).report(design)
    rows = Rows.joined(blocks)
    check_sizes(design, column_sizes(rows))
    held = Held(design, rows, sum(map(len, tables)) - len(rows))
    held.tables = tables
    return held


def _beyond(design: Design, frame: Any) -> Array:
    """For each basis: all rows, those past an end by half a function's share, those far past."""
    table, counts = design.table(frame), []
    scope = Scope(table, usable(design, table), design.state)
    for node, basis in design.bounded.items():
        past = basis.overshoot(scope.numbers(node.operands[0]), design.state[node.text])
        margin = 0.5 / max(len(basis.suffixes or ()), 5)
        counts.append([len(past), np.sum(past > margin), np.sum(past > _MAX_OVERSHOOT)])
    return np.array(counts)
