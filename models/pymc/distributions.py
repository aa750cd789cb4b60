"""What is known of PyMC's distributions: which integrate to one, and which have point masses."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.dims.distributions.censored import DimCensoredRV
from pymc.dims.distributions.core import DimSymbolicRandomVariable
from pymc.distributions import transforms
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.logprob.abstract import MeasurableOp
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.scan.op import Scan
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.xtensor.vectorization import XRV, XElemwise

from bayesaudit.models.pymc.tensors import Tensor

SCALAR = {
    *("AsymmetricLaplace", "Beta", "BetaClipped", "Cauchy", "ExGaussian", "Exponential", "Gamma"),
    *("GenExtreme", "Gumbel", "HalfCauchy", "HalfNormal", "HalfStudentT", "Interpolated"),
    *("InvGamma", "Kumaraswamy", "Laplace", "LogNormal", "Logistic", "Moyal", "Normal", "Pareto"),
    *("PolyaGamma", "Rice", "SkewNormal", "SkewStudentT", "StudentT", "Triangular"),
    *("TruncatedNormal", "Uniform", "VonMises", "Wald", "WeibullBeta"),
}
"""Densities of one number that integrate to one."""
POINT_MASSES = {"Censored", "DimCensored", "DiracDelta", "Hurdle"}
IMPROPER = {"Flat", "HalfFlat", "ICAR"}
_NORMALISED = {
    *SCALAR,
    *POINT_MASSES,
    *("Bernoulli", "BetaBinomial", "Binomial", "Categorical", "DirichletMultinomial"),
    *("DiscreteMarkovChain", "DiscreteUniform", "DiscreteWeibull", "Geometric", "HyperGeometric"),
    *("Multinomial", "NegBinomial", "Poisson"),
    *("GARCH11", "KalmanFilter", "KroneckerNormal", "MatrixNormal", "MvNormal", "MvStudentT"),
    # These are normalised if the distributions inside them are.
    *("AutoRegressive", "EulerMaruyama", "Mixture", "PartialObserved", "RandomWalk", "Truncated"),
    *("MarginalDiscreteMarkovChain", "MarginalFiniteDiscrete", "Derived"),
}
_ALONE = {
    *("CAR", "Dirichlet", "LKJCholeskyCov", "LKJCorr", "StickBreakingWeights", "Wishart"),
    *("InverseWishart", "ZeroSumNormal"),
}
"""Normalised as a variable of the model, but not inside another distribution."""
_CONTINUOUS = {
    *("Abs", "Add", "ArcSinh", "Erf", "Exp", "Expm1", "Identity", "Log", "Log1p", "Mul", "Neg"),
    *("Pow", "Reciprocal", "Sigmoid", "Sinh", "Softplus", "Sqr", "Sqrt", "Sub", "Tanh", "TrueDiv"),
}
"""Functions that map no interval to a point."""


def family(op: Any) -> str:
    """The name of a distribution of PyMC's or pymc-extras', such as ``Normal``.

    A `pm.CustomDist` whose density PyMC works out is ``Derived``; anyone else's is ``Custom``.
    """
    if own := getattr(op, "bayesaudit_family", None):
        return str(own)
    if isinstance(op, XRV):
        return family(op.core_op)
    is_custom = isinstance(op, CustomDistRV | CustomSymbolicDistRV | DimSymbolicRandomVariable)
    if is_custom and not isinstance(op, DimCensoredRV):
        return "Derived" if getattr(op, "inline_logprob", False) else "Custom"
    if type(op).__module__.partition(".")[0] not in ("pymc", "pymc_extras", "pytensor"):
        return "Custom"
    return type(op).__name__.strip("_").removesuffix("RV")


def families(rv: Tensor, variables: Collection[Tensor]) -> list[str]:
    """The variable's own family, then those nested in it. ``variables`` are the model's."""
    return [family(op) for op in _random_ops([rv], [each for each in variables if each is not rv])]


def is_normalised(rv: Tensor, variables: Collection[Tensor], *, is_free: bool) -> bool:
    """Whether its density is known to integrate to one, once `missing_constant` is added."""
    own, *nested = families(rv, variables)
    allowed = _NORMALISED | ({"Dirichlet"} if own == "Mixture" else set())
    if own not in allowed | _ALONE or not allowed.issuperset(nested):
        return False
    ops = _random_ops([rv], [each for each in variables if each is not rv])
    return not is_free or all(_is_continuous(op) for op in ops if family(op) == "Derived")


def missing_constant(rv: Tensor) -> Tensor | None:
    """What PyMC leaves out of the log density of each of the variable's vectors."""
    if family(rv.owner.op) != "CAR":
        return None
    neighbours = rv.owner.op.dist_params(rv.owner)[1].sum(axis=-1).astype("float64")
    return pt.log(neighbours / np.float64(2 * math.pi)).sum() / 2


