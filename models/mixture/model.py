"""`GaussianMixture`: clusters and densities."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass

from bayesaudit.data.dataset import Dataset
from bayesaudit.errors import InputError, check_choice, check_count, check_positive
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Request
from bayesaudit.models.mixture.belief import Belief
from bayesaudit.models.mixture.frame import Frame
from bayesaudit.models.mixture.prior import Prior
from bayesaudit.models.mixture.problem import MixtureProblem
from bayesaudit.models.mixture.shape import COVARIANCES, Shape
from bayesaudit.models.mixture.survey import Survey
from bayesaudit.models.priors.gaussian import Normal
from bayesaudit.models.priors.noise import Jeffreys
from bayesaudit.models.priors.wishart import NormalInverseWishart
from bayesaudit.models.problem import Model
from bayesaudit.models.state import State

MAX_NUMBERS = 1_000_000
"""The most that components × quadratic features may be: 10 full components of 445 columns."""


@dataclass(frozen=True)
class GaussianMixture(Model):
    """Each row comes from one of ``components`` Gaussians, and no one knows which.

    ``columns`` names the numeric columns; without it, all of the data are used. ``covariance`` is
    ``"full"``, ``"diagonal"``, ``"spherical"`` (one variance a component) or ``"tied"`` (one
    matrix for all). The weights are Dirichlet with this ``concentration``. ``prior`` is each
    component's: a `NormalInverseWishart`, or a `Normal` with ``noise``, for means and sds that
    are independent. The default is a weak normal-inverse-Wishart that does not depend on units.

    A fit has ``weights``, ``means`` and ``covariances``, ordered by the first column's mean.
    """

    components: int
    columns: str | Sequence[str] | None = None
    _: KW_ONLY
    covariance: str = "full"
    prior: NormalInverseWishart | Normal | None = None
    concentration: float = 1.0

    def __post_init__(self) -> None:
        check_count("components", self.components)
        check_choice("covariance", self.covariance, COVARIANCES)
        check_positive("concentration", self.concentration)
        _check_prior(self.prior)
        object.__setattr__(self, "components", int(self.components))
        object.__setattr__(self, "concentration", float(self.concentration))
        object.__setattr__(self, "columns", _names(self.columns))

    @property
    def request(self) -> Request:
        return Request("values", columns=_names(self.columns))

    def bind(self, dataset: Dataset) -> MixtureProblem:
        names = tuple(dataset.design.responses)
        shape = Shape(self.components, len(names), self.covariance)
        if shape.components * shape.n_features > MAX_NUMBERS:
            raise InputError(
                f"{shape.components:,} components of {len(names):,} columns pass the limit of "
                f"{MAX_NUMBERS:,} parameters. Use fewer, or covariance='diagonal'."
            )
        if self.components > dataset.n_rows:
            raise InputError(
                f"components={self.components} is more than the {dataset.n_rows} usable rows. "
                "Use fewer components."
            )
        survey = Survey.of(dataset)
        survey.check_reach(dataset, names)
        if self.prior is None:
            survey.check_varying(names)
            if shape.size > 1:
                survey.check_independent(names)
        prior, thin = Prior.of(self.prior, self.concentration, shape, names, survey, dataset)
        notes = tuple(survey.findings(names, self.components, is_default=self.prior is None))
        if self.components > 1:
            notes += tuple(survey.outliers(dataset, names))
        problem = MixtureProblem(self, dataset.design, dataset, prior, survey.n_rows, notes)
        # Spares a large file a second pass.
        vars(problem)["sample_columns"] = prior.frame.standard(survey.sample)
        vars(problem)["thin_clusters"] = thin
        return problem

    def restored(self, design: Design, statistics: State, prior: State) -> MixtureProblem:
        shape = Shape(self.components, len(design.responses), self.covariance)
        frame = Frame(shape, design.responses, prior["origin"], prior["scale"])
        definite = Prior(frame, Belief(shape, **prior["components"]), prior["noise"])
        return MixtureProblem(self, design, None, definite, statistics["count"])


def _names(columns: object) -> tuple[str, ...] | None:
    if columns is None:
        return None
    is_many = isinstance(columns, Iterable) and not isinstance(columns, str)
    names = tuple(columns) if is_many else (columns,)  # type: ignore[arg-type]
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"columns must be a column's name or a list of names, not {columns!r}.")
    if repeated := [name for position, name in enumerate(names) if name in names[:position]]:
        raise InputError(f"columns names '{repeated[0]}' twice. Name each column once.")
    return tuple(map(str, names))


def _check_prior(prior: object) -> None:
    if prior is not None and not isinstance(prior, NormalInverseWishart | Normal):
        raise InputError(
            "A mixture's prior must be None, NormalInverseWishart(mean, kappa, df, scale) or "
            f"Normal(mean, cov, noise=...), not {prior!r}."
        )
    if isinstance(prior, Normal) and (prior.noise is None or isinstance(prior.noise, Jeffreys)):
        raise InputError(
            "In a mixture, Normal needs a proper prior on each component's sd, such as "
            "noise=ba.priors.InverseGamma(3, 20) or noise=ba.priors.HalfNormal(2)."
        )
