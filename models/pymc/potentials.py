"""Whether a `pm.Potential` is part of the prior or of the likelihood.

The posterior is the same either way, but a prior must be normalised and a likelihood must not be.
A graph can't tell a penalty from data, so a role is given only where it is stated or forced.
"""

import math
import re
from collections.abc import Callable
from typing import Literal

from pytensor.graph.traversal import graph_inputs

from bayesaudit.models.pymc.evaluation import Tensor
from bayesaudit.models.pymc.graphs import Graphs

type Role = Literal["prior", "likelihood", "unclear"]

_WORDS: dict[Role, str] = {
    "prior": "(log|hyper)?priors?",
    "likelihood": "(log)?lik(e|elihoods?)?",
}


def roles_of(graphs: Graphs, is_constraint: Callable[[Tensor], bool]) -> dict[str, Role]:
    """The role of each potential."""
    roles: dict[str, Role] = {}
    for name, potential in graphs.potentials.items():
        role = _stated(name)
        # A limit that the rows set, as on a shift below all of them, may be their support.
        if not role and not _may_weigh_rows(graphs, potential) and is_constraint(potential):
            role = "prior"
        roles[name] = role or "unclear"
    others = [name for name, role in roles.items() if role != "prior"]
    if len(others) == 1 and not graphs.observed:
        roles[others[0]] = "likelihood"
    return roles


def _may_weigh_rows(graphs: Graphs, potential: Tensor) -> bool:
    """Whether it holds an observed variable, or any array with an axis as long as one's rows."""
    shapes = (mask.type.shape for mask in graphs.masks)
    lengths = {length for shape in shapes for length in (*shape[:1], math.prod(shape))} - {1}
    return any(
        part in graphs.observations or not lengths.isdisjoint(getattr(part.type, "shape", ()))
        for part in graph_inputs([potential])
    )


def _stated(name: str) -> Role | None:
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name.split("::")[-1])]
    found = [role for role, form in _WORDS.items() if any(re.fullmatch(form, w) for w in words)]
    return found[0] if len(found) == 1 else None
