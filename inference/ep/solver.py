"""``method="ep"``: the Gaussian with EP's moments, judged as any other approximation is."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesaudit.errors import InputError, check_count
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.approximation.gaussian import DRAWS, Gaussian, check_size
from bayesaudit.inference.diagnostics.importance import approximated
from bayesaudit.inference.ep.shapes import Model, integrated
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.inference.solution import Evidence, LeaveOneOut, Solution
from bayesaudit.models.findings import Finding
from bayesaudit.models.problem import Problem
from bayesaudit.numerics.seeds import draw_seed

MAX_PARAMETERS, MAX_SWEEPS = 2500, 200


def run(
    problem: Problem,
    rng: np.random.Generator,
    *,
    draws: int = DRAWS,
    max_iter: int = MAX_SWEEPS,
    resample: bool = False,
) -> Solution:
    """For a family whose `Methods` has an ``ep_model``."""
    check_count("draws", draws, least=10)
    check_count("max_iter", max_iter)
    check_size("ep", len(problem.layout.labels), MAX_PARAMETERS)
    model = _model_of(problem)
    found, path = integrated(model, max_iter)
    if found.converged:
        finding = Finding("trust", f"Expectation propagation converged in {len(path)} sweeps.")
    else:
        remedy = "Raise max_iter, or use" if len(path) == max_iter else "Use"
        reason = f"Expectation propagation did not converge. {remedy} method='nuts'."
        finding = Finding("reject", reason)
    mean = model.origin + model.basis @ found.mean
    try:
        factor = model.basis @ np.linalg.cholesky(found.cov)
    except np.linalg.LinAlgError:
        raise InputError(
            "Expectation propagation found no Gaussian: the shapes' posterior is too far from "
            "one. Use method='nuts'."
        ) from None
    failure = None if found.converged and not model.findings else "EP found no single fixed point."
    solution = approximated(
        problem,
        Gaussian(model.target, mean, factor, draw_seed(rng), matches_moments=True),
        rng,
        evidence=Evidence(float(found.log_masses[0]), 0.0, "EP", failure=failure),
        findings=(*model.findings, finding),
        path=path,
        draws=draws,
        resample=resample,
    )
    assert isinstance(plain := solution.posterior, SampledPosterior)
    return solution if resample else replace(solution, posterior=EPPosterior(problem, plain.draws))


def _model_of(problem: Problem) -> Model:
    methods: Any = methods_for(problem)
    return methods.ep_model()


@dataclass(frozen=True, eq=False)
class EPPosterior(SampledPosterior, kind="expectation propagation"):
    """Its draws. The sites would give the rows away in a saved fit, so they are not kept."""

    loo_source = "from the cavities of expectation propagation"

    def leave_one_out(self, rows: Rows) -> LeaveOneOut | None:
        """From the cavities (Vehtari et al. 2016), which are found again."""
        if len(rows) != self.problem.n_rows:
            return None
        found = integrated(_model_of(self.problem), MAX_SWEEPS, scored=True)[0]
        without, twice = np.split(found.log_masses[1:] - found.log_masses[0], 2)
        return LeaveOneOut(-without, twice) if found.converged else None