def drawn(rv: Tensor) -> Tensor:
    """A graph that draws from its density. PyMC's own draws of a CAR have the wrong covariance."""
    if family(rv.owner.op) != "CAR":
        return rv
    mu, adjacency, alpha, tau, _ = rv.owner.op.dist_params(rv.owner)
    adjacency = adjacency.reshape(adjacency.shape[-2:])
    precision = tau.sum() * (pt.diag(adjacency.sum(axis=0)) - alpha.sum() * adjacency)
    return pm.MvNormal.dist(mu, tau=precision, size=rv.owner.op.size_param(rv.owner))


def evenly_mixed(free: Sequence[Tensor]) -> dict[int, Tensor]:
    """By position, each free variable that is a mixture, with its weights made equal."""
    found = {}
    for position, rv in enumerate(free):
        if family(rv.owner.op) == "Mixture":
            rng, weights, *components = rv.owner.inputs
            even = pt.ones_like(weights) / weights.shape[-1].astype(weights.dtype)
            found[position] = rv.owner.op.make_node(rng, even, *components).outputs[rv.index]
    return found


def may_have_negative_sds(rv: Tensor) -> bool:
    """Whether it is an `LKJCholeskyCov` that cuts off a part of its ``sd_dist``."""
    if family(rv.owner.op) != "LKJCholeskyCov":
        return False
    sds = rv.owner.inputs[-1]
    return transforms._default_transform(sds.owner.op, sds) is not transforms.log


def _random_ops(outputs: Sequence[Tensor], blockers: Collection[Tensor] = ()) -> Iterator[Any]:
    for variable in ancestors(outputs, blockers):
        if variable.owner is None or variable in blockers:
            continue
        op = variable.owner.op
        if is_random := isinstance(op, RNGConsumerOp | MeasurableOp):
            yield op
        if base := getattr(op, "base_rv_op", None):
            yield base
        # A built-in distribution's inner graph only draws from it, and says nothing of its density.
        has_parts = not is_random or family(op).startswith(("Derived", "Marginal"))
        for holder in [op] * has_parts + [base] * (family(base) == "Derived"):
            if isinstance(holder, HasInnerGraph):
                yield from _random_ops(holder.inner_outputs)


def _is_continuous(op: Any) -> bool:
    """Whether all that its inner graph does to random values is in `_CONTINUOUS`."""
    random: set[Tensor] = set()
    for node in toposort(op.inner_outputs):
        is_random = isinstance(node.op, RNGConsumerOp | MeasurableOp | HasInnerGraph)
        if not is_random and random.isdisjoint(node.inputs):
            continue
        random.update(each for each in node.outputs if "float" in getattr(each, "dtype", ""))
        if isinstance(node.op, Elemwise | XElemwise):
            if type(node.op.scalar_op).__name__ not in _CONTINUOUS:
                return False
        elif isinstance(node.op, Scan) and not _is_continuous(node.op):
            return False
    return True
