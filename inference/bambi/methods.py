"""A `bambi.Model` has the methods of the `pm.Model` that declares it."""

import bambi

from bayesaudit.inference.pymc.methods import AcceleratedProblem
from bayesaudit.models.bambi.declaration import Declaration
from bayesaudit.models.bambi.problem import BambiProblem


class AcceleratedBambiProblem(BambiProblem, AcceleratedProblem):
    """One whose structure is read."""


def problem_of(model: bambi.Model, *, accelerate: bool) -> BambiProblem:
    """The model as it stands now. Unless accelerated, it is run as Bambi writes it."""
    return (AcceleratedBambiProblem if accelerate else BambiProblem).of(Declaration.of(model))
