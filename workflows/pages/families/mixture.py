"""The plots of a Gaussian mixture."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayesaudit.models.mixture.problem import MixtureProblem
from bayesaudit.models.mixture.shape import diagonals
from bayesaudit.numerics.arrays import Array, Matrix, Positions
from bayesaudit.reports import mixture_plots
from bayesaudit.reports.page import Panel
from bayesaudit.reports.validation_plots import gap_figure
from bayesaudit.workflows.pages.families import FamilyPlots, one_or_two
from bayesaudit.workflows.predictions import predict_proba
from bayesaudit.workflows.results import ComparisonResult, Result, members_of, rng_for

_MAX_ROWS, _MAX_DENSITIES, _MAX_PAIRED = 3000, 6, 12
_DRAWS, _ELLIPSES = 400, 20
_SCORES = {
    ("evidence", "se", "log evidence"): "The evidence peaks at the number of components that "
    "the data support. Gaps under about 2 are weak, and the prior's width can move them.",
    ("elpd", "dse", "held-out score"): "Surplus components predict no worse, so this score "
    "levels off and has no clear peak. Take the fewest within two errors of the best.",
}


class MixturePlots(FamilyPlots[MixtureProblem], of=MixtureProblem):
    """Its clusters, its densities, and its scores against the number of components."""

    def figure(self, *, columns: str | Sequence[str] | None = None) -> Figure:
        """One column gives its density, and two their ellipses."""
        names = self.problem.design.responses
        shown = self.clearest if columns is None else one_or_two(columns, names)
        return self.ellipses(shown) if len(shown) == 2 else self.density(shown[0])

    def panels(self) -> list[Panel]:
        names, panels = self.problem.design.responses, []
        shown = [names[position] for position in self.clearest]
        if len(names) > 1:
            text = (
                "Each ellipse holds 95% of a component. Faint ones are posterior draws, and show "
                "how well it is known. Rows take the colour of their likeliest component."
            )
            text += " These two columns part the clusters best." * (len(names) > 2)
            alt = f"The components' ellipses over {' and '.join(shown)}"
            panels.append(Panel("Clusters", text, self.ellipses(self.clearest), alt=alt))
        if self.rows is not None and self.problem.shape.components > 1:
            doubts = 1 - self.rows[1].max(axis=1)
            text = (
                f"{(doubts > 0.1).mean():.0%} of the rows have more than one chance in ten of "
                "lying outside their likeliest cluster. For those, use predict_proba and not the "
                "label."
            )
            figure = mixture_plots.uncertainty(shown, self.rows[0][:, self.clearest], doubts)
            panels.append(Panel("Doubt about each row", text, figure, alt="Each row's uncertainty"))
        text = (
            "The fitted density, with its components dashed. Where the rows' histogram strays "
            "well outside the 95% band, the mixture needs more components or another covariance "
            "type."
        )
        tiles = tuple(
            (f"The density of {name}", self.density(position, is_tile=len(names) > 1))
            for position, name in enumerate(names[:_MAX_DENSITIES])
        )
        if len(tiles) == 1:
            return [Panel("Density", text, tiles[0][1], alt=tiles[0][0]), *panels]
        return [*panels, Panel("Densities", text, tiles=tiles)]

    def comparison_panels(self, comparison: ComparisonResult[Result]) -> list[Panel]:
        records = []
        for name, fit in comparison.fits.items():
            if isinstance(fit.problem, MixtureProblem):
                shape, row = fit.problem.shape, comparison.table.loc[name]
                se = fit.evidence.se if fit.evidence else np.nan
                scores = row["log_evidence"], se, row["elpd_diff"], row["dse"]
                records.append((shape.components, shape.covariance, *scores))
        columns = ["components", "kind", "evidence", "se", "elpd", "dse"]
        found, panels = pd.DataFrame(records, columns=columns).set_index("components"), []
        found["evidence"] -= found["evidence"].max()
        for (gap, error, title), text in _SCORES.items():
            scored = found.assign(gap=found[gap], se=found[error]).dropna(subset="gap")
            if scored.index.nunique() > 1:
                figure = gap_figure({str(kind): own for kind, own in scored.groupby("kind")}, title)
                panels.append(Panel(f"The {title} against the number of components", text, figure))
        return panels

    @cached_property
    def estimates(self) -> tuple[Matrix, Array]:
        """The components' means (K, d) and covariances (K, d, d)."""
        members = members_of(self.fit)
        return members["means"], members["covariances"]

    @cached_property
    def draws(self) -> tuple[Matrix, Array, Array]:
        """Weights (S, K), means (S, K, d) and the blocks of the covariances in standard units."""
        size = 1 if self.fit.posterior.is_point else _DRAWS
        drawn = self.fit.posterior.sample(rng_for(self.fit, "plot"), size)
        covariances = self.problem.shape.spread(self.problem.units.components(drawn).covariances)
        return drawn["weight"], drawn["mean"], covariances

    @cached_property
    def rows(self) -> tuple[Matrix, Matrix] | None:
        """Some training rows, and their memberships."""
        problem = self.problem
        if problem.dataset is None:
            return None
        sample = problem.sample_columns.T[:: -(-problem.sample_columns.shape[1] // _MAX_ROWS)]
        values = problem.units.origin + problem.units.scale * sample
        table = pd.DataFrame(values, columns=list(problem.units.columns))
        return values, predict_proba(self.fit, table).to_numpy()

    @cached_property
    def occupied(self) -> Positions:
        """The components that hold more than a stray row or two."""
        counts = np.median(self.draws[0], axis=0) * self.problem.n_rows
        return np.flatnonzero(counts >= min(2.5, counts.max()))

    @cached_property
    def clearest(self) -> list[int]:
        """The one or two columns in which the closest clusters lie furthest apart."""
        means, variances = self.estimates[0][self.occupied], diagonals(self.estimates[1])
        first, second = np.triu_indices(len(means), 1)
        pooled = variances[self.occupied][first] + variances[self.occupied][second]
        gaps = (means[first] - means[second]) ** 2 / pooled
        best = np.argsort(-gaps.sum(axis=0), kind="stable")[:_MAX_PAIRED]
        pairs = map(list, itertools.combinations(sorted(best), min(2, len(best))))
        return max(pairs, key=lambda pair: gaps[:, pair].sum(axis=1).min(initial=np.inf))

    def ellipses(self, pair: list[int]) -> Figure:
        """Over two columns."""
        units, (_, means, blocks) = self.problem.units, self.draws
        covariances = units.shape.dense(blocks[:_ELLIPSES]) * np.outer(units.scale, units.scale)
        drawn = means[:_ELLIPSES, :, pair], covariances[..., pair, :][..., pair]
        return mixture_plots.ellipses(
            [units.columns[position] for position in pair],
            (self.estimates[0][:, pair], self.estimates[1][:, pair][..., pair]),
            drawn if len(means) > 1 else None,
            self.occupied,
            None if self.rows is None else (self.rows[0][:, pair], self.rows[1].argmax(axis=1)),
        )

    def density(self, column: int, *, is_tile: bool = False) -> Figure:
        """Of one column."""
        units, (weights, means, blocks) = self.problem.units, self.draws
        sds = np.sqrt(diagonals(blocks)).reshape(means.shape)[..., column] * units.scale[column]
        means = means[..., column]
        centres, reaches = (
            np.median(part[:, self.occupied], axis=0) for part in (means, 3.5 * sds)
        )
        values = None if self.rows is None else self.rows[0][:, column]
        covered = np.hstack(
            [centres - reaches, centres + reaches, [] if values is None else values]
        )
        grid = np.linspace(covered.min(), covered.max(), 200)
        # A narrow component gets points of its own, so that it is not stepped over.
        narrow = reaches < 10 * (grid[1] - grid[0])
        grid = np.union1d(grid, centres[narrow] + np.outer(np.linspace(-1, 1, 21), reaches[narrow]))
        parts, totals = [], np.zeros((len(means), len(grid)))
        for weight, mean, sd in np.array([weights, means, sds]).transpose(2, 0, 1)[..., None]:
            part = weight / (sd * np.sqrt(2 * np.pi)) * np.exp(-0.5 * ((grid - mean) / sd) ** 2)
            totals += part
            parts.append(part.mean(axis=0))
        band = np.quantile(totals, [0.025, 0.975], axis=0) if len(totals) > 1 else None
        return mixture_plots.density(
            units.columns[column], grid, np.array(parts), band, values, is_tile=is_tile
        )
