"""`GaussianClassifier`: the generative classifier."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from bayesaudit.data.dataset import Dataset
from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError, check_choice, check_positive
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Coding, Request
from bayesaudit.models.classes import check_classes, class_counts, summarise_classes
from bayesaudit.models.gaussian_classifier.belief import Belief
from bayesaudit.models.gaussian_classifier.prior import definite_prior
from bayesaudit.models.gaussian_classifier.problem import GaussianClassifierProblem
from bayesaudit.models.priors.wishart import NormalInverseWishart
from bayesaudit.models.problem import Model
from bayesaudit.models.state import State


@dataclass(frozen=True)
class GaussianClassifier(Model):
    """Each class's predictors are Gaussian. The posterior, evidence and LOO are exact.

    ``covariance`` is ``"full"``, one for each class; ``"diagonal"``, naive Bayes; or ``"shared"``
    (also spelt ``"tied"``), one for all. ``prior`` is each class's `NormalInverseWishart`, or None
    for a weak default that does not depend on units. The classes' shares are Dirichlet, with
    ``concentration`` for each.

    Its fits also have ``classes``, ``class_priors``, ``with_class_priors(shares)``,
    ``outlier_score(data)`` and ``predict_proba_partial(data)``, for rows with gaps.
    """

    formula: str | None = None
    _: KW_ONLY
    covariance: str = "full"
    prior: NormalInverseWishart | None = None
    concentration: float = 1.0

    def __post_init__(self) -> None:
        check_choice("covariance", self.covariance, ("full", "diagonal", "shared", "tied"))
        if self.covariance == "tied":
            object.__setattr__(self, "covariance", "shared")
        check_positive("concentration", self.concentration)
        if not isinstance(self.prior, NormalInverseWishart | None):
            raise InputError(
                "A Gaussian classifier's prior is None or ba.priors.NormalInverseWishart, "
                f"not {type(self.prior).__name__}."
            )

    @property
    def request(self) -> Request:
        if self.prior is not None:  # It is sized for the columns as written.
            return Request("classification", self.formula)
        # Independent columns treat the levels alike only if each level has one.
        coding: Coding = "indicators" if self.covariance == "diagonal" else "treatment"
        return Request("classification", self.formula, coding=coding)

    def bind(self, dataset: Dataset) -> GaussianClassifierProblem:
        design, summaries = dataset.design, summarise_classes(dataset)
        check_classes(design, class_counts(summaries))
        prior, used = definite_prior(self, design, summaries)
        return GaussianClassifierProblem(
            self, design, dataset, dataset.n_dropped, summaries, prior, used
        )

    def restored(
        self, design: Design, statistics: list[State], prior: State
    ) -> GaussianClassifierProblem:
        summaries = tuple(SufficientStatistics(**each) for each in statistics)
        used, shares = prior.pop("used"), prior.pop("class_priors")
        return GaussianClassifierProblem(
            self, design, None, 0, summaries, Belief(**prior), used, shares
        )
