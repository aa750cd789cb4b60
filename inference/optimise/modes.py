"""A target's modes, how much each matters, and whether some draws have weighed them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesaudit.inference.sampling.student_mixture import StudentMixture
from bayesaudit.inference.target import Target
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Layout
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Positions, Vector
from bayesaudit.numerics.cholesky import unwhitened
from bayesaudit.numerics.optimise import Mode

MIN_VISITS = 20
"""How often chains must enter each mode for its share to count as known."""
MAX_NEGLECTED = 0.04
"""The modes that are ignored together hold less than this share of any variance."""
_MIN_SHARE = 1e-14


@dataclass(frozen=True, eq=False)
class Modes:
    """What a search found."""

    best: Mode
    """The optimiser's end in the heaviest mode, for the methods that need a maximum."""
    major: tuple[Mode, ...]
    """Those that bear on a mean, an sd or the evidence, heaviest first."""
    minor: tuple[Mode, ...] = ()
    """Too light to matter, though a chain or an optimiser could be caught in one."""
    wide: tuple[Vector, Vector] | None = None
    """The centre and scales of the prior, where it was searched and can be drawn from."""
    is_complete: bool = True
    """False if the search ran out of work while it was still finding modes."""

    @property
    def has_others(self) -> bool:
        """Whether there is more than one, however light."""
        return len(self.major) + len(self.minor) > 1

    @property
    def findings(self) -> tuple[Finding, ...]:
        """What counts against any method that stays in the heaviest mode."""
        if not self.is_complete:
            reason = (
                "The posterior has too many separate modes to find and weigh them all. Order the "
                "parameters that can be swapped, fix the signs that can be flipped, or narrow "
                "the prior of a frequency."
            )
        elif len(self.major) > 1:
            reason = (
                f"The posterior has at least {len(self.major)} separate modes, and this result "
                "does not weigh them. Fit with method='auto' or 'smc', which do."
            )
        else:
            return ()
        return (Finding("reject", reason),)

    def holds(self, points: Matrix) -> Mask:
        """Whether each point belongs to a major mode."""
        return self._nearest(points) < len(self.major) if self.minor else np.ones(len(points), bool)

    def _nearest(self, points: Matrix) -> Positions:
        every = self.major + self.minor
        centres, factors = [mode.point for mode in every], [mode.cov_factor for mode in every]
        return (
            StudentMixture(centres, factors, np.ones(len(every))).log_joint(points).argmax(axis=0)
        )

    def missed_by(self, points: Array) -> tuple[Finding, ...]:
        """What counts against chains, shaped (chains, draws, d), that don't pass between them."""
        if not self.has_others:
            return self.findings
        points = points[:, :: max(points.shape[1] // 2000, 1)]
        nearest = self._nearest(points.reshape(-1, points.shape[2])).reshape(points.shape[:2])
        if (nearest < len(self.major)).mean() < 0.5:
            reason = (
                "The posterior has separate modes, and these draws lie in one that holds almost "
                "none of its mass. Fit with method='auto'."
            )
            return (Finding("reject", reason),)
        entered = nearest[:, 1:][nearest[:, 1:] != nearest[:, :-1]]
        visits = np.bincount(entered, minlength=len(self.major))[: len(self.major)]
        return () if len(visits) > 1 and visits.min() >= MIN_VISITS else self.findings


def is_bell_shaped(target: Target, mode: Mode, slack: float = 0.05) -> bool:
    """Whether the mode and its curvature describe the bulk. A hierarchy's seldom do.

    ``slack`` is in nats a dimension. Whitening can allow some, and weighing a mode can't.
    """
    if not mode.converged:
        return False
    normals = np.random.default_rng(0).standard_normal((16, len(mode.point)))
    with np.errstate(all="ignore"):
        fall = mode.log_density - target.log_density(
            mode.point + unwhitened(normals, mode.cov_factor)
        )
        gaps = np.nan_to_num(np.abs(fall - 0.5 * (normals**2).sum(axis=1)), nan=1e300, posinf=1e300)
    return bool(np.median(gaps) < 1.5 + slack * len(mode.point))


def shares_of(modes: Sequence[Mode]) -> Vector:
    """Each one's share of their mass, as Gaussians."""
    masses = np.array([mode.log_mass for mode in modes])
    shares = np.exp(masses - masses.max())
    return shares / shares.sum()


def by_influence(
    target: Target, layout: Layout, modes: Sequence[Mode]
) -> tuple[tuple[Mode, ...], tuple[Mode, ...]]:
    """The major modes and the minor ones. A light mode matters if it is far enough away."""
    modes = sorted(modes, key=lambda mode: -round(mode.log_mass, 6))
    shares = shares_of(modes)
    # A mass that was estimated from a short chain may be some nats too low.
    margin = np.exp(min(2 + 0.1 * len(modes[0].point), 25))
    shares = shares[: np.count_nonzero(shares > _MIN_SHARE)]
    influence = np.zeros(len(modes))
    if len(shares) > 1:
        normals = np.random.default_rng(0).standard_normal((16, len(modes[0].point)))
        points = np.vstack(
            [m.point + unwhitened(normals, m.cov_factor) for m in modes[: len(shares)]]
        )
        values = layout.flatten(target.constrain(points)).reshape(len(shares), len(normals), -1)
        values = values[..., (np.ptp(values[0], axis=0) > 0) & ~layout.is_conditional]
        squares = np.median((values - np.median(values[0], axis=0)) ** 2, axis=1)
        of_variance = np.nan_to_num(shares[:, None] * squares / (shares @ squares))
        influence[: len(shares)] = np.maximum(4 * shares, of_variance.max(axis=1, initial=0))
        influence *= [1 if mode.converged and modes[0].converged else margin for mode in modes]
    influence[0] = np.inf
    order = np.argsort(influence)
    is_minor = np.empty(len(modes), bool)
    is_minor[order] = np.cumsum(influence[order]) < MAX_NEGLECTED
    major = tuple(mode for mode, is_light in zip(modes, is_minor, strict=True) if not is_light)
    return major, tuple(mode for mode in modes if mode not in major)
