"""Which `Response` a fit has."""

from bayesaudit.errors import InputError
from bayesaudit.workflows.answers.declared import Bambi, Declared, Generative
from bayesaudit.workflows.answers.glm import Generalised
from bayesaudit.workflows.answers.regressions import Gaussian, Logistic
from bayesaudit.workflows.answers.responses import Response
from bayesaudit.workflows.results import Result, check_has_posterior

# By name, so that a regression does not pay for importing the other families.
_BY_PROBLEM: dict[str, type[Response]] = {
    "GaussianProblem": Gaussian,
    "LogisticProblem": Logistic,
    "GLMProblem": Generalised,
    "GaussianClassifierProblem": Generative,
    "BambiProblem": Bambi,
    "NamedProblem": Declared,
}


def response_of(fit: Result, wanted: str, *, needs_formula: bool = True) -> Response:
    """`InputError` unless the fit has a posterior, and predicts a response from other columns."""
    names = (kind.__name__ for kind in type(fit.problem).__mro__)
    kind = next((_BY_PROBLEM[name] for name in names if name in _BY_PROBLEM), None)
    check_has_posterior(fit, f"posterior for {wanted}")
    if kind is None or (needs_formula and kind is Declared):
        raise InputError(
            f"{fit.problem.title} has no {wanted}: they take a model with a formula, which a "
            "loaded Bambi fit gets from ba.load(path, model=model). For a function of the "
            "parameters, use fit.hypothesis."
        )
    return kind(fit)
