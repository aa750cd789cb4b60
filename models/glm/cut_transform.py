"""Unconstrained coordinates for the shares that set an ordinal model's cut points."""

from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import Transform

from bayesaudit.numerics.logspace import LOG_2PI


class FirstCutAndGaps(Transform):
    """The first standardised cut point, and the logarithms of the gaps after it.

    Many rows fix the cuts less the mean of the group effects far more closely than either. Here
    that ridge is straight. In a simplex's usual coordinates it is curved, and NUTS can't follow it.
    """

    name = "gaps"
    ndim_supp = 1

    def __init__(self, is_normal: bool) -> None:
        self.is_normal = is_normal

    def cuts(self, shares: Any) -> Any:
        """Sorted standard logistic or normal numbers, if the shares are uniform."""
        below = pt.cumsum(shares, axis=-1)[..., :-1]
        return pm.math.probit(below) if self.is_normal else pt.log(below) - pt.log1p(-below)

    def forward(self, value: Any, *inputs: Any) -> Any:
        z = self.cuts(value)
        return pt.concatenate([z[..., :1], pt.log(pt.diff(z))], axis=-1)

    def backward(self, value: Any, *inputs: Any) -> Any:
        below = (pm.math.invprobit if self.is_normal else pt.sigmoid)(_ordered(value))
        return pt.concatenate([below[..., :1], pt.diff(below), 1 - below[..., -1:]], axis=-1)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        z = _ordered(value)
        each = -(z**2 + LOG_2PI) / 2 if self.is_normal else z - 2 * pt.softplus(z)
        return each.sum(axis=-1) + value[..., 1:].sum(axis=-1)


def _ordered(value: Any) -> Any:
    return pt.cumsum(pt.concatenate([value[..., :1], pt.exp(value[..., 1:])], axis=-1), axis=-1)
