"""The candidates of a cluster analysis, and its result as a table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesaudit.models.mixture.model import GaussianMixture
from bayesaudit.workflows.fit import Fit


def mixtures(
    counts: Sequence[int], columns: Sequence[str] | None, covariances: Sequence[str] = ("full",)
) -> dict[str, GaussianMixture]:
    """A named mixture for each number of components and each kind of covariance."""
    models = {}
    for covariance in covariances:
        kind = f", {covariance}" if len(covariances) > 1 else ""
        for count in counts:
            name = f"{count} component{'s' * (count > 1)}{kind}"
            models[name] = GaussianMixture(count, columns, covariance=covariance)
    return models


def cluster_table(mixture: Fit) -> pd.DataFrame:
    """One row a component: its weight, and its mean in each column."""
    names = ["weight", *(f"mean[{name}]" for name in mixture.problem.design.responses)]
    values = np.column_stack([mixture.weights, mixture.means])
    return pd.DataFrame(values, columns=names).rename_axis("cluster")
