"""The moments of a posterior with several modes, some too light for equal draws to measure."""

import numpy as np

from bayesaudit.inference.optimise.starts import log_densities
from bayesaudit.inference.sampled import SampledPosterior, StratifiedPosterior
from bayesaudit.inference.sampling.student_mixture import StudentMixture
from bayesaudit.inference.target import Target
from bayesaudit.numerics.arrays import Positions

MIN_DRAWS = 200
"""A component with fewer draws than this is importance sampled instead."""
MAX_PROPOSALS, MIN_EFFECTIVE = 1000, 50


def stratified(
    posterior: SampledPosterior,
    target: Target,
    mixture: StudentMixture,
    labels: Positions,
    log_evidence: float,
    rng: np.random.Generator,
) -> StratifiedPosterior:
    """``labels`` are the draws' components, each drawn in proportion to its density there."""
    layout = posterior.problem.layout
    counts = np.bincount(labels, minlength=len(mixture.weights))
    light = np.flatnonzero(counts < MIN_DRAWS)
    size = min(MAX_PROPOSALS, 20 * MAX_PROPOSALS // max(len(light), 1))
    parts, weights = [posterior.draws], [np.full(len(labels), 1 / len(labels))]
    with np.errstate(all="ignore"):
        for label in light:
            points = mixture.points(np.full(size, label), mixture.draw(rng, size)[1])
            log_ratios = log_densities(target, points) - mixture.log_density(points) - log_evidence
            own = mixture.weights[label] * np.exp(log_ratios) / size
            if own.sum() ** 2 > MIN_EFFECTIVE * (own @ own):
                weights[0][labels == label] = 0.0
                is_kept = own > 1e-9 * own.max()
                parts.append(target.constrain(points[is_kept]))
                weights.append(own[is_kept])
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        every, shares = layout.flatten(joined), np.concatenate(weights)
        shares /= shares.sum()
        mean = every[0] + shares @ (every - every[0])
        squares = (every - mean) ** 2
        variance = shares @ squares
        errors = np.sqrt(shares**2 @ (squares - variance) ** 2) / (2 * variance)
    return StratifiedPosterior(
        posterior.problem,
        posterior.draws,
        posterior.chains,
        mean=mean,
        sd=np.sqrt(variance),
        sd_errors=errors,
    )
