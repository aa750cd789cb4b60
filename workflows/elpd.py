"""Leave-one-out scores as ArviZ's record. Importing this loads ArviZ's statistics."""

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.utils import ELPDDataLOO

from bayesaudit.errors import quoted, warn
from bayesaudit.inference.loo import draws_behind
from bayesaudit.inference.pareto import reliable_k
from bayesaudit.models.solution import LeaveOneOut, Posterior


class ExactLOO(ELPDDataLOO):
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
    by_row = xr.DataArray(pointwise.copy(), {"row": labels.to_flat_index().rename(None)}, "row")
    return (ExactLOO if scores.pareto_k is None else ELPDDataLOO)(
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
    )
