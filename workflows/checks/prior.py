"""Whether the prior and the data disagree (Box 1980; Evans and Moshonov 2006).

A Gaussian prior's mean and the data's estimate lie z apart, where z² is the posterior mean's
squared distance from the first, in prior sds, plus that from the second, in standard errors.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError, quoted
from bayesaudit.models.priors.gaussian import Flat
from bayesaudit.models.priors.named import spelling
from bayesaudit.models.priors.penalties import Penalty
from bayesaudit.models.problem import Model
from bayesaudit.numerics.arrays import Vector
from bayesaudit.workflows.checks.report import LEVEL, Check
from bayesaudit.workflows.checks.residuals import Residuals, whitener
from bayesaudit.workflows.results import Result, draw_size, uses_prior

_DRAWS, _TAIL, _MAX_PARAMETERS, _MAX_NUMBERS = 4000, 0.002, 50, 2000
_MIN_DISTANCE, _MIN_PULL = 3.3, 5.0


def prior_conflict(fit: Result, responses: Sequence[Residuals]) -> Check | None:
    """``responses`` are those whose design allows for every coefficient, or for none."""
    from scipy.special import ndtri

    prior = getattr(fit.model, "prior", "declared") if isinstance(fit.model, Model) else "declared"
    if not uses_prior(fit) or fit.verdict == "reject":
        return None
    if isinstance(prior, Flat) and prior.noise is None:
        return Check(True, "A flat prior has no centre for the data to contradict.")
    # The default prior takes its centre and scale from the data, and its tail is there to be used.
    from_prior = pd.Series(dtype=float) if prior is None else _from_the_prior(fit, prior)
    parts = [from_prior, *(_from_the_data(fit, each, len(responses) > 1) for each in responses)]
    if not (parts := [part for part in parts if len(part)]):
        return None
    distances = np.sqrt((pd.concat(parts) ** 2).groupby(level=0, sort=False).sum())
    limit = max(-ndtri(LEVEL / 2 / len(distances)), _MIN_DISTANCE)
    if not len(worst := distances[distances > limit].sort_values(ascending=False)):
        return Check(True, "The prior and the data agree on every parameter that was checked.")
    summary = (
        f"The prior and the data disagree about {quoted(worst.index, most=3)}, by "
        f"{worst.iloc[0]:.2g} sds or more."
    )
    if isinstance(prior, Penalty):
        return Check(False, summary, "Lower the penalty, or choose it with ba.compare(by='cv').")
    return Check(False, summary, "Check the prior's centre and units, or widen it.")


def _from_the_prior(fit: Result, prior: object) -> pd.Series:
    """Each sd is taken from a far quantile on the posterior's side, to allow for heavy tails."""
    from scipy.special import ndtri

    layout, rng = fit.problem.layout, np.random.default_rng(0)
    if draw_size(fit) > _MAX_NUMBERS:
        return pd.Series(dtype=float)
    try:
        drawn = layout.flatten(fit.problem.draw_prior(rng, _DRAWS))
    except InputError:  # It is improper.
        return pd.Series(dtype=float)
    places = np.flatnonzero(~layout.is_derived)
    if isinstance(prior, Mapping):
        keys = tuple(map(spelling, prior))
        named = [at for at in places if spelling(layout.labels[at]).startswith(keys)]
        places = np.array(named, np.intp)
    places = places[np.argsort(layout.precedence[places], kind="stable")[:_MAX_PARAMETERS]]
    low, middle, high = np.quantile(drawn[:, places], [_TAIL, 0.5, 1 - _TAIL], axis=0)
    gaps = np.median(layout.flatten(fit.posterior.sample(rng, 200))[:, places], axis=0) - middle
    reach = np.where(gaps > 0, high - middle, middle - low)
    distances: Vector = np.abs(gaps) / np.where(reach > 0, reach, np.inf) * -ndtri(_TAIL)
    return pd.Series(distances, [layout.labels[at] for at in places]).dropna()


def _from_the_data(fit: Result, residuals: Residuals, is_one_of_several: bool) -> pd.Series:
    """How many standard errors each coefficient would move if the prior let go of it."""
    from scipy.special import ndtri, stdtr

    if residuals.family in ("pymc", "mixture"):
        # Only the fitted values' level and scale can be tried, and other faults move those too.
        pull = np.linalg.norm(residuals.basis.T @ residuals.pearson)
        pull /= max(np.std(residuals.unexplained(residuals.pearson)), 1.0)
        return pd.Series({residuals.name: pull * (pull > _MIN_PULL)})
    design, labels = fit.problem.design, fit.problem.layout.labels
    root = whitener(residuals.design)
    errors = np.linalg.norm(root, axis=1)
    moves = np.abs(root @ (residuals.basis.T @ residuals.pearson)) / np.where(
        errors, errors, np.inf
    )
    left = residuals.unexplained(residuals.pearson)
    scale = np.sqrt(left @ left / residuals.df)
    if residuals.estimates_scale:
        tails = stdtr(residuals.df, -moves / scale)
        moves = -ndtri(np.maximum(tails, 1e-300))
    else:
        moves /= max(float(scale), 1.0)
    first = labels[0] if not (design.columns or is_one_of_several) else "Intercept"
    names = [first] * (len(moves) - len(design.columns)) + list(design.columns)
    if is_one_of_several:
        names = [f"{residuals.name.rpartition(' = ')[2]}:{name}" for name in names]
    return pd.Series(moves, names)
