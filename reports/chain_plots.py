"""How a sampler or an optimiser behaved. ArviZ draws the trace, rank and energy plots."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesaudit.numerics.arrays import Mask, Matrix, Vector
from bayesaudit.reports import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_TILE = (3.4, 2.1)
_MAX_STEPS, _MIN_NATS = 1500, 0.5


def trace_tile(name: str, draws: Matrix, diverging: Mask | None) -> Figure:
    """One parameter's chains, shaped (chain, draw), with a tick at each divergence."""
    import arviz_plots

    groups = {"posterior": {"value": draws}}
    if diverging is not None:
        groups["sample_stats"] = {"diverging": diverging}  # type: ignore[dict-item]
    visuals = {"trace": {"width": 0.5, "alpha": 0.75}, "xlabel": False, "ticklabels": False}
    figure, axes = _by_chain(arviz_plots.plot_trace, groups, visuals=visuals | {"title": False})
    for line in axes.lines:
        line.set_rasterized(True)
    axes.margins(x=0)
    style.label(axes, x="draw", title=style.shortened(name, 28))
    return figure


def rank_tile(name: str, draws: Matrix) -> Figure:
    """How far each chain's ranks are from uniform."""
    import arviz_plots

    hidden = dict.fromkeys(("title", "xlabel", "remove_axis"), False)
    visuals = hidden | {"ecdf_lines": {"width": 0.9}}
    groups = {"posterior": {"value": draws}}
    figure, axes = _by_chain(arviz_plots.plot_rank, groups, visuals=visuals)
    for artist in (*axes.lines, *axes.collections):
        artist.set_rasterized(True)
    for marks in axes.collections:
        marks.set_sizes([5])  # type: ignore[attr-defined]
    for p_value in axes.texts:
        p_value.set(fontsize=8, color=style.GREY, x=0.02)
    axes.set_ylim(1.1 * np.array(axes.get_ylim()))
    style.label(axes, x="fractional rank", title=style.shortened(name, 28))
    return figure


def energy_figure(energy: Matrix) -> Figure:
    """The energies that the chains visited, beside the steps between them."""
    import arviz_plots
    import xarray

    figure, axes = style.new_figure()
    kinds = xarray.Dataset({"value": ("energy", [0, 1])}, {"energy": ["marginal", "transition"]})
    _draw(
        arviz_plots.plot_energy,
        {"sample_stats": {"energy": energy}},
        _collection(axes, kinds, "energy"),
        show_bfmi=False,
        kind="kde",
        visuals={"legend": False, "title": False},
    )
    for line, kind in zip(axes.lines, ("energies visited", "steps in energy"), strict=True):
        line.set_label(kind)
    style.label(axes, x="energy, centred")
    style.legend(axes)
    return figure


def objective_figure(paths: Mapping[str, Vector], objective: str, evidence: float | None) -> Figure:
    """Each named optimiser's path, and the log evidence where it bounds the objective."""
    figure, axes = style.new_figure()
    for position, (name, path) in enumerate(paths.items()):
        steps = np.unique(np.linspace(0, len(path) - 1, _MAX_STEPS).astype(int))
        dots = style.marker(position) if len(path) <= 40 else None
        axes.plot(steps + 1, path[steps], marker=dots, markersize=4, label=name)
    if evidence is not None:
        axes.axhline(evidence, color=style.INK, linestyle="--", linewidth=1, label="log evidence")
    # A hundredth of a nat means nothing, and should not fill the figure.
    lowest, highest = axes.get_ylim()
    margin = max(_MIN_NATS - (highest - lowest), 0) / 2
    axes.set_ylim(lowest - margin, highest + margin)
    axes.locator_params("x", nbins=6, integer=True)
    axes.ticklabel_format(axis="y", useOffset=False)
    style.label(axes, x="iteration", y=objective)
    style.legend(axes, columns=4)
    return figure


def _by_chain(plot: Callable[..., Any], groups: Any, **options: Any) -> tuple[Figure, Axes]:
    import xarray

    figure, axes = style.new_figure(_TILE)
    chains = np.arange(len(groups["posterior"]["value"]))
    outline = xarray.Dataset({"value": ("chain", chains)}, {"chain": chains})
    _draw(plot, groups, _collection(axes, outline, "chain"), **options)
    axes.locator_params("y", nbins=4)
    return figure, axes


def _collection(axes: Axes, outline: Any, colour_by: str) -> Any:
    """Give ArviZ our axes: figures of its own would stay open in pyplot."""
    import xarray
    from arviz_plots import PlotCollection

    canvas = {"figure": np.array(axes.figure, dtype=object), "plot": np.array(axes, dtype=object)}
    return PlotCollection(
        outline,
        xarray.DataTree(xarray.Dataset(canvas)),
        backend="matplotlib",
        aes={"color": [colour_by], "overlay": [colour_by]},
        color=[style.colour(position) for position in range(outline.sizes[colour_by])],
    )


def _draw(plot: Callable[..., Any], groups: Any, collection: Any, **options: Any) -> None:
    from arviz_base import from_dict

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Deprecations inside ArviZ, which users can't act on.
        tree = from_dict(groups, sample_dims=["chain", "draw"], index_origin=0)
        plot(
            tree,
            sample_dims=["chain", "draw"],
            plot_collection=collection,
            backend="matplotlib",
            **options,
        )
