"""`fit`: from a model, data and a method to a judged result."""

from typing import Any

from bayesaudit.numerics.seeds import generator
from bayesaudit.workflows.base_fit import Fit
from bayesaudit.workflows.family_fits import as_fit
from bayesaudit.workflows.fitting import fit_problem, problem_of
from bayesaudit.workflows.results import announced


def fit(
    model: Any, data: Any = None, *, method: str = "auto", seed: int | None = None, **options: Any
) -> Fit:
    """Fit a model and judge the result. Anything but the verdict ``trust`` also warns.

    ``model`` is a built-in model, with ``data``, or a `pm.Model`, which holds its own. ``auto``
    is exact wherever the model allows it. ``options`` go to the method, such as ``draws`` for
    ``nuts``; for a `pm.Model`, ``accelerate=False`` runs the graph exactly as it was written.
    """
    rng = generator(seed)
    problem = problem_of(model, data, accelerate=options.pop("accelerate", True))
    return announced(as_fit(fit_problem(problem, method, rng, **options)))
