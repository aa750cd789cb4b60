"""Which entries of long variables ArviZ should diagnose: it takes milliseconds for each.

Every entry is screened by the variance of its batch means, which R-hat and the effective size also
rest on, and the worst few of each variable go on to ArviZ.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from bayesaudit.models.layout import MAX_SMALL_VARIABLE, Draws, Layout, Variable, over_parameters
from bayesaudit.numerics.arrays import Matrix

MAX_UNSCREENED = 40
_BATCHES, _WORST, _MANY = 16, 2, 500


def screened(layout: Layout, draws: Draws, chains: int) -> Layout:
    """The suspects. Free variables that a summary leaves out, as group effects are, count too.

    Those of them that were picked from very many entries are marked as hidden.
    """
    is_short = len(layout.labels) <= MAX_UNSCREENED
    variables = tuple(
        each
        if each.circle or (is_short and each.labels) or 0 < len(each.labels) <= MAX_SMALL_VARIABLE
        else _suspects(each, draws[each.name].reshape(len(draws[each.name]), -1), chains)
        for each in layout.variables
        if each.labels or not (each.is_derived or each.name in layout.conditional)
    )
    return replace(layout, variables=variables)


def _suspects(variable: Variable, flat: Matrix, chains: int) -> Variable:
    shown = (
        np.arange(flat.shape[1])
        if variable.shown is None or not variable.labels
        else np.array(variable.shown)
    )
    scores = over_parameters(partial(_scores, chains=chains), flat)[:, shown]
    worst = np.unique(np.argsort(-scores, axis=1)[:, :_WORST])
    labels = (variable.labels[at] if variable.labels else f"{variable.name}[{at}]" for at in worst)
    positions, is_hidden = tuple(shown[worst].tolist()), not variable.labels and len(shown) > _MANY
    return replace(variable, labels=tuple(labels), shown=positions, is_hidden=is_hidden)


@np.errstate(all="ignore")
def _scores(values: Matrix, chains: int) -> Matrix:
    """For location and for spread, the share of the variance between batches and half chains."""
    length = values.shape[1] // chains
    batches = _BATCHES if length >= 2 * _BATCHES else 2
    values = values.reshape(len(values), chains, length)[..., : length - length % batches]
    values = values.reshape(len(values), -1)
    values -= values.mean(axis=1, keepdims=True)
    values /= np.sqrt(np.vecdot(values, values) / values.shape[1])[:, None]
    # As ranks do, clipping keeps a few far draws from hiding the rest.
    values = values.clip(-2, 2, out=values)
    scores = []
    for _ in range(2):
        means = values.reshape(len(values), chains * batches, -1).mean(axis=2)
        variance = np.vecdot(values, values) / values.shape[1] - means.mean(axis=1) ** 2
        halves = means.reshape(len(means), 2 * chains, -1).mean(axis=2)
        scores += [means.var(axis=1) / variance, halves.var(axis=1) / variance]
        np.abs(values, out=values)
    return np.nan_to_num(scores, nan=-1.0, posinf=-1.0)
