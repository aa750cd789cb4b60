"""Leave-one-out scores as ArviZ's record."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesaudit.errors import quoted, warn
from bayesaudit.inference.loo.psis import reliable_k
from bayesaudit.inference.loo.scores import draws_behind
from bayesaudit.inference.solution import LeaveOneOut, Posterior

if TYPE_CHECKING:
    from arviz_stats.utils import ELPDData, ELPDDataLOO


@functools.cache
def _record_class() -> type[ELPDDataLOO]:
    """Defined on first use, because it extends ArviZ's."""
    from arviz_stats.utils import ELPDDataLOO

    @dataclass(kw_only=True, repr=False)
    class LOO(ELPDDataLOO):
        """ArviZ's printed table knows neither closed forms nor refitted rows."""

        is_exact: bool
        source: str | None = None
        """How it was computed, if not by importance sampling."""
        n_refitted: int
        most_left_out: int
        """By one refit."""

        def __str__(self) -> str:
            with np.errstate(invalid="ignore"):  # ArviZ's table divides by the rows that have a k.
                return _described(self, super().__str__())

        def __reduce__(self) -> tuple[Any, ...]:
            return _record, (vars(self),)

    return LOO


def _record(fields: dict[str, Any]) -> ELPDDataLOO:
    return _record_class()(**fields)


def _described(loo: Any, usual: str) -> str:
    head, total = usual.split("------")[0].rstrip(), loo.n_data_points
    if loo.source:
        table = head.split("\n\n")[1]
        return f"Computed {loo.source}, for {total} observations.\n\n{table}"
    if not loo.n_refitted:
        return usual
    k, limit = loo.pareto_k.to_numpy(), loo.good_k
    counts = {
        f"(-Inf, {limit:.2f}]   (good)": np.count_nonzero(k <= limit),
        f"   ({limit:.2f}, 1]   (bad)": np.count_nonzero(k > limit),
        "     too high   (refitted)": loo.n_refitted,
    }
    shared = f", up to {loo.most_left_out} at a time" * (loo.most_left_out > 1)
    return "\n".join(
        [
            head,
            f"------\n\n{loo.n_refitted} of {total} rows were refitted{shared}.",
            f"\nPareto k diagnostic values:\n{'Count':>33}{'Pct.':>8}",
            *(f"{name:<26}{count:>7}{count / total:>8.1%}" for name, count in counts.items()),
        ]
    )


def elpd_data(posterior: Posterior, scores: LeaveOneOut, labels: pd.Index) -> ELPDData:
    """See `Fit.loo`."""
    import xarray as xr
    from arviz_stats.utils import ELPDDataLFO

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
    shared = {
        "elpd": float(pointwise.sum()),
        "se": float(np.sqrt(len(pointwise) * pointwise.var())),
        "p": float((scores.fitted_log_density - pointwise).sum()),
        "n_samples": count,
        "n_data_points": len(pointwise),
        "scale": "log",
        "warning": bool(is_doubtful.any()),
        "good_k": reliable_k(count),
        "elpd_i": by_row,
        "pareto_k": by_row.copy(deep=False, data=pareto_k),
    }
    if scores.min_observations is not None:
        refits = scores.min_observations + np.flatnonzero(without)[1:]
        return ELPDDataLFO(
            **shared,
            forecast_horizon=1,
            min_observations=scores.min_observations,
            refits=refits,
            n_refits=len(refits),
        )
    return _record_class()(
        **shared,
        is_exact=scores.pareto_k is None and not posterior.loo_source,
        source=(posterior.loo_source or "in closed form") if scores.pareto_k is None else None,
        n_refitted=int(np.count_nonzero(without)),
        most_left_out=int(without.max()),
    )
