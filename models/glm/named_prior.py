"""A GLM's prior by the names of its parameters: to set it, and to show it."""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.formula.design import Design
from bayesaudit.formula.multilevel import RandomEffects
from bayesaudit.models.glm.parameters import Parameters
from bayesaudit.models.glm.prior import CoefficientPrior, CutPrior, GLMPrior, TermPrior
from bayesaudit.models.glm.scalar_priors import ScalarPrior
from bayesaudit.models.priors import marginals
from bayesaudit.models.priors.beta import Beta
from bayesaudit.models.priors.gaussian import Normal
from bayesaudit.models.priors.marginals import FLAT, Marginal
from bayesaudit.models.priors.named import (
    ByName,
    NamedCoefficients,
    by_known_names,
    of_kind,
    places_of,
)
from bayesaudit.models.priors.noise import NoisePrior
from bayesaudit.numerics.arrays import Matrix

_DRAWS = 20_000


def with_named(given: ByName, prior: GLMPrior, parameters: Parameters, design: Design) -> GLMPrior:
    """The default prior, with the named parameters' priors in place of its own."""
    names, places = parameters.coefficients, places_of(design, parameters.coefficients)
    whole = [*map(_written, parameters.terms), *["cut"] * bool(prior.cuts)]
    given = by_known_names(given, [*parameters.layout.labels, *places, *whole])
    own = prior.coefficients
    if named := NamedCoefficients.of(given, names, places):
        shift, axes = named.substitution(own.mean, own.factor)
        own = CoefficientPrior(*named.pinned(own.mean + own.factor @ shift, own.factor @ axes))
    labels = {variable.name: variable.labels for variable in parameters.layout.variables}
    terms = (
        _term(given, default, labels[f"{key}_sd"], labels.get(f"{key}_cor", ()), _written(term))
        for key, term, default in zip(parameters.keys, parameters.terms, prior.terms, strict=True)
    )
    return replace(
        prior,
        coefficients=own,
        shapes={name: _scalar(given, name, default) for name, default in prior.shapes.items()},
        terms=tuple(terms),
        cuts=prior.cuts and _cuts(given, prior.cuts, labels["cut"]),
        ar1=prior.ar1 and _scalar(given, "ar1", prior.ar1),
    )


def _written(term: RandomEffects) -> str:
    if term.is_smooth:
        return term.name
    slopes = ["0"] * (not term.has_intercept) + [e for e in term.effects if e != "Intercept"]
    return f"({' + '.join(slopes) or 1} | {term.name})"


def _scalar(given: ByName, name: str, default: ScalarPrior) -> ScalarPrior:
    """A share takes a Beta, and anything else a prior on a scale."""
    if default.name == "Beta":
        share = of_kind(given, name, Beta)
        return default if share is None else ScalarPrior("Beta", (share.a, share.b))
    scale = of_kind(given, name, NoisePrior)
    return default if scale is None else ScalarPrior.of(scale)


def _term(
    given: ByName, default: TermPrior, sds: tuple[str, ...], pairs: tuple[str, ...], whole: str
) -> TermPrior:
    """The default is on centred effects. Once one is named, all are as the user wrote them."""
    if given.keys().isdisjoint([*sds, *pairs, whole]):
        return default
    own, concentration = [], default.concentration
    for name, prior, row in zip(sds, default.sds, default.basis, strict=True):
        if prior.name == "Exponential":
            prior = replace(prior, arguments=(prior.arguments[0] / float(np.linalg.norm(row)),))
        own.append(_scalar(given, name, _scalar(given, whole, prior)))
    for name in pairs:
        if share := of_kind(given, name, Beta):
            if len(pairs) > 1 or share.a != share.b:
                raise InputError(
                    f"'{name}' has an LKJ prior, which can be set only for a term of two effects, "
                    "by Beta(a, a) on (correlation + 1)/2."
                )
            concentration = share.a
    return TermPrior(np.eye(len(sds)), tuple(own), concentration)


def _cuts(given: ByName, default: CutPrior, labels: tuple[str, ...]) -> CutPrior:
    if not (names := [name for name in ("cut", *labels) if name in given]):
        return default
    own = of_kind(given, names[-1], Normal)
    assert own is not None
    mean, variance = own.arrays
    if mean.ndim or variance.ndim or (names != ["cut"] and len(labels) > 1):
        raise InputError(
            "The cut points are in order, so none has a prior of its own. Give them all one, as in "
            "{'cut': ba.priors.Normal(0, sd=2)}: they are then sorted draws of it."
        )
    return CutPrior(default.count, float(mean), 0 * default.centre, float(own.sd), is_normal=True)


def prior_marginals(prior: GLMPrior, parameters: Parameters) -> list[Marginal]:
    """The prior of each row of the summary."""
    own, rng = prior.coefficients, np.random.default_rng(0)
    rows = [*map(marginals.normal, own.mean, np.linalg.norm(own.factor, axis=1))]
    rows = [FLAT] * len(rows) if own.is_flat else rows
    if cuts := prior.cuts:
        kind = "Normal({:.4g}, sd={:.4g})" if cuts.is_normal else "Logistic({:.4g}, scale={:.4g})"
        words = f"sorted {kind.format(cuts.origin + 0.0, cuts.scale)}"
        words += " at the predictors' means" * bool(cuts.centre.any())
        beta = own.mean + rng.standard_normal((_DRAWS, len(own.mean))) @ own.factor.T
        found = _simulated(words, cuts.cuts(rng.dirichlet(np.ones(cuts.count + 1), _DRAWS), beta))
        rows += [Marginal(words)] * cuts.count if own.is_flat and cuts.centre.any() else found
    for term in prior.terms:
        rows += _term_marginals(term, rng)
    rows += [each.marginal() for each in prior.shapes.values() if not each.is_known]
    if prior.ar1:
        rows.append(_stretched(prior.ar1.marginal(), prior.lowest_ar1))
    return rows


def _term_marginals(term: TermPrior, rng: np.random.Generator) -> list[Marginal]:
    size, sizes = len(term.sds), term.basis.diagonal()
    pairs = list(combinations(range(size), 2))
    if np.array_equal(term.basis, np.diag(sizes)) and (sizes > 0).all():
        shape = term.concentration + (size - 2) / 2
        sds = [each.marginal(unit) for each, unit in zip(term.sds, sizes, strict=True)]
        return sds + [_stretched(marginals.beta(shape, shape), -1)] * len(pairs)
    loading = term.loading([each.sample(rng, _DRAWS) for each in term.scalars("").values()])
    spreads = np.linalg.norm(loading, axis=-1)
    units = loading / spreads[..., None]
    products = np.transpose([np.vecdot(units[:, i], units[:, j]) for i, j in pairs])
    where = "for the standardised effects"
    rows = _simulated(f"{term.sds[0].marginal().distribution} {where}", spreads)
    return rows + _simulated(f"LKJ({term.concentration:g}) {where}", products.reshape(_DRAWS, -1))


def _stretched(share: Marginal, lowest: float) -> Marginal:
    """From (0, 1) to (lowest, 1)."""
    words = f"{share.distribution} on ({lowest:g}, 1)".replace("-", "−")
    return Marginal(words, lowest + (1 - lowest) * share.mean, (1 - lowest) * share.sd)


def _simulated(words: str, values: Matrix) -> list[Marginal]:
    moments = zip(values.mean(axis=0), values.std(axis=0), strict=True)
    return [Marginal(f"{words} (simulated)", *each) for each in moments]
