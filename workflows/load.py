"""`load`: open a saved fit."""

from pathlib import Path
from typing import Any

from bayesaudit.workflows.base_fit import Fit
from bayesaudit.workflows.family_fits import as_fit
from bayesaudit.workflows.storage import fits, pymc_fits


def load(path: str | Path, *, model: Any = None) -> Fit:
    """Open a fit that `Fit.save` wrote. Nothing in the file is run as code.

    Parameters
    ----------
    path : str or Path
        The saved fit, from this release or an earlier one.
    model : pm.Model, optional
        The model of a `pm.Model`'s fit, which the file does not hold, and which prediction needs.
        It may hold other rows by now. Any other model is refused.

    Returns
    -------
    Fit
        It predicts and updates as the original did. What needs the training rows takes them as
        ``data``, unless they were saved.

    Examples
    --------
    >>> penguins = ba.example("penguins").dropna()
    >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ flipper_length_mm"), penguins)
    >>> ba.load(fit.save("fit.nc")).n_rows
    333
    """
    fit = fits.load(path)
    return as_fit(fit if model is None else pymc_fits.with_model(fit, model))
