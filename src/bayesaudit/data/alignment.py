"""Arguments that hold a value for each row, put in the order of the data."""

from typing import Any

import pandas as pd

from bayesaudit.errors import InputError, quoted


def row_labels(data: Any) -> pd.Index | None:
    """The labels of a DataFrame or Series, or of the first in ``(X, y)``. Arrays have none."""
    parts = data if isinstance(data, tuple) else (data,)
    return next((part.index for part in parts if isinstance(part, pd.DataFrame | pd.Series)), None)


def by_label(name: str, values: Any, labels: pd.Index | None) -> Any:
    """A Series or DataFrame with its rows in the order of ``labels``. It may hold other rows too.

    Where either side has no labels, rows go by position, and ``values`` is returned as it is.
    """
    if labels is None or not isinstance(values, pd.DataFrame | pd.Series):
        return values
    if values.index.equals(labels):
        return values
    if not (labels.is_unique and values.index.is_unique):
        fault = "some labels are repeated"
    elif ((places := values.index.to_flat_index().get_indexer(labels.to_flat_index())) < 0).any():
        fault = f"it has no row labelled {quoted(labels[places < 0], 3)}"
    else:
        return values.iloc[places]
    raise InputError(
        f"{name} can't be matched to the rows by label: {fault}. Give it the same index as the "
        "data, or pass its .to_numpy() to match by position."
    )
