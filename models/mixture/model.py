"""`GaussianMixture`: clusters and densities."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace

from bayesaudit.data.dataset import Dataset
from bayesaudit.errors import InputError, check_choice, check_count, check_positive, quoted
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Request
from bayesaudit.models.mixture.components import StandardUnits
from bayesaudit.models.mixture.conjugate import DirichletNIW
from bayesaudit.models.mixture.default_prior import default_prior
from bayesaudit.models.mixture.prior import MixturePrior
from bayesaudit.models.mixture.problem import MixtureProblem
from bayesaudit.models.mixture.screening import DataProfile
from bayesaudit.models.mixture.shape import COVARIANCES, Shape
from bayesaudit.models.priors.gaussian import Normal
from bayesaudit.models.priors.named import ByName, frozen, of_kind
from bayesaudit.models.priors.noise import Jeffreys, NoisePrior
from bayesaudit.models.priors.wishart import NormalInverseWishart
from bayesaudit.models.problem import Model
from bayesaudit.models.state import State

MAX_NUMBERS = 1_000_000
"""The most that components × quadratic features may be: 10 full components of 445 columns."""


@dataclass(frozen=True)
class GaussianMixture(Model):
    """Each row comes from one of ``components`` Gaussians, and no one knows which.

    Parameters
    ----------
    components : int
        The number of Gaussians, K. `compare` with ``by="evidence"`` chooses it.
    columns : str or sequence of str, optional
        The d numeric columns. By default, all of the data.
    covariance : {"full", "diagonal", "spherical", "tied"}, default "full"
        Each component has its own matrix, its own variance for each column, or one variance; or
        all share one matrix.
    prior : priors.NormalInverseWishart or priors.Normal, optional
        Each component's prior. A `Normal` needs ``noise``, and makes the means independent of the
        sds; ``{"mean": Normal(...), "sd": HalfNormal(...)}`` says the same by name.
        The default is a weak normal-inverse-Wishart that does not depend on units.
    concentration : float, default 1.0
        Of the weights' symmetric Dirichlet prior. Well below 1, it empties spare components.

    Notes
    -----
    A fit has ``weights`` (K,), ``means`` (K, d) and ``covariances`` (K, d, d), ordered by the
    first column's mean. Beside the general methods it takes "exact", "gibbs", "vb", "em" and "ml".

    Examples
    --------
    >>> penguins = ba.example("penguins").dropna(subset="flipper_length_mm")
    >>> fit = ba.fit(ba.GaussianMixture(2, "flipper_length_mm"), penguins, seed=1)
    >>> fit.weights.round(1)
    array([0.6, 0.4])
    >>> fit.means.round()
    array([[191.],
           [216.]])
    """

    components: int
    columns: str | Sequence[str] | None = None
    _: KW_ONLY
    covariance: str = "full"
    prior: NormalInverseWishart | Normal | ByName | None = None
    concentration: float = 1.0

    def __post_init__(self) -> None:
        check_count("components", self.components)
        check_choice("covariance", self.covariance, COVARIANCES)
        check_positive("concentration", self.concentration)
        if isinstance(self.prior, Mapping):
            object.__setattr__(self, "prior", _from_names(self.prior) if self.prior else None)
        _check_prior(self.prior)
        object.__setattr__(self, "components", int(self.components))
        object.__setattr__(self, "concentration", float(self.concentration))
        object.__setattr__(self, "columns", _names(self.columns))

    @property
    def request(self) -> Request:
        return Request("values", columns=_names(self.columns))

    def bind(self, dataset: Dataset, like: MixtureProblem | None = None) -> MixtureProblem:
        """``like`` lends its prior: it is this model on these rows, but for the components."""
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
        profile = DataProfile.of(dataset)
        profile.check_reach(dataset, names)
        if self.prior is None:
            profile.check_varying(names)
            if shape.size > 1:
                profile.check_independent(names)
        units = profile.standard_units(shape, names)
        if like is not None:
            prior, thin = like.prior.for_components(self.components), like.thin_clusters
        elif self.prior is None:
            far_rows = profile.far_rows(dataset)
            prior, thin = default_prior(units, self.concentration, profile, far_rows)
        else:
            assert not isinstance(self.prior, Mapping)
            prior, thin = MixturePrior.of(self.prior, self.concentration, units), []
        notes = tuple(profile.findings(names, self.components, is_default=prior.is_default))
        if self.components > 1:
            notes += tuple(profile.outliers(dataset, names))
        problem = MixtureProblem(self, dataset.design, dataset, prior, profile.n_rows, notes, thin)
        # Spares a large file a second pass.
        vars(problem)["sample_columns"] = units.standard(profile.sample)
        if like is not None and dataset.in_memory:
            vars(problem)["columns"] = like.columns
        return problem

    def restored(self, design: Design, statistics: State, prior: State) -> MixtureProblem:
        shape = Shape(self.components, len(design.responses), self.covariance)
        units = StandardUnits(shape, design.responses, prior["origin"], prior["scale"])
        distribution = DirichletNIW(shape, **prior["components"])
        definite = MixturePrior(units, distribution, prior["noise"], self.prior is None)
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


def _from_names(prior: ByName) -> Normal:
    if set(frozen(prior)) != {"mean", "sd"}:
        raise InputError(
            f"A mixture's prior by name takes 'mean' and 'sd' together, not {quoted(prior)}: its "
            "components are alike beforehand, and the default ties their means to their sds. Write "
            "{'mean': Normal(mean, sd=...), 'sd': HalfNormal(...)}. The weights take concentration."
        )
    mean = of_kind(prior, "mean", Normal)
    assert mean is not None
    return replace(mean, noise=of_kind(prior, "sd", NoisePrior))
