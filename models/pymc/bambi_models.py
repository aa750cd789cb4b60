"""Bambi centres the predictors in its graph, and corrects the intercept only after its own fit."""

import numpy as np
import pymc as pm
from pytensor import scalar
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors, toposort

from bayesaudit.errors import quoted


def centred_intercepts(model: pm.Model) -> tuple[str, ...]:
    """The variables of a Bambi model to which a product with centred columns is added."""
    if "__obs__" not in model.coords:
        return ()
    found = []
    for node in toposort([*model.observed_RVs, *model.potentials]):
        if isinstance(getattr(node.op, "scalar_op", None), scalar.Add):
            before, added = (
                list(ancestors(part, model.free_RVs)) for part in (node.inputs[:1], node.inputs[1:])
            )
            own = [rv.name for rv in model.free_RVs if rv in before]
            designs = (p.data for p in added if isinstance(p, Constant) and p.type.ndim == 2)
            if len(own) == 1 and any(map(_is_centred, designs)):
                found += own
    return tuple(found)


def centring_note(intercepts: tuple[str, ...]) -> str:
    """What the user must know of those."""
    return (
        f"Bambi centred the predictors, so {quoted(intercepts)} is the value at their means, not "
        "at zero as in Bambi's own fit. The summary labels it 'centred', and Bambi's predict would "
        "misread its draws. For the usual intercept, give bambi.Model center_predictors=False."
    )


def _is_centred(design: object) -> bool:
    if not isinstance(design, np.ndarray) or not design.size:
        return False
    return bool((np.abs(design.mean(axis=0)) <= 1e-5 * np.abs(design).max(axis=0) + 1e-9).all())
