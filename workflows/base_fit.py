"""`Fit`: the one face that every model and method shows the user."""

from __future__ import annotations

import dataclasses
import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack

import pandas as pd

from bayesaudit.errors import InputError, check_choice, check_count, suggestion
from bayesaudit.inference.solution import Evidence
from bayesaudit.io.inputs import Data
from bayesaudit.numerics.seeds import generator
from bayesaudit.reports.tables import as_text
from bayesaudit.workflows import predictions
from bayesaudit.workflows.answers.members import Answers
from bayesaudit.workflows.arviz_export import data_tree
from bayesaudit.workflows.calibrate import Calibration
from bayesaudit.workflows.checks.run import checks_of
from bayesaudit.workflows.decide import DecisionOptions, decide_for_fit
from bayesaudit.workflows.elpd import elpd_data
from bayesaudit.workflows.fitting import fit_problem
from bayesaudit.workflows.pages.fit_page import fit_figure, write_fit
from bayesaudit.workflows.pages.headlines import fit_card, model_banner
from bayesaudit.workflows.pymc_arguments import RandomSeed, like_pm_sample
from bayesaudit.workflows.results import (
    MAX_PRINTED_ROWS,
    Result,
    announced,
    members_of,
    named_positions,
    printed_summary,
    rng_for,
    with_training_rows,
)
from bayesaudit.workflows.storage.fits import save

if TYPE_CHECKING:
    from arviz import ELPDData
    from matplotlib.figure import Figure
    from xarray import DataTree

_INTERNAL = {"dropped_earlier", "fingerprint", "origin", "saved_checks", "saved_scores", "solution"}
"""Fields that only the package uses. Completion and suggestions leave them out."""


