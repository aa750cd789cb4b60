"""Unconstrained coordinates for the shares that set an ordinal model's cut points."""

from typing import Any

from bayesaudit.numerics.logspace import LOG_2PI


def cut_transform(is_normal: bool) -> Any:
    """A PyMC transform, whose class is made here so that importing a GLM does not import PyMC."""
    import pymc as pm
    import pytensor.tensor as pt

    def ordered(value: Any) -> Any:
        return pt.cumsum(pt.concatenate([value[..., :1], pt.exp(value[..., 1:])], -1), -1)

    class FirstCutAndGaps(pm.distributions.transforms.Transform):
        """The first standardised cut point, and the logarithms of the gaps after it.

        Many rows fix the cuts less the mean of the group effects far more closely than either. Here
        that ridge is straight. In a simplex's usual coordinates it curves, and NUTS can't follow.
        """

        name = "gaps"
        ndim_supp = 1

        def cuts(self, shares: Any) -> Any:
            """Sorted standard logistic or normal numbers, if the shares are uniform."""
            below = pt.cumsum(shares, axis=-1)[..., :-1]
            return pm.math.probit(below) if is_normal else pt.log(below) - pt.log1p(-below)

        def forward(self, value: Any, *inputs: Any) -> Any:
            z = self.cuts(value)
            return pt.concatenate([z[..., :1], pt.log(pt.diff(z))], axis=-1)

        def backward(self, value: Any, *inputs: Any) -> Any:
            below = (pm.math.invprobit if is_normal else pt.sigmoid)(ordered(value))
            return pt.concatenate([below[..., :1], pt.diff(below), 1 - below[..., -1:]], axis=-1)

        def log_jac_det(self, value: Any, *inputs: Any) -> Any:
            z = ordered(value)
            each = -(z**2 + LOG_2PI) / 2 if is_normal else z - 2 * pt.softplus(z)
            return each.sum(axis=-1) + value[..., 1:].sum(axis=-1)

    return FirstCutAndGaps()
