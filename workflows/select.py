"""`select`: which predictors belong, by the exact evidence of every subset of a formula's terms."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesaudit.data.dataset import prepare
from bayesaudit.data.level_statistics import statistics_of
from bayesaudit.errors import InputError, check_choice, check_fraction
from bayesaudit.inference.linear.exact import ExactPosterior
from bayesaudit.inference.linear.subsets.evidence import subset_evidences
from bayesaudit.inference.linear.subsets.submodels import Submodels
from bayesaudit.inference.linear.subsets.thinning import count_that_matter, thinned
from bayesaudit.inference.linear.subsets.walk import sums_over_subsets
from bayesaudit.io.inputs import Data
from bayesaudit.models.distributions.averaged import Averaged
from bayesaudit.models.glm.model import GLM
from bayesaudit.models.linear.model import LinearRegression
from bayesaudit.models.linear.problem import LinearProblem
from bayesaudit.models.priors.precision import Hierarchical
from bayesaudit.numerics.arrays import Mask, Positions, Vector
from bayesaudit.numerics.seeds import generator
from bayesaudit.progress import with_progress
from bayesaudit.reports.tables import as_text
from bayesaudit.reports.validation_plots import complexity_figure, inclusion_figure
from bayesaudit.workflows.fitting import fit_problem
from bayesaudit.workflows.predictions import tabulate
from bayesaudit.workflows.results import Result, announced
from bayesaudit.workflows.validation.complete_cases import complete_cases

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_TERMS = 20
MAX_FITS, MAX_HIERARCHICAL_FITS = 1 << 16, 1 << 12
"""Each subset of the entangled terms takes a fit, and this many fits take about a minute."""
MAX_AVERAGED = 1024
# Where subsets are sampled, a rule of this many values of σ errs far less than the sample does.
_NOISE_NODES = 4


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """The subsets of terms in which interactions have their main effects, equally likely.

    Attributes
    ----------
    table : DataFrame
        Best first, indexed by the terms as a formula joins them, or ``1`` for none: ``size`` (the
        number of terms), ``log_evidence`` and ``probability``.
    inclusion : Series
        The posterior probability that each term is in the model.
    """

    table: pd.DataFrame
    inclusion: pd.Series
    _family: Submodels
    _subsets: Positions

    @property
    def best(self) -> str:
        """The terms of the most probable subset."""
        return str(self.table.index[0])

    @property
    def included(self) -> pd.DataFrame:
        """For each row of `table`, whether it has each term."""
        has_term = {
            term: self._subsets >> at & 1 > 0 for at, term in enumerate(self.inclusion.index)
        }
        return pd.DataFrame(has_term, self.table.index)

    def predict(self, data: Data, interval: float = 0.95) -> pd.DataFrame:
        """Predict from the subsets, averaged by their probabilities.

        Where more than 1,024 subsets matter, a weighted sample stands for the less likely ones.

        Parameters
        ----------
        data : Data
            Rows with the predictors.
        interval : float, default 0.95
            The probability within the central interval.

        Returns
        -------
        DataFrame
            As from `Fit.predict`.
        """
        check_fraction("interval", interval)
        family, (fits, weights) = self._family, self._averaged
        is_thinned = len(fits) < count_that_matter(self.table["probability"].to_numpy())
        encoded = family.design.encode(data, response=False)
        parts: list[Any] = []
        for fit in fits:
            design = fit.problem.design
            if (columns := family.columns_of(design)) is not None:
                rows = replace(encoded.rows, predictors=encoded.rows.predictors[:, columns])
            else:
                own = design.encode(data, response=False)
                rows = own.rows.take(encoded.kept[own.kept])
            if is_thinned and isinstance(fit.posterior, ExactPosterior):
                parts.append(fit.posterior.predictive(rows, _NOISE_NODES))
            else:
                parts.append(fit.posterior.predictive(rows))
        return tabulate(fits[0].problem, encoded, Averaged(parts, weights), interval)

    @cached_property
    def _averaged(self) -> tuple[list[Result], Vector]:
        probability = self.table["probability"].to_numpy()
        subsets, weights = thinned(
            self._subsets, probability, self.inclusion.to_numpy(), MAX_AVERAGED
        )
        terms = range(len(self.inclusion))
        chosen = [[term for term in terms if subset >> term & 1] for subset in subsets]
        return [_fitted(self._family, each) for each in chosen], weights

    def plot(self, kind: str = "inclusion") -> Figure:
        """Draw the result.

        Parameters
        ----------
        kind : {"inclusion", "evidence"}, default "inclusion"
            Each term's inclusion probability, or the evidence against the number of terms.

        Returns
        -------
        matplotlib.figure.Figure
        """
        check_choice("kind", kind, ("inclusion", "evidence"))

        if kind == "inclusion":
            return inclusion_figure(self.inclusion)
        return complexity_figure(
            self.table["size"].to_numpy(), self.table["log_evidence"].to_numpy()
        )

    def __repr__(self) -> str:
        title = (
            f"The best of {len(self.table):,} subsets, on {self._family.statistics.count:,} rows"
        )
        inclusion = self.inclusion.to_frame("probability")
        return f"{title}\n{as_text(self.table.head())}\n\nInclusion\n{as_text(inclusion)}"


def select(model: LinearRegression | GLM, data: Data) -> Selection:
    """Find the exact evidence of every subset of up to 20 terms of a linear regression.

    An interaction comes only with those of its main effects and lower interactions that the formula
    has. A term's columns, such as a category's, come and go together, and the intercept stays;
    without one, the empty subset is left out. Each evidence is the one that `fit` gives for that
    subset's formula on the same rows. Terms that change the prior or the columns of others, as all
    do under `EmpiricalBayes` or `ARD` or with several outputs, may have 65,536 subsets between
    them; under `Hierarchical`, 4,096.

    Parameters
    ----------
    model : LinearRegression or Gaussian GLM
        With all the candidate terms.
    data : Data
        Rows that miss a value in any term are left out of every subset.

    Returns
    -------
    Selection

    Examples
    --------
    >>> penguins = ba.example("penguins").dropna()
    >>> ba.select(ba.LinearRegression("body_mass_g ~ species + sex + year"), penguins).best
    'species + sex'
    """
    if isinstance(model, GLM):
        if model.family != "gaussian" or model.frequencies:
            raise InputError(
                "select needs the Gaussian family without frequencies, whose evidences have a "
                "closed form. Use compare on chosen formulas, with by='evidence'."
            )
        model = LinearRegression(model.formula, prior=model.prior)
    if not isinstance(model, LinearRegression):
        raise InputError(
            f"select needs a LinearRegression, not {type(model).__name__}. "
            "For other models, use compare."
        )
    cases = complete_cases({"model": model}, data)
    dataset = prepare(cases.data, model.request)
    if dataset.design.is_multilevel:
        raise InputError(
            "select takes no group terms, offset(), s() or ar1(). Use compare on chosen formulas."
        )
    names = list(dataset.design.terms)
    if not 0 < len(names) <= MAX_TERMS:
        raise InputError(
            f"select takes 1 to {MAX_TERMS} terms, and the model has {len(names)}. For more, "
            "use the prior ba.priors.ARD(), or compare chosen formulas."
        )
    family = Submodels(model, dataset.design, statistics_of(dataset), cases.data)
    is_model = _is_hierarchy(family, np.arange(1 << len(names)))
    is_model[0] = dataset.design.has_intercept
    log_evidence = np.where(is_model, _log_evidences(family, names), -np.inf)
    odds = np.exp(log_evidence - log_evidence.max())
    probability = odds / odds.sum()
    inclusion = [probability.reshape(-1, 2, 1 << term)[:, 1].sum() for term in range(len(names))]
    order = np.argsort(-log_evidence, kind="stable")
    order = order[is_model[order]]
    columns = {
        "size": np.bitwise_count(order).astype(np.int64),
        "log_evidence": log_evidence[order],
        "probability": probability[order],
    }
    return Selection(
        pd.DataFrame(columns, _labels(names)[order]),
        pd.Series(np.minimum(inclusion, 1.0), pd.Index(names, name="term"), name="inclusion"),
        family,
        order,
    )


def _is_hierarchy(family: Submodels, subsets: Positions) -> Mask:
    """Which have every term that their interactions need. The rest repeat or distort these."""
    is_whole = np.ones(len(subsets), dtype=bool)
    for term, needed in enumerate(family.needs):
        if needed:
            is_whole &= (subsets >> term & 1 == 0) | (subsets & needed == needed)
    return is_whole


def _numbers(terms: list[int]) -> Positions:
    """Of every subset of these terms."""
    return sums_over_subsets([1 << term for term in terms]).astype(np.intp)


def _log_evidences(family: Submodels, names: list[str]) -> Vector:
    """By subset number. One walk serves all subsets that agree on the entangled terms."""
    every = range(len(names))
    whole, entangled = _fitted(family, list(every)), family.entangled
    starts = _numbers(entangled)
    starts = starts[_is_hierarchy(family, starts)]
    most = MAX_HIERARCHICAL_FITS if isinstance(family.model.prior, Hierarchical) else MAX_FITS
    if len(starts) > most:
        raise InputError(
            f"select would need {len(starts):,} separate fits, because {len(entangled)} "
            f"terms change the prior or the columns of others; it takes {most:,} fits. Use "
            "fewer terms, or one output, few interactions and the default prior or ZellnerG()."
        )
    announced(whole)
    values = np.full(1 << len(names), -np.inf)
    for start in with_progress(starts, len(starts), "Subsets"):
        free = [term for term in every if term not in entangled and not family.needs[term] & ~start]
        terms = [term for term in every if term in free or start >> term & 1]
        if free:
            problem = family.problem(terms)
            assert isinstance(problem, LinearProblem)
            columns = [problem.design.terms[names[term]] for term in free]
            values[start + _numbers(free)] = subset_evidences(problem, columns)
        elif terms or family.design.has_intercept:
            values[start] = _fitted(family, terms).log_evidence().value
    return values


def _fitted(family: Submodels, terms: list[int]) -> Result:
    problem = family.problem(terms)
    problem.check_evidence()
    return fit_problem(problem, "exact", generator(0))


def _labels(names: list[str]) -> pd.Index:
    """By subset number. Arrow joins a million of them far quicker than Python does."""
    import pyarrow as pa
    import pyarrow.compute as pc

    labels = pa.array(["1"], pa.large_string())
    for name in names:
        last, plus = (pa.scalar(text, labels.type) for text in (name, " + "))
        longer = pc.binary_join_element_wise(labels[1:], last, plus)
        labels = pa.concat_arrays([labels, pa.repeat(last, 1), longer])
    return pd.Index(labels.to_pandas(), name="terms")
