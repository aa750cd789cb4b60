"""`GaussianClassifier`: the generative classifier."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass

from bayesaudit.data.dataset import Dataset
from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError, check_choice, check_positive
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Coding, Request
from bayesaudit.models.classes import check_classes, class_counts, class_statistics
from bayesaudit.models.gaussian_classifier.conjugate import ClassConjugate
from bayesaudit.models.gaussian_classifier.prior import definite_prior
from bayesaudit.models.gaussian_classifier.problem import GaussianClassifierProblem
from bayesaudit.models.priors.wishart import NormalInverseWishart
from bayesaudit.models.problem import Model
from bayesaudit.models.state import State


@dataclass(frozen=True)
class GaussianClassifier(Model):
    """Each class's predictors are Gaussian. The posterior, evidence and LOO are exact.

    Parameters
    ----------
    formula : str, optional
        ``"class ~ predictors"``. Leave it out to fit a pair of arrays ``(X, y)``.
    covariance : {"full", "diagonal", "shared"}, default "full"
        One covariance for each class; variances alone, which is naive Bayes; or one covariance
        for all classes, also spelt ``"tied"``.
    prior : NormalInverseWishart, optional
        The prior of each class's mean and covariance. The default is weak and free of units.
    concentration : float, default 1.0
        Each class's count in the Dirichlet prior of the classes' shares.

    Notes
    -----
    Its fits also have ``classes``, ``class_priors``, ``with_class_priors(shares)``,
    ``outlier_score(data)`` and ``predict_proba_partial(data)``, for rows with gaps.

    Examples
    --------
    >>> penguins = ba.example("penguins").dropna()
    >>> fit = ba.fit(ba.GaussianClassifier("species ~ bill_length_mm + bill_depth_mm"), penguins)
    >>> fit.class_priors.round(2).to_dict()
    {'Adelie': 0.44, 'Chinstrap': 0.21, 'Gentoo': 0.36}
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
        if isinstance(self.prior, Mapping):
            raise InputError(
                "A Gaussian classifier's prior ties 'mean' to 'sd', so neither can be named alone. "
                "Give both by ba.priors.NormalInverseWishart(mean, kappa, df, scale), whose mean "
                "and scale may be dicts by column. 'weight' takes concentration."
            )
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
        design, statistics = dataset.design, class_statistics(dataset)
        check_classes(design, class_counts(statistics))
        prior, used = definite_prior(
            self.prior, self.covariance, self.concentration, design, statistics
        )
        return GaussianClassifierProblem(
            self, design, dataset, dataset.n_dropped, statistics, prior, used
        )

    def restored(
        self, design: Design, statistics: list[State], prior: State
    ) -> GaussianClassifierProblem:
        held = tuple(SufficientStatistics(**each) for each in statistics)
        used, shares = prior.pop("used"), prior.pop("class_priors")
        return GaussianClassifierProblem(
            self, design, None, 0, held, ClassConjugate(**prior), used, shares
        )
