"""The leave-one-out scores of several fits, where those can be trusted."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import numpy as np

from bayesaudit.data.arrays import Mask, Vector
from bayesaudit.data.dataset import Dataset
from bayesaudit.errors import InputError, warn
from bayesaudit.inference.loo import draws_behind, refitted_scores
from bayesaudit.inference.pareto import reliable_k
from bayesaudit.inference.progress import with_progress
from bayesaudit.models.priors.learned import ARD
from bayesaudit.models.problem import Problem
from bayesaudit.models.sampled import PointEstimate
from bayesaudit.workflows.fit import Fit


def left_out_scores(
    fits: Mapping[Hashable, Fit], *, is_required: bool
) -> tuple[dict[Hashable, Vector], list[str]]:
    """Each fit's scores, and notes. Where they rank the fits, only a rejected one may lack them."""
    scores, doubts, unscored = {}, [], []
    for name, fit in with_progress(fits.items(), len(fits), "LOO"):
        is_tuned = isinstance(getattr(fit.model, "prior", None), ARD)
        if is_tuned and not is_required:
            continue
        try:
            scores[name], k = _retuned(fit) if is_tuned else _own(fit)
        except InputError as error:
            unscored.append(f"'{name}' can't be ranked by LOO. {error}")
            if is_required and (fit.verdict != "reject" or len(unscored) == len(fits)):
                raise InputError(unscored[-1]) from error
            if is_required:
                doubts.append(
                    f"'{name}' is rejected, so it has no LOO. It is last, but may be best."
                )
            continue
        if k is not None and (
            count := np.count_nonzero(k > reliable_k(draws_behind(fit.posterior)))
        ):
            doubts.append(
                f"The LOO of '{name}' is unreliable in {count} of its rows, whose Pareto k is too "
                "high. Use by='cv'."
            )
    for doubt in doubts if is_required else ():
        warn(doubt)
    return scores, doubts


def _own(fit: Fit) -> tuple[Vector, Vector | None]:
    return fit.leave_one_out.log_density, fit.leave_one_out.pareto_k


def _retuned(fit: Fit) -> tuple[Vector, None]:
    """With a precision for each column tuned on all rows, columns of noise would seem to help."""
    if isinstance(fit.posterior, PointEstimate):
        raise fit.problem.no_posterior(fit.method, "LOO scores")
    fit.check_posterior("LOO")
    design, rows = fit.problem.design, fit.problem.rows

    def without(left_out: Mask) -> Problem:
        return fit.model.bind(Dataset.of(design, rows.take(~left_out)))

    scores = refitted_scores(without, rows, np.arange(len(rows)), fit.rng("loo"))[0]
    if np.isnan(scores).any():
        raise InputError("Its prior can't be tuned again without each row. Use by='cv'.")
    return scores, None