class Fit(Answers):
    """A fitted model, as `fit`, `from_pymc` and `load` give it.

    Densities, predictions and the evidence are of the response as the formula writes it: of
    ``log(y)``, say. `compare` adds the Jacobian that puts such models on one scale.

    `RegressionFit`, `MixtureFit`, `ClassifierFit` and `PyMCFit` add their families' members, such
    as a mixture's ``weights``.

    Attributes
    ----------
    model : Model, pm.Model or bambi.Model
        The model that was fitted.
    method : str
        The method that ran, with ``auto`` resolved.
    verdict : {"trust", "caution", "reject"}
        Whether the result can be used as the model's posterior.
    reasons, doubts : list of str
        Why, worst first; and those of the reasons that count against it.
    n_rows, n_dropped : int
        How many rows were used, and how many were left out for a missing value.
    seconds : float
        How long the fit took.

    Examples
    --------
    >>> penguins = ba.example("penguins").dropna()
    >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ flipper_length_mm"), penguins)
    >>> fit.method, fit.verdict, fit.n_rows
    ('exact', 'trust', 333)
    """

    def loo(self, data: Data | None = None) -> ELPDData:
        """Leave-one-out scores for `az.compare`: in closed form where there is one, else by PSIS.

        Rows that PSIS can't score are refitted: ``n_refitted`` counts them, and their ``pareto_k``
        is NaN. A rejected fit is refused. An observed time series, such as a `pm.AR`, gets
        leave-future-out scores instead, whose ``kind`` is ``"lfo_cv"``. A row with a frequency is
        scored without one of its copies, and appears once for each.

        Parameters
        ----------
        data : Data, optional
            The training data, for a loaded fit that does not hold its rows.

        Returns
        -------
        arviz.ELPDData
            With ``elpd``, ``se``, ``p``, and by row, ``elpd_i`` and ``pareto_k``.

        Examples
        --------
        >>> penguins = ba.example("penguins").dropna()
        >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ flipper_length_mm"), penguins)
        >>> fit.loo().elpd_i.shape
        (333,)
        """
        fit = self if data is None else with_training_rows(self, data)
        return elpd_data(fit.posterior, *fit._left_out)

    def check(self, data: Data | None = None) -> pd.DataFrame:
        """Check whether the model suits the data. This is no part of the `verdict`.

        On data from the model itself, under 5% of fits fail any check.

        Parameters
        ----------
        data : Data, optional
            The training data. A loaded fit keeps its checks, and needs them only to name rows.

        Returns
        -------
        DataFrame
            One row for each check that applies, of ``prior_conflict``, ``nonlinearity``,
            ``autocorrelation``, ``overdispersion``, ``excess_zeros``, ``unequal_variance``,
            ``outliers`` and ``distribution``: whether it ``passed``, and its ``finding``, which for
            a failure says what to fit instead. ``attrs["note"]`` says what was left out.

        Examples
        --------
        >>> penguins = ba.example("penguins").dropna()
        >>> fit = ba.fit(ba.LinearRegression("bill_depth_mm ~ flipper_length_mm"), penguins)
        >>> bool(fit.check().loc["nonlinearity", "passed"])
        False
        """
        fit = self if data is None else with_training_rows(self, data)
        checks = checks_of(fit)
        if fit.problem.dataset is None and not checks.by_name:
            raise InputError(checks.note)
        return checks.table()

    def predict(
        self, data: Data, interval: float = 0.95, *, kind: Literal["response", "mean"] = "response"
    ) -> pd.DataFrame | pd.Series:
        """Predict each row's response, noise included; or its expected response.

        Parameters
        ----------
        data : Data
            Rows with the predictors.
        interval : float, default 0.95
            The probability within the central interval.
        kind : {"response", "mean"}
            ``"mean"`` gives the expected response and its credible interval, with no noise. For
            two classes that is the second's probability, and for more, each one's.

        Returns
        -------
        DataFrame or Series
            ``mean``, ``sd``, ``lower`` and ``upper``; or labels, for classes and clusters. It has
            the index of ``data``, and is missing where a predictor is.

        Examples
        --------
        >>> penguins = ba.example("penguins").dropna()
        >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ flipper_length_mm"), penguins)
        >>> fit.predict({"flipper_length_mm": [200]})["mean"].round(-2).item()
        4200.0
        """
        check_choice("kind", kind, ("response", "mean"))
        if kind == "mean":
            return self._predict_mean(data, interval)
        return predictions.predict(self, data, interval)

    def predict_proba(self, data: Data) -> pd.DataFrame:
        """The probability of each class or component.

        Parameters
        ----------
        data : Data
            Rows with the predictors.

        Returns
        -------
        DataFrame
            One column a class or component, with the index of ``data``.

        Examples
        --------
        >>> penguins = ba.example("penguins").dropna()
        >>> fit = ba.fit(ba.GaussianClassifier("species ~ flipper_length_mm"), penguins)
        >>> fit.predict_proba(penguins).columns.tolist()
        ['Adelie', 'Chinstrap', 'Gentoo']
        """
        return predictions.predict_proba(self, data)

    def log_density(self, data: Data) -> pd.Series:
        """The log predictive density of each row's response.

        Parameters
        ----------
        data : Data
            Rows with the predictors and the response.

        Returns
        -------
        Series
            With the index of ``data``.

        Examples
        --------
        >>> penguins = ba.example("penguins").dropna()
        >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ flipper_length_mm"), penguins)
        >>> round(fit.log_density(penguins).mean().item(), 1)
        -7.4
        """
        return predictions.log_density(self, data)

    def decide(self, data: Data, **options: Unpack[DecisionOptions]) -> pd.DataFrame:
        """Choose, for each row, the class or number with the least expected loss.

        Parameters
        ----------
        data : Data
            Rows with the predictors.
        **options
            For classes: ``loss``, ``reject_below`` and ``reject_cost``, as in `ba.decide`. For a
            number: ``reject_cost``, and a ``loss`` that is ``"squared"`` (the default),
            ``"absolute"``, ``"quantile"`` with ``quantile=``, or a function of (truth, decision).

        Returns
        -------
        DataFrame
            ``decision``, missing where rejected, and ``expected_loss``.

        Examples
        --------
        >>> penguins = ba.example("penguins").dropna()
        >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ flipper_length_mm"), penguins)
        >>> fit.decide({"flipper_length_mm": [200]}, quantile=0.9)["decision"].round(-2).item()
        4700.0
        """
        return decide_for_fit(self, data, **options)

    @like_pm_sample
    def simulate(
        self, data: Data, *, seed: int | None = None, random_seed: RandomSeed = None
    ) -> Any:
        """Draw a response for each row from the posterior predictive.

        Parameters
        ----------
        data : Data
            Rows with the predictors.
        seed : int, optional
            Makes the result repeatable.
        random_seed : optional
            PyMC's name for ``seed``. Give only one of the two.

        Returns
        -------
        DataFrame or arrays
            A copy of ``data`` that holds the drawn response; ``(X, y)`` for a fit of arrays.

        Examples
        --------
        >>> penguins = ba.example("penguins").dropna()
        >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ flipper_length_mm"), penguins)
        >>> fit.simulate(penguins, seed=0).shape == penguins.shape
        True
        """
        rng = generator(seed)
        encoded = self.problem.encode(data, response=False)
        response = self.problem.replicate(self.posterior.sample(rng, 1), encoded.rows, rng)[0]
        return self.problem.with_response(data, encoded, response)

    @like_pm_sample
    def sample(
        self, draws: int = 4000, *, seed: int | None = None, random_seed: RandomSeed = None
    ) -> pd.DataFrame:
        """Draw from the posterior. An exact fit's draws are independent.

        Parameters
        ----------
        draws : int, default 4000
            How many.
        seed : int, optional
            Makes the result repeatable.
        random_seed : optional
            PyMC's name for ``seed``. Give only one of the two.

        Returns
        -------
        DataFrame
            One row a draw, and one column a parameter.

        Examples
        --------
        >>> penguins = ba.example("penguins").dropna()
        >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ flipper_length_mm"), penguins)
        >>> fit.sample(100, seed=0).shape
        (100, 3)
        """
        check_count("draws", draws)
        layout = self.problem.layout
        values = layout.flatten(self.posterior.sample(generator(seed), draws), unwrap=False)
        return pd.DataFrame(values, columns=layout.labels).iloc[:, named_positions(self)]

    def update(self, data: Data) -> Self:
        """Take in more rows. The result equals fitting all rows so far and these at once.

        Parameters
        ----------
        data : Data
            The new rows alone.

        Returns
        -------
        Fit
            A new fit. This one is unchanged.

        Examples
        --------
        >>> penguins = ba.example("penguins").dropna()
        >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ flipper_length_mm"), penguins[:200])
        >>> fit.update(penguins[200:]).n_rows
        333
        """
        problem, rng = self.problem.with_more(data), rng_for(self, "update")
        result = fit_problem(
            problem, self.method, rng, var_names=self.var_names or None, **self.options
        )
        origin = self.origin and self.origin.updated(data)
        result = dataclasses.replace(result, dropped_earlier=self.dropped_earlier, origin=origin)
        return announced(self._of(result))

    def to_arviz(
        self, *, log_likelihood: bool | None = None, predictive: bool | None = None
    ) -> DataTree:
        """The fit as ArviZ's functions take it.

        Parameters
        ----------
        log_likelihood, predictive : bool, optional
            Whether to include these two groups of draws × rows. By default each is computed when
            first read, and left out once it is large. True computes it at once, whatever its size.

        Returns
        -------
        xarray.DataTree
            The draws, with the sampler's statistics and the data where the fit has them.

        Examples
        --------
        >>> penguins = ba.example("penguins").dropna()
        >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ flipper_length_mm"), penguins)
        >>> fit.to_arviz().posterior["noise_sd"].shape
        (4, 1000)
        """
        return data_tree(self, log_likelihood=log_likelihood, predictive=predictive)

    def plot(self, **options: Any) -> Figure:
        """Draw the figure that best shows this kind of fit.

        Parameters
        ----------
        **options
            ``parameters`` names those whose posteriors to draw instead. A regression also takes
            ``kind``, ``x``, ``output`` and ``data``; a mixture, ``columns``; and a classifier,
            ``kind``, ``data``, ``columns`` and the options of `decide`.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> penguins = ba.example("penguins").dropna()
        >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ flipper_length_mm"), penguins)
        >>> figure = fit.plot(parameters=["noise_sd"])
        """
        return fit_figure(self, **options)

    def to_html(
        self,
        path: str | Path,
        *,
        data: Data | None = None,
        calibration: Calibration | None = None,
        sensitivity: bool | None = None,
    ) -> Path:
        """Write one self-contained page on the fit.

        Parameters
        ----------
        path : str or Path
            Where to write it.
        data : Data, optional
            The training data, for a loaded fit that does not hold its rows.
        calibration : Calibration, optional
            A result of `ba.calibrate` to include.
        sensitivity : bool, optional
            Whether to study the prior. By default, if that is quick.

        Returns
        -------
        Path
            Of the page.

        Examples
        --------
        >>> penguins = ba.example("penguins").dropna()
        >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ flipper_length_mm"), penguins)
        >>> fit.to_html("fit.html", sensitivity=False).name
        'fit.html'
        """
        return write_fit(self, path, data=data, calibration=calibration, sensitivity=sensitivity)

    def save(self, path: str | Path, *, rows: bool = False) -> Path:
        """Write one file that `ba.load` and ArviZ open.

        Parameters
        ----------
        path : str or Path
            An earlier file there stays whole until the new one is complete.
        rows : bool, default False
            Whether the file may hold the training rows.

        Returns
        -------
        Path
            Of the file.

        Examples
        --------
        >>> penguins = ba.example("penguins").dropna()
        >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ flipper_length_mm"), penguins)
        >>> fit.save("fit.nc").name
        'fit.nc'
        """
        return save(self, path, rows=rows)

    @classmethod
    def _of(cls, result: Result) -> Self:
        """The same record as this class, with whatever it has already worked out."""
        fit = object.__new__(cls)
        vars(fit).update(vars(result))
        return fit

    @functools.cached_property
    def _members(self) -> dict[str, Any]:
        return members_of(self)

    def _member(self, name: str) -> Any:
        if name not in self._members:
            public = [known for known in dir(self) if not known.startswith("_")]
            raise AttributeError(f"This fit has no '{name}'. {suggestion(name, public)}")
        return self._members[name]

    # Hidden from type checkers, which would otherwise accept any misspelt name.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_") or name in self.__dataclass_fields__ or hasattr(Fit, name):
                # A property that failed lands here too, and must show its own error.
                return object.__getattribute__(self, name)
            return self._member(name)

    def __dir__(self) -> list[str]:
        return list({*dir(Fit), *self.__dataclass_fields__, *self._members} - _INTERNAL)

    def __repr__(self) -> str:
        dropped = f" ({self.n_dropped:,} left out)" if self.n_dropped else ""
        lines = [
            self.problem.title,
            f"Method: {self.method}, on {self.n_rows:,} rows{dropped}",
            f"Verdict: {self.verdict}",
            *(f"  - {reason}" for reason in self.reasons),
            *model_banner(self).lines(),
            as_text(printed_summary(self), most=MAX_PRINTED_ROWS),
        ]
        if isinstance(self.solution.evidence, Evidence) and self.evidence is not None:
            lines.append(repr(self.evidence))
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return fit_card(self)
