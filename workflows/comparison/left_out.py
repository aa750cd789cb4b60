"""The leave-one-out scores of several fits, where those can be trusted."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import numpy as np

from bayesaudit.errors import InputError, warn
from bayesaudit.inference.loo.psis import reliable_k
from bayesaudit.inference.loo.scores import draws_behind
from bayesaudit.numerics.arrays import Vector
from bayesaudit.progress import with_progress
from bayesaudit.workflows.results import Result


def left_out_scores(
    fits: Mapping[Hashable, Result], *, is_required: bool
) -> tuple[dict[Hashable, Vector], list[str]]:
    """Each fit's scores, and notes. Where they rank the fits, only a rejected one may lack them."""
    scores, doubts, unscored = {}, [], []
    for name, fit in with_progress(fits.items(), len(fits), "LOO"):
        try:
            left_out = fit.leave_one_out
        except InputError as error:
            unscored.append(f"'{name}' can't be ranked by LOO. {error}")
            if is_required and (fit.verdict != "reject" or len(unscored) == len(fits)):
                raise InputError(unscored[-1]) from error
            if is_required:
                doubts.append(
                    f"'{name}' is rejected, so it has no LOO. It is last, but may be best."
                )
            continue
        scores[name], k = left_out.log_density, left_out.pareto_k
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
