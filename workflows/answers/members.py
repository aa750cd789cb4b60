"""The members of a fit that give means, effects and hypotheses."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from bayesaudit.errors import warn
from bayesaudit.io.inputs import Data
from bayesaudit.workflows.answers.cells import At, Columns
from bayesaudit.workflows.answers.effects import effects
from bayesaudit.workflows.answers.hypothesis import Hypothesis, hypothesis
from bayesaudit.workflows.answers.means import marginal_means, predict_mean
from bayesaudit.workflows.answers.plots import effects_figure, means_figure
from bayesaudit.workflows.results import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Groups = Literal["auto", "own", "population"]


class Answers(Result):
    """A part of `Fit`."""

    def marginal_means(
        self,
        columns: Columns = None,
        at: At = None,
        data: Data | None = None,
        *,
        groups: Groups = "auto",
        interval: float = 0.95,
    ) -> pd.DataFrame:
        """The expected response with every row set to each level, averaged over the rows.

        Parameters
        ----------
        columns : str or list of str, optional
            Several give their combinations, and none the overall mean. A number is set to each of
            its values if it has ten or fewer, and otherwise to its quartiles.
        at : dict, optional
            Values for columns. A list adds a level to the index, and one value holds a column.
        data : Data, optional
            The rows to average over, if not the training rows. A loaded fit needs them,
            unless it was saved with its rows.
        groups : {"auto", "own", "population"}
            With group effects: whether each row keeps its own level's, or they are integrated over
            the population of levels. By default only the terms that involve a column that is set
            are integrated, such as ``(x | g)`` for x, so that its effect is the population's.
        interval : float, default 0.95
            The probability within the central credible interval.

        Returns
        -------
        DataFrame
            ``mean``, ``sd``, ``lower`` and ``upper``. Several outputs, or more than two classes,
            add a last level to the index.

        Examples
        --------
        >>> penguins = ba.example("penguins").dropna()
        >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ species + sex"), penguins)
        >>> fit.marginal_means("sex")["mean"].round(-2).to_dict()
        {'female': 3900.0, 'male': 4500.0}
        """
        return self._answered(marginal_means(self, columns, at, data, interval, groups))

    def effects(
        self,
        column: Columns = None,
        by: Columns = None,
        scale: Literal["difference", "ratio", "odds_ratio"] = "difference",
        data: Data | None = None,
        *,
        at: At = None,
        reference: Any = None,
        conditional: bool = False,
        groups: Groups = "auto",
        interval: float = 0.95,
    ) -> pd.DataFrame:
        """Contrasts between a category's marginal means, or a number's average marginal effect.

        Parameters
        ----------
        column : str or list of str, optional
            A category or a true/false column gives each pair of levels, as ``"later - earlier"`` on
            every scale. A number gives its average slope: per unit, or for dates per day. A list
            adds a first level to the index. By default, every predictor.
        by : str or list of str, optional
            Gives the effect with every row set to each level of these, which join the index.
        scale : {"difference", "ratio", "odds_ratio"}
            For a number, a ratio is that for one more unit: exp(coefficient) in a plain log or
            logit model. For a response such as ``log(y)``, it is of the geometric means of y.
        data : Data, optional
            The rows to average over, if not the training rows. A loaded fit needs them,
            unless it was saved with its rows.
        at : dict, optional
            As in `marginal_means`. A list of values for ``column`` itself compares those.
        reference : optional
            Compares each other level with this one alone.
        conditional : bool, default False
            Whether a category's ratio is taken within each row and then averaged, as a number's
            is. That is the adjusted odds ratio, exp(coefficient). By default it is the marginal
            one, of the averaged means.
        groups : {"auto", "own", "population"}
            As in `marginal_means`.
        interval : float, default 0.95
            The probability within the central credible interval.

        Returns
        -------
        DataFrame
            ``mean``, ``sd``, ``lower``, ``upper``, and ``p_positive``, the probability of a rise.
            A ratio also has its ``median``, which is the estimate to report.

        Examples
        --------
        >>> penguins = ba.example("penguins").dropna()
        >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ species + sex"), penguins)
        >>> fit.effects("sex")["mean"].round(-1).to_dict()
        {'male - female': 670.0}
        """
        options = {"at": at, "reference": reference, "conditional": conditional, "groups": groups}
        return self._answered(effects(self, column, by, scale, data, interval=interval, **options))

    def hypothesis(self, statement: str, interval: float = 0.95) -> Hypothesis:
        """The posterior probability of an inequality, or the Bayes factor against an equality.

        Parameters
        ----------
        statement : str
            Two expressions in the rows of `summary`, joined by ``>``, ``<``, ``>=``, ``<=`` or
            ``=``. They may hold arithmetic and a formula's functions, and are never run as code.
            A name with spaces or operators goes in backticks.
        interval : float, default 0.95
            The probability within the central credible interval.

        Returns
        -------
        Hypothesis
            ``mean``, ``sd``, ``lower`` and ``upper`` of the left side less the right, with
            ``probability``, and for an equality ``bayes_factor``.

        Examples
        --------
        >>> penguins = ba.example("penguins").dropna()
        >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ species"), penguins)
        >>> round(fit.hypothesis("species[T.Gentoo] - species[T.Chinstrap] > 1000").probability, 3)
        1.0
        """
        return self._answered(hypothesis(self, statement, interval))

    def plot_means(
        self,
        columns: Columns,
        at: At = None,
        data: Data | None = None,
        *,
        groups: Groups = "auto",
        interval: float = 0.95,
    ) -> Figure:
        """Draw `marginal_means`: points for a category, and a curve for a number.

        Parameters
        ----------
        columns : str or list of str
            The first lies along the axis, and the others make the series.
        at, data, groups, interval
            As in `marginal_means`.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> penguins = ba.example("penguins").dropna()
        >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ species * sex"), penguins)
        >>> figure = fit.plot_means(["species", "sex"])
        """
        return self._answered(means_figure(self, columns, at, data, interval, groups))

    def plot_effects(self, column: Columns = None, **options: Any) -> Figure:
        """Draw `effects`, a row for each, beside the line of no effect.

        Parameters
        ----------
        column : str or list of str, optional
            By default, every predictor.
        **options
            The other arguments of `effects`.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> penguins = ba.example("penguins").dropna()
        >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ species * sex"), penguins)
        >>> figure = fit.plot_effects("sex", by="species")
        """
        return self._answered(effects_figure(self, column, **options))

    def _predict_mean(self, data: Data, interval: float) -> pd.DataFrame:
        return self._answered(predict_mean(self, data, interval))

    def _answered[T](self, answer: T) -> T:
        if self.verdict == "reject":
            warn(f"This comes from a rejected fit ({self.method}). {self.doubts[0]}")
        return answer
