"""What can be wrong with a mixture's fit, beyond what chains show of themselves."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from bayesaudit.inference.mixture.relabelling import matching
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Draws
from bayesaudit.models.mixture.components import Components
from bayesaudit.models.mixture.likelihood import responsibilities
from bayesaudit.models.mixture.problem import MixtureProblem
from bayesaudit.models.mixture.shape import Shape, diagonals
from bayesaudit.numerics.arrays import Array, Vector

_REALLY_DIFFERENT = 0.1
"""Two clusterings are different modes if they part on this share of the rows."""
_CLOSE_RIVAL = 2.5
"""In nats: an optimum this close to the best holds a twelfth of its mass or more."""
_MAX_PRIOR_SHARE = 0.36
"""Of a variance. The sd is then a quarter too wide."""
_ROWS, _DRAWS = 400, 400
_MIN_ROWS = 30
"""With fewer rows the share that changes cluster is too coarse to show a gap."""


def of_separate_modes(problem: MixtureProblem, draws: Components, chains: int) -> Iterator[Finding]:
    """Whether relabelled draws fall into groups of clusterings with none in between."""
    if problem.n_rows < _MIN_ROWS or len(draws) < 40:
        return
    chosen = np.linspace(0, len(draws) - 1, min(len(draws), _DRAWS)).astype(np.intp)
    labels = _labels(problem, draws[chosen])
    usual = np.array([np.bincount(row).argmax() for row in labels.T])
    moved = (labels != labels[(labels != usual).sum(axis=1).argmin()]).mean(axis=1)
    middle = np.sort(moved)[len(moved) // 20 : -(len(moved) // 20)]
    widest = np.diff(middle).argmax()
    if middle[widest + 1] - middle[widest] < _REALLY_DIFFERENT:
        return
    is_far, chain = moved > middle[widest], chosen * chains // len(draws)
    shares = np.bincount(chain, is_far) / np.maximum(np.bincount(chain), 1)
    difference = f"which place {np.median(moved[is_far]):.0%} of the rows differently"
    if np.ptp(shares) > 0.8:
        yield Finding(
            "reject",
            f"The chains sit in different modes, {difference}, and seldom cross. The summary "
            "averages them with arbitrary weights. Try another number of components.",
        )
    else:
        yield Finding(
            "caution",
            f"The posterior has separate modes, {difference}; {is_far.mean():.0%} of it lies "
            "outside the main one. The density and the evidence allow for that, but each "
            "component's summary averages over them. Try another number of components.",
        )


def of_rivals(problem: MixtureProblem, optima: Components, objectives: Vector) -> Iterator[Finding]:
    """Whether another optimum is about as good as the first and clusters the rows otherwise."""
    close = optima[objectives > objectives[0] - _CLOSE_RIVAL]
    if len(close) > 1:
        labels = _labels(problem, close.reordered(matching(close, close[:1])))
        if (moved := (labels != labels[0]).mean(axis=1).max()) >= _REALLY_DIFFERENT:
            yield Finding(
                "caution",
                f"Another mode fits about as well and places {moved:.0%} of the rows differently. "
                "This method may miss it; method='gibbs' weighs them all.",
            )


def of_empty_components(counts: Vector) -> Iterator[Finding]:
    """A note on components that hold less than a row."""
    if empty := int((counts < 1).sum()):
        yield Finding(
            "trust",
            f"{empty} of the {len(counts)} components are empty, and their means and sds are the "
            f"prior's: the data need only {len(counts) - empty}.",
        )


def of_wide_prior(problem: MixtureProblem, drawn: Draws) -> Iterator[Finding]:
    """Whether the default prior, not its many rows, sets a component's width in some direction."""
    if not problem.prior.is_default:
        return
    shape, prior = problem.shape, problem.prior.distribution
    draws = problem.units.components(drawn)
    counts = shape.pooled_counts(problem.n_rows * np.exp(draws.log_weights).mean(axis=0))
    ratios = np.median(draws.whiteners @ prior.scales @ draws.whiteners.mT, axis=0)
    shares = np.linalg.eigvalsh(ratios).max(axis=(1, 2)) / (prior.df + counts)
    # With few rows a prior is expected to matter.
    shares[counts < 10 * (shape.size + 1)] = 0.0
    if shares.max() > _MAX_PRIOR_SHARE:
        yield Finding(
            "caution",
            f"Component {shares.argmax()} is much thinner than the default prior expects, which "
            "widens it. Unless its values are tied, give a NormalInverseWishart with a smaller "
            "scale.",
        )


def of_spurious_maximum(shape: Shape, counts: Vector) -> Iterator[Finding]:
    """Whether a component has so few rows that it may fit a chance alignment."""
    if shape.groups > 1 and counts.min() < 3 * (shape.size + 1):
        yield Finding(
            "caution",
            f"Component {counts.argmin()} rests on {counts.min():.1f} rows, so this maximum may "
            "be spurious. Prefer method='em', or use fewer components.",
        )


def narrowness(problem: MixtureProblem, estimate: Components, counts: Vector) -> float:
    """At most VB's sds over the true ones, from the information that the unknown labels take away.

    VB counts each parameter's information as if the labels were known. By Louis's identity the
    rows lack the variance of its score over the labels.
    """
    shape, columns = problem.shape, problem.sample_columns
    shares = responsibilities(estimate.terms, columns)[0]
    sds = np.sqrt(diagonals(shape.spread(estimate.covariances[0]))).reshape(shape.components, -1)
    lost = 0.0
    for k in np.flatnonzero(counts >= 1):
        gaps = (columns - estimate.means[0, k, :, None]) / sds[k, :, None]
        scores = np.vstack([np.ones_like(shares[k]), gaps, gaps**2 - 1]) ** 2
        lost = max(lost, (scores @ (shares[k] * (1 - shares[k])) / (scores @ shares[k] + 1)).max())
    return float(np.sqrt(1 - lost))


def of_factorising(shape: Shape, counts: Vector, ratio: float | None) -> Finding:
    """What VB's `narrowness` means for it; None if the fit has been corrected for that."""
    remedy = "Use method='gibbs' for the uncertainty."
    if ratio is not None and ratio < 0.93:
        return Finding(
            "reject" if ratio < 2 / 3 else "caution",
            f"The clusters overlap, and VB ignores the doubt about their members: some sds are "
            f"{ratio:.2f} of the true ones, or less. {remedy}",
        )
    if counts.min() < 3 * (shape.size + 1):
        return Finding(
            "caution",
            f"VB is too sure of a component with few rows or none, which could hold more. {remedy}",
        )
    if ratio is None:
        return Finding("trust", "VB's sds are corrected for the overlap, by linear response.")
    return Finding("trust", "The clusters barely overlap, so VB loses little by factorising.")


def _labels(problem: MixtureProblem, components: Components) -> Array:
    """The likeliest component of some of the rows, shaped (draws, rows)."""
    sample = problem.sample_columns
    features = problem.shape.features(sample[:, :: -(-sample.shape[1] // _ROWS)])
    return (features.T @ components.terms.coefficients().mT).argmax(axis=2)
