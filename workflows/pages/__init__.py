"""What goes on the page, the figure and the notebook card of a fit, an audit or a comparison.

Each name is imported on first use: a card and the terminal's text need no matplotlib.
"""

import importlib
from typing import Any

_HOMES = {
    "fit_figure": "fit_page",
    "write_fit": "fit_page",
    "audit_figure": "audit_page",
    "write_audit": "audit_page",
    "comparison_figure": "comparison_page",
    "write_comparison": "comparison_page",
    "fit_card": "headlines",
    "audit_card": "headlines",
    "comparison_card": "headlines",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
