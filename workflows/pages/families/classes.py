"""A classifier's panels: where it decides what, and how well its probabilities hold."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayesaudit.errors import InputError, check_choice
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.io.inputs import Data
from bayesaudit.models.classes import ClassifierProblem, class_codes
from bayesaudit.models.distributions.predictive import LabelPredictive
from bayesaudit.models.layout import thinned
from bayesaudit.models.logistic.problem import LogisticProblem
from bayesaudit.numerics.arrays import Matrix, Positions
from bayesaudit.reports import classifier_plots
from bayesaudit.reports.page import Panel
from bayesaudit.workflows.decide import decide
from bayesaudit.workflows.pages.curves import Curves
from bayesaudit.workflows.pages.decision_regions import drawable_columns, grid_of
from bayesaudit.workflows.pages.families import FamilyPlots, one_or_two
from bayesaudit.workflows.results import rng_for

_KINDS = ("regions", "calibration", "confusion", "rejection", "fit")
_MAX_ROWS, _MAX_POINTS, _MAX_CURVES, _MAX_CONFUSED = 20_000, 3000, 7, 15
_GRID_DRAWS, _ROW_DRAWS = 400, 4000
_USUAL_THRESHOLD = 0.8


@dataclass(frozen=True, eq=False)
class ClassifierPlots(FamilyPlots[ClassifierProblem], of=ClassifierProblem):
    """On ``data`` or else the training rows, deciding by the ``rule`` of `decide`."""

    data: Data | None = None
    rule: dict[str, Any] = field(default_factory=dict)

    def figure(
        self,
        *,
        kind: str | None = None,
        data: Data | None = None,
        columns: str | Sequence[str] | None = None,
        loss: Any = None,
        reject_below: float | None = None,
        reject_cost: float | None = None,
    ) -> Figure | None:
        """One of `_KINDS`. By default the regions, if they can be drawn."""
        given = {"loss": loss, "reject_below": reject_below, "reject_cost": reject_cost}
        rule = {name: value for name, value in given.items() if value is not None}
        plots = replace(self, data=data, rule=rule)
        if kind is None and columns is None and not drawable_columns(self.problem.design):
            return plots.confusion().figure if len(plots.rows) else None
        if kind in (None, "regions"):
            return plots.regions(columns).figure
        check_choice("kind", kind, _KINDS)
        if kind == "fit":
            return self.curve(columns)
        if not len(plots.rows):
            raise InputError(f"The {kind} plot needs rows with their classes. Pass them as data.")
        return getattr(plots, str(kind))().figure

    def panels(self) -> list[Panel]:
        try:
            panels = [self.regions(None)]
        except InputError as error:
            panels = [Panel("Decision regions", str(error))]
        if isinstance(self.problem, LogisticProblem) and len(self.problem.design.classes) == 2:
            panels += Curves(self.fit).panels()
        if len(self.rows):
            panels.append(self.confusion())
            if self.predictive.is_calibrated:
                panels += [self.calibration(), self.rejection()]
        return panels

    @cached_property
    def rows(self) -> Rows:
        """The ``data``, or a random sample of the training rows; none, for a loaded fit."""
        problem = self.problem
        if self.data is not None:
            return problem.encode(self.data, response=True).rows
        if problem.dataset is not None:
            return problem.dataset.sample(_MAX_ROWS, rng_for(self.fit, "panels"))
        return Rows(np.empty((0, len(problem.design.columns))), np.empty((0, 1)), pd.RangeIndex(0))

    @cached_property
    def predictive(self) -> LabelPredictive:
        return self._predict(self.rows, _ROW_DRAWS)

    def regions(self, columns: str | Sequence[str] | None) -> Panel:
        design, rule = self.problem.design, self.rule
        if not (drawable := drawable_columns(design)):
            raise InputError("Regions are not drawn for categories or for bases such as splines.")
        if columns is None:
            positions = self._clearest(drawable)
        else:
            choices = [design.columns[at] for at in drawable]
            positions = [drawable[at] for at in one_or_two(columns, choices)]
        names = [design.columns[at] for at in positions]
        grid = grid_of(design, self.problem.predictor_statistics, positions, self.rows.predictors)
        predictive, text = self._predict(grid.rows, _GRID_DRAWS), "Each colour is a decision."
        if predictive.is_calibrated and not rule:
            rule = {"reject_below": _USUAL_THRESHOLD}
            text += f" In grey no class has more than {_USUAL_THRESHOLD:.0%}: refer such cases."
        labels, decisions = _decided(predictive, rule)
        shown = self.rows.take(slice(None, None, len(self.rows) // _MAX_POINTS + 1))
        figure = classifier_plots.regions(
            names,
            grid.ticks,
            labels,
            decisions,
            np.exp(predictive.log_probabilities) if predictive.is_calibrated else None,
            shown.predictors[:, positions],
            class_codes(shown),
            grid.at and f"At {grid.at}",
        )
        alt = f"The decision at each value of {' and '.join(names)}"
        return Panel("Decision regions", f"{text} {grid.held}".strip(), figure, alt=alt)

    def curve(self, columns: str | Sequence[str] | None) -> Figure:
        curves = Curves(self.fit)
        if len(self.problem.design.classes) > 2 or not (curves.numbers and self.problem.dataset):
            raise InputError("kind='fit' needs two classes, a number and the rows. Use plot_means.")
        return curves.figure(
            curves.numbers[one_or_two(columns, curves.numbers)[0] if columns else 0]
        )

    def confusion(self) -> Panel:
        truth, classes = class_codes(self.rows), self.problem.design.classes
        labels, decisions = _decided(self.predictive, self.rule)
        counts = np.zeros((len(classes), len(labels) + 1), dtype=int)
        np.add.at(counts, (truth, decisions), 1)
        common = sorted(np.argsort(-counts.sum(axis=1), kind="stable")[:_MAX_CONFUSED])
        others = [at for at in range(len(classes), len(labels) + 1) if counts[:, at].any()]
        table = pd.DataFrame(counts, list(classes), [*labels, "rejected"])
        text = (
            f"{(truth != decisions).mean():.1%} of {len(truth):,} training rows are misclassified. "
            "New rows will fare worse: measure that with cross_validate(loss='zero_one')."
        )
        text += f" These are the {_MAX_CONFUSED} largest classes." * (len(classes) > len(common))
        figure = classifier_plots.confusion(table.iloc[common, common + others])
        return Panel("Confusion matrix", text, figure, alt="Counts by true class and decision")

    def calibration(self) -> Panel:
        from scipy.special import betaincinv

        probabilities, truth = _probabilities(self.predictive), class_codes(self.rows)
        curves = {}
        common = sorted(np.argsort(-np.bincount(truth), kind="stable")[:_MAX_CURVES])
        for at in [1] if probabilities.shape[1] == 2 else common:
            frame = pd.DataFrame({"predicted": probabilities[:, at], "observed": truth == at})
            groups = frame.groupby(np.minimum(frame["predicted"] // 0.1, 9))
            bins, sizes = groups.mean(), groups.size()
            hits = bins["observed"] * sizes
            # Jeffreys's interval for each bin's share, taken to 0 or 1 where the share is there.
            lower, upper = (betaincinv(hits + 0.5, sizes - hits + 0.5, q) for q in (0.05, 0.95))
            curves[at] = bins.assign(
                lower=lower.mask(hits == 0, 0), upper=upper.mask(hits == sizes, 1)
            )
        text = (
            "Training rows, grouped by their predicted probability, with 90% intervals. Where the "
            "bars miss the diagonal, the probabilities are off, and so are decisions under a loss."
        )
        figure = classifier_plots.calibration(curves, self.problem.design.classes)
        alt = "Observed against predicted shares"
        return Panel("Calibration of the probabilities", text, figure, alt=alt)

    def rejection(self) -> Panel:
        probabilities, count = _probabilities(self.predictive), len(self.rows)
        order = np.argsort(probabilities.max(axis=1), kind="stable")
        largest = probabilities.max(axis=1)[order]
        is_wrong = (probabilities.argmax(axis=1) != class_codes(self.rows))[order]
        # A threshold can't part rows with equal probabilities, and the last few rows are noise.
        cuts = np.flatnonzero(np.diff(largest, prepend=0.0)[: max(1, count - count // 20)])
        errors, expected = (
            np.cumsum(each[::-1])[::-1][cuts] / (count - cuts) for each in (is_wrong, 1 - largest)
        )
        marks, last = {}, -np.inf
        for threshold in (0.6, 0.8, 0.9, 0.99):
            at = int(np.searchsorted(largest[cuts], threshold, side="right"))
            if 0 < at < len(cuts) and cuts[at] - last > 0.1 * count:
                marks[threshold], last = at, cuts[at]
        text = (
            "Rejecting the rows whose likeliest class has probability θ or less lowers the error "
            "on the rest. Choose θ here, and pass it to decide as reject_below."
        )
        figure = classifier_plots.rejection(cuts / count, errors, expected, marks)
        return Panel("Error against rejection", text, figure, alt="Error by the share rejected")

    def _predict(self, rows: Rows, most_draws: int) -> LabelPredictive:
        posterior = self.fit.posterior
        if isinstance(posterior, SampledPosterior):
            posterior = SampledPosterior(self.problem, thinned(posterior.draws, most_draws))
        predictive = posterior.predictive(rows)
        assert isinstance(predictive, LabelPredictive)
        return predictive

    def _clearest(self, candidates: list[int]) -> list[int]:
        """The two columns whose class means differ most; the first two, if there are no rows."""
        if len(candidates) <= 2 or not len(self.rows):
            return candidates[:2]
        frame = pd.DataFrame(self.rows.predictors[:, candidates])
        chosen: list[int] = []
        frame -= frame.mean()
        for _ in range(2):
            between = frame.groupby(class_codes(self.rows)).transform("mean").var() / frame.var()
            chosen.append(best := int(between.drop(chosen).fillna(0).idxmax()))
            # The second is chosen for what it adds to the first.
            frame -= np.outer(frame[best], frame.T @ frame[best] / (frame[best] @ frame[best]))
        return [candidates[at] for at in sorted(chosen)]


def _probabilities(predictive: LabelPredictive) -> Matrix:
    if not predictive.is_calibrated:
        raise InputError(
            "This model gives labels only, so it has no calibration, losses or rejection. "
            "Use LogisticRegression or GaussianClassifier."
        )
    return np.exp(predictive.log_probabilities)


def _decided(predictive: LabelPredictive, rule: dict[str, Any]) -> tuple[list[Any], Positions]:
    """The classes and then any other actions; each row's position among them, or −1."""
    classes = list(predictive.labels)
    if not rule:
        return classes, predictive.log_probabilities.argmax(axis=1)
    chosen = decide(pd.DataFrame(_probabilities(predictive), columns=classes), **rule)
    labels = list(dict.fromkeys([*classes, *chosen["decision"].dropna().unique()]))
    return labels, pd.Index(labels, dtype=object).get_indexer(chosen["decision"].astype(object))
