"""A figure as an image that lives inside a page."""

import base64
import io
import warnings
from dataclasses import dataclass

import matplotlib
import numpy as np
from matplotlib.collections import Collection, QuadMesh
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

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


@dataclass(frozen=True)
class Picture:
    """A data address, and the image's natural size in CSS pixels."""

    source: str
    width: int
    height: int


def embed(figure: Figure) -> Picture:
    """Draw the figure as SVG, with dense layers as pixels so that its size stays bounded."""
    for axes in figure.axes:
        for artist in axes.get_children():
            if isinstance(artist, Collection | Line2D) and _is_dense(artist):
                artist.set_rasterized(True)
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


def _is_dense(artist: Collection | Line2D) -> bool:
    if isinstance(artist, Line2D):
        most = _MAX_VERTICES if artist.get_marker() in ("None", "", None) else _MAX_MARKS
        return np.size(artist.get_xdata()) > most
    if isinstance(artist, QuadMesh):
        return True
    paths = artist.get_paths()
    marks = max(len(np.asarray(artist.get_offsets())), len(paths))
    return marks > _MAX_MARKS or sum(map(len, paths)) > _MAX_VERTICES
