"""A figure as an image that lives inside a page."""

from __future__ import annotations

import base64
import io
import warnings
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_MARKS, _MAX_VERTICES = 400, 5000
# Text stays text, so the browser's fonts draw any script. The salt makes pages reproducible.
_SVG = {
    "svg.fonttype": "none",
    "svg.hashsalt": "bayesaudit",
    "svg.image_inline": True,
    "savefig.facecolor": "white",
    "savefig.bbox": None,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
}


class Picture(NamedTuple):
    """A data address, and the image's natural size in CSS pixels."""

    source: str
    width: int
    height: int


def embed(figure: Figure) -> Picture:
    """Draw the figure as SVG, with dense layers as pixels so that its size stays bounded."""
    import matplotlib

    _rasterise_dense_layers(figure)
    drawing = io.BytesIO()
    with matplotlib.rc_context(_SVG), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        if engine := figure.get_layout_engine():
            # Left to savefig, the layout would cost a whole extra drawing.
            engine.execute(figure)
            figure.set_layout_engine(None)
        figure.savefig(drawing, format="svg", dpi=160, metadata={"Date": None, "Creator": None})
    width, height = figure.get_size_inches() * 96
    encoded = base64.b64encode(drawing.getvalue()).decode("ascii")
    return Picture(f"data:image/svg+xml;base64,{encoded}", round(width), round(height))


def _rasterise_dense_layers(figure: Figure) -> None:
    for axes in figure.axes:
        for line in axes.lines:
            most = _MAX_VERTICES if line.get_marker() in ("None", "", None) else _MAX_MARKS
            if np.size(line.get_xdata()) > most:
                line.set_rasterized(True)
        for layer in axes.collections:
            paths = layer.get_paths()
            marks = max(len(np.asarray(layer.get_offsets())), len(paths))
            if marks > _MAX_MARKS or sum(map(len, paths)) > _MAX_VERTICES:
                layer.set_rasterized(True)
