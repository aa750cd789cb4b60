"""`GLM`: generalised linear and multilevel models."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

from bayesaudit.data.dataset import Dataset
from bayesaudit.errors import InputError, check_choice
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Request
from bayesaudit.models.glm.binding import bound, check_response_form
from bayesaudit.models.glm.families import FAMILIES, Family
from bayesaudit.models.glm.problem import GLMProblem
from bayesaudit.models.linear.model import LinearRegression
from bayesaudit.models.logistic.model import LogisticRegression
from bayesaudit.models.priors.named import frozen
from bayesaudit.models.problem import Model, Problem
from bayesaudit.models.state import State


@dataclass(frozen=True)
class GLM(Model):
    """A generalised linear model, with group effects, offsets, splines or autoregressive errors.

    Without those, the Gaussian family is `LinearRegression` and the Bernoulli family with the
    logit link is `LogisticRegression`.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ x + (x | g) + offset(log(exposure)) + s(age)"``.
    family : str, default "gaussian"
        Or ``"student_t"``, ``"bernoulli"``, ``"binomial"``, ``"poisson"``,
        ``"negative_binomial"``, ``"zero_inflated_poisson"``, ``"gamma"``, ``"beta"`` or
        ``"ordinal"``. A binomial response is ``cbind(successes, failures)``.
    link : str, optional
        The Bernoulli and binomial families take ``"logit"`` (the default), ``"probit"`` or
        ``"cloglog"``, and the ordinal family the first two. The others have one link each.
    prior : Normal, Flat, or a dict of priors by parameter or term, optional
        On the coefficients as written. The default is weak, and does not depend on units or coding.
    frequencies : str, optional
        The name of a column that says how many times each row occurs.

    Examples
    --------
    >>> model = ba.GLM("body_mass_g ~ flipper_length_mm + (1 | island)")
    >>> fit = ba.fit(model, ba.example("penguins").dropna())
    >>> fit.summary().index.tolist()
    ['Intercept', 'flipper_length_mm', 'sd(Intercept | island)', 'noise_sd']
    """

    formula: str
    _: KW_ONLY
    family: str = "gaussian"
    link: str | None = None
    prior: Any = None
    frequencies: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "prior", frozen(self.prior))
        if not isinstance(self.formula, str):
            raise InputError(f"formula must be text such as 'y ~ x', not {self.formula!r}.")
        check_choice("family", self.family, tuple(FAMILIES))
        if self.link is not None:
            check_choice(
                f"The link of family '{self.family}'", self.link, FAMILIES[self.family].links
            )

    @property
    def request(self) -> Request:
        kind: Any = "classification" if FAMILIES[self.family].response == "class" else "regression"
        return Request(kind, self.formula, is_multilevel=True, frequencies=self.frequencies)

    def bind(self, dataset: Dataset) -> Problem:
        family = Family(self.family, self.link or FAMILIES[self.family].links[0])
        if not dataset.design.is_multilevel:
            check_response_form(family, dataset.design)
            if family.name == "gaussian":
                return LinearRegression(self.formula, prior=self.prior).bind(dataset)
            if family == Family("bernoulli", "logit"):
                return LogisticRegression(self.formula, prior=self.prior).bind(dataset)
        return bound(self, family.name, family.link, dataset)

    def restored(self, design: Design, statistics: State, prior: State) -> GLMProblem:
        return GLMProblem.restored(self, design, statistics, prior)
