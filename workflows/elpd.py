"""Leave-one-out scores as ArviZ's record. Importing this loads ArviZ's statistics."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.utils import ELPDDataLOO

from bayesaudit.errors import quoted, warn
from bayesaudit.inference.loo.psis import reliable_k
from bayesaudit.inference.loo.scores import draws_behind
from bayesaudit.inference.solution import LeaveOneOut, Posterior


@dataclass(kw_only=True, repr=False)
class SampledLOO(ELPDDataLOO):
    """Scores by PSIS and refits. ArviZ's table of Pareto k has no line for refitted rows."""

    n_refitted: int = 0
    most_left_out: int = 0
    """By one refit."""

    def __str__(self) -> str:
        if not self.n_refitted:
            return super().__str__()
        k, limit, total = self.pareto_k.to_numpy(), self.good_k, self.n_data_points
        counts = {
            f"(-Inf, {limit:.2f}]   (good)": np.count_nonzero(k <= limit),
            f"   ({limit:.2f}, 1]   (bad)": np.count_nonzero(k > limit),
            "     too high   (refitted)": self.n_refitted,
        }
        shared = f", up to {self.most_left_out} at a time" * (self.most_left_out > 1)
        with np.errstate(invalid="ignore"):  # ArviZ's own table divides by the rows that have a k.
            head = super().__str__().split("------")[0].rstrip()
        return "\n".join(
            [
                head,
                f"------\n\n{self.n_refitted} of {total} rows were refitted{shared}.",
                f"\nPareto k diagnostic values:\n{'Count':>33}{'Pct.':>8}",
                *(f"{name:<26}{count:>7}{count / total:>8.1%}" for name, count in counts.items()),
            ]
        )


class ExactLOO(SampledLOO):
    """Scores in closed form. ArviZ would print a count of draws and a table of Pareto k."""

    def __str__(self) -> str:
        table = super().__str__().split("\n\n")[1].split("\n---")[0]
        return f"Computed in closed form, for {self.n_data_points} observations.\n\n{table}"


def elpd_data(posterior: Posterior, scores: LeaveOneOut, labels: pd.Index) -> ELPDDataLOO:
    """See `Fit.loo`."""
    pointwise, count = scores.log_density, draws_behind(posterior)
    pareto_k = np.zeros(len(labels)) if scores.pareto_k is None else scores.pareto_k.copy()
    if (is_doubtful := pareto_k > reliable_k(count)).any():
        warn(
            f"The leave-one-out scores of rows {quoted(labels[is_doubtful])} are unreliable "
            f"(Pareto k up to {pareto_k.max():.2f}). Use ba.cross_validate."
        )
    without = np.zeros(len(labels)) if scores.refitted_without is None else scores.refitted_without
    pareto_k[without > 0] = np.nan
    by_row = xr.DataArray(pointwise.copy(), {"row": labels.to_flat_index().rename(None)}, "row")
    return (ExactLOO if scores.pareto_k is None else SampledLOO)(
        elpd=float(pointwise.sum()),
        se=float(np.sqrt(len(pointwise) * pointwise.var())),
        p=float((scores.fitted_log_density - pointwise).sum()),
        n_samples=count,
        n_data_points=len(pointwise),
        scale="log",
        warning=bool(is_doubtful.any()),
        good_k=reliable_k(count),
        elpd_i=by_row,
        pareto_k=by_row.copy(deep=False, data=pareto_k),
        n_refitted=int(np.count_nonzero(without)),
        most_left_out=int(without.max()),
    )
