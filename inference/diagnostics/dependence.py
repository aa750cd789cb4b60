"""Whether two sets of draws tie their parameters together in the same way."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesaudit.inference.solution import Posterior
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Layout, thinned
from bayesaudit.numerics.arrays import Matrix, Positions

SPREAD_LIMITS = (1.25, 1.5)
"""The factor by which a combination's sd is off: trusted up to the first, rejected beyond both."""
_MAX_DRAWS, _MAX_PARAMETERS = 4000, 200
_BLOCK = 25
"""Draws are split in alternate blocks, since neighbours are alike and whole chains may differ."""
_MIN_VARIANCE = 0.05
"""Along a narrower axis, what spread there is may be only the noise of ranks."""


def dependence_findings(
    layout: Layout, posterior: Posterior, reference: Posterior, name: str
) -> tuple[Finding, ...]:
    """Compare the spread of normal scores along the reference's principal axes."""
    free = np.flatnonzero(~(layout.is_derived | layout.is_conditional))
    free = free[np.argsort(layout.precedence[free], kind="stable")[:_MAX_PARAMETERS]]
    if len(free) < 2:
        return ()
    own, true = (_normal_scores(layout, each, free) for each in (posterior, reference))
    # The draws that choose the axes would overstate the widest, and understate the narrowest.
    is_choosing = np.arange(len(true)) // _BLOCK % 2 == 0
    choosing, true = true[is_choosing], true[~is_choosing]
    axes = np.linalg.eigh(choosing.T @ choosing)[1]
    found, expected = (np.maximum((each @ axes).var(axis=0), _MIN_VARIANCE) for each in (own, true))
    ratios = np.sqrt(found / expected)
    factors = np.maximum(ratios, 1 / ratios)
    if factors[worst := factors.argmax()] <= SPREAD_LIMITS[0]:
        return ()
    first, second = (layout.labels[at] for at in free[np.argsort(-np.abs(axes[:, worst]))[:2]])
    reason = (
        f"A combination led by '{first}' and '{second}' has {ratios[worst]:.2g} times the spread "
        f"that it has in {name}, so these draws have the dependence between the parameters wrong."
    )
    return (Finding("caution" if factors[worst] <= SPREAD_LIMITS[1] else "reject", reason),)


def _normal_scores(layout: Layout, posterior: Posterior, columns: Positions) -> Matrix:
    """Ranks leave out the margins, which are judged elsewhere and may have no variance."""
    draws = thinned(posterior.all_draws(np.random.default_rng(0), _MAX_DRAWS), _MAX_DRAWS)
    ranks = pd.DataFrame(layout.flatten(draws)[:, columns]).rank(na_option="bottom").to_numpy()
    return ndtri((ranks - 0.5) / len(ranks))
