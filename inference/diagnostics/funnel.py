"""Finding the funnel that defeats a sampler: a parameter that sets the spread of others."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.solution import Posterior, Solution
from bayesaudit.models.findings import Finding, overall_verdict
from bayesaudit.models.layout import Draws, Layout, count_draws, thinned
from bayesaudit.models.problem import Problem
from bayesaudit.numerics.arrays import Matrix

_MIN_RATIO = 3.0
_MAX_COLUMNS = 50
_DRAWS = 4000


def with_funnel_named(problem: Problem, solution: Solution, reference: Posterior) -> Solution:
    """A doubted result, told first of any funnel in the reference that its user could rewrite."""
    if (
        not any(methods_for(problem).centred_scales().values())
        or overall_verdict(solution.findings) == "trust"
    ):
        return solution
    funnel = describe_funnel(problem, reference.sample(np.random.default_rng(0), _DRAWS))
    if funnel is None or any(finding.reason == funnel for finding in solution.findings):
        return solution
    return replace(solution, findings=(Finding("caution", funnel), *solution.findings))


def sampled_funnel(problem: Problem, draws: Draws) -> str | None:
    """`describe_funnel`, less those that a sampler never meets, as they are integrated out."""
    return describe_funnel(problem, draws, methods_for(problem).integrated_out)


def describe_funnel(problem: Problem, draws: Draws, but: Collection[str] = ()) -> str | None:
    """A sentence that names a funnel that is declared in centred form and shows in these draws."""
    parents = {
        name: own for name, own in methods_for(problem).centred_scales().items() if name not in but
    }
    if count_draws(draws) < 100 or not any(parents.values()):
        return None
    draws = thinned(draws, _DRAWS)
    variables = {variable.name: variable for variable in problem.layout.variables}

    def columns(name: str) -> Matrix:
        return Layout((variables[name],)).flatten(draws)[:, :_MAX_COLUMNS]

    found = [
        (_spread_ratio(columns(name), np.argsort(column)), label, name)
        for name, scales in parents.items()
        for scale in sorted(scales)
        for label, column in zip(variables[scale].labels, columns(scale).T, strict=False)
    ]
    ratio, neck, mouth = max(found, default=(0.0, "", ""))
    if ratio < _MIN_RATIO:
        return None
    return (
        f"The posterior is a funnel in '{neck}': the spread of '{mouth}' changes with it, so no "
        f"one step size or Gaussian suits both ends. Write '{mouth}' in non-centred form, as its "
        "mean plus its scale times a standard normal."
    )


def _spread_ratio(block: Matrix, order: np.ndarray) -> float:
    """How many times wider a typical column is at one end of the order than at the other."""
    if block.shape[1] > 1:
        # Group effects collapse on their common mean, which itself stays uncertain.
        block = block - block.mean(axis=1, keepdims=True)
    end = len(order) // 6
    low, high = block[order[:end]].std(axis=0), block[order[-end:]].std(axis=0)
    moving = (low > 0) & (high > 0)
    if not moving.any():
        return 0.0
    return float(np.exp(abs(np.median(np.log(high[moving] / low[moving])))))
