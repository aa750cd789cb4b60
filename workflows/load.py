"""`load`: open a saved fit."""

from pathlib import Path

from bayesaudit.workflows.base_fit import Fit
from bayesaudit.workflows.family_fits import as_fit
from bayesaudit.workflows.storage import fits


def load(path: str | Path) -> Fit:
    """Open a fit that `Fit.save` wrote. Nothing in the file is run as code."""
    return as_fit(fits.load(path))
