"""A GLM meets its rows: what is refused, and which prior it gets."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bayesaudit.data.collinearity import collinearity_notes
from bayesaudit.data.dataset import Dataset
from bayesaudit.errors import InputError, check_positive, quoted
from bayesaudit.formula.design import Design
from bayesaudit.limits import check_limit
from bayesaudit.models.classes import check_classes
from bayesaudit.models.glm.default_prior import default_prior, link_scale
from bayesaudit.models.glm.families import Family
from bayesaudit.models.glm.named_prior import with_named
from bayesaudit.models.glm.prior import CoefficientPrior, GLMPrior
from bayesaudit.models.glm.problem import GLMProblem
from bayesaudit.models.glm.scalar_priors import ScalarPrior
from bayesaudit.models.glm.series import Spacing
from bayesaudit.models.glm.totals import Totals
from bayesaudit.models.priors.gaussian import Flat, Normal
from bayesaudit.models.priors.noise import Jeffreys

MAX_COEFFICIENTS = 2000
MAX_EFFECTS_A_LEVEL = 10
MAX_SPLINE_FUNCTIONS = 2000
MAX_ORDERED_CLASSES = 100


def bound(model: Any, name: str, link: str, dataset: Dataset, noise_sd: Any = None) -> GLMProblem:
    """The problem of a model with a ``formula`` and a ``prior``. It holds one block at a time."""
    family, design = Family(name, link), dataset.design
    check_response_form(family, design)
    _check_terms(family, design)
    totals = dataset.reduce(partial(Totals.of, family, design), Totals.merged)
    _check_counts(family, design, totals)
    spacing = Spacing.of(design, dataset.rows()) if design.formula.autoregression else None
    prior, is_separable = default_prior(
        family, dataset, totals, spacing, link_scale(family, design, totals)
    )
    doubts = _doubts(design, totals, is_separable)
    problem = GLMProblem(
        model, design, dataset, family, prior, dataset.n_rows, spacing, doubts, is_separable
    )
    if noise_sd is not None:
        check_positive("noise_sd", noise_sd)
        prior = replace(prior, shapes={"noise_sd": ScalarPrior("Known", (float(noise_sd),))})
    if isinstance(model.prior, Mapping):
        prior = with_named(model.prior, prior, replace(problem, prior=prior).parameters, design)
    else:
        prior = _given(model.prior, prior, problem.parameters.coefficients)
    problem = replace(problem, prior=prior)
    if not problem.layout.labels:
        raise InputError("The formula has no intercept and no predictor. Add one.")
    return problem


def _given(given: Any, prior: GLMPrior, names: tuple[str, ...]) -> GLMPrior:
    """The default prior, with the parts that the user gave in their place."""
    if given is None:
        return prior
    if not isinstance(given, Normal | Flat):
        raise InputError(
            f"The prior of a generalised or multilevel model can't be {type(given).__name__}. Use "
            "the default, a dict of priors by name, ba.priors.Normal or ba.priors.Flat."
        )
    if given.noise and "noise_sd" not in prior.shapes:
        raise InputError("This family has no noise_sd. Leave noise out of the prior.")
    noise = given.noise or (Jeffreys() if isinstance(given, Flat) else None)
    if noise and "noise_sd" in prior.shapes and not prior.shapes["noise_sd"].is_known:
        prior = replace(prior, shapes={**prior.shapes, "noise_sd": ScalarPrior.of(noise)})
    if isinstance(given, Flat):
        return replace(prior, coefficients=replace(prior.coefficients, is_flat=True))
    return replace(prior, coefficients=CoefficientPrior(*given.sized(names)))


def check_response_form(family: Family, design: Design) -> None:
    """Refuse a left side that does not suit the family."""
    name, classes, trials = design.responses[0], design.classes, design.formula.trials
    if len(design.responses) > 1:
        raise InputError("A generalised or multilevel model has one response. Fit each by itself.")
    if trials and family.name != "binomial":
        raise InputError(f"{name} counts successes and failures. Use ba.GLM(family='binomial').")
    if family.name == "binomial" and not trials:
        raise InputError(
            f"With family='binomial' the response is cbind(successes, failures), not '{name}'. For "
            "one trial a row, use family='bernoulli'."
        )
    if family.name == "bernoulli" and len(classes) > 2:
        raise InputError(
            f"'{name}' has {len(classes)} classes ({quoted(classes, 4)}), and this model takes "
            "two. Use family='ordinal' for ordered classes, family='binomial' with cbind() for "
            "counts, or LogisticRegression without group terms."
        )
    if family.name != "ordinal":
        return
    check_limit(
        f"The number of classes of '{name}'", len(classes), MAX_ORDERED_CLASSES, "Group them."
    )
    is_text = any(isinstance(label, str) for label in classes)
    if not design.has_ordered_classes and (is_text or list(classes) != sorted(classes)):
        raise InputError(
            f"With family='ordinal' the classes of '{name}' ({quoted(classes, 4)}) need an order. "
            "Make the column an ordered pd.Categorical or whole numbers, or write the response as "
            "C(column, levels=['low', 'high'])."
        )
    if not design.has_intercept:
        raise InputError(
            "An ordinal model's cuts take the intercept's place. Leave out 0 + or - 1."
        )


def _check_terms(family: Family, design: Design) -> None:
    check_limit("The number of coefficients", len(design.columns), MAX_COEFFICIENTS, "Use (1 | g).")
    for term in design.random_effects:
        what = f"The number of effects for each level of '{term.name}'"
        check_limit(what, len(term.effects), MAX_EFFECTS_A_LEVEL, "Use || or (1 | a:b).")
        if term.is_smooth:
            what = f"The number of basis functions of {term.name}"
            check_limit(what, term.n_levels, MAX_SPLINE_FUNCTIONS, "Lower k, or use fewer groups.")
    node = design.formula.autoregression
    if node and family.name != "gaussian":
        raise InputError(f"{node.text} needs family='gaussian'. For a trend in time, use s().")
    if node and (design.frequencies or design.weights):
        raise InputError(f"{node.text} takes no frequencies or weights. Leave them out.")


def _check_counts(family: Family, design: Design, totals: Totals) -> None:
    classes, *groups = totals.counts
    if not classes.any():
        raise InputError("Every row has a frequency of zero, or no trials. Check those columns.")
    if design.classes:
        check_classes(design, classes)
    for term in design.random_effects:
        if term.is_smooth or term.group is None:
            continue
        if np.count_nonzero(counts := groups[term.group]) < 2:
            raise InputError(
                f"The grouping column '{term.name}' has only one level, "
                f"'{term.levels[counts.argmax()]}', so nothing varies between groups. Leave the "
                "term out."
            )
        if family.link == "identity" and counts.max() == 1 and term.has_intercept:
            raise InputError(
                f"The grouping column '{term.name}' has a level for each row, so its effects can't "
                "be told from the noise. Leave the term out, or group by a coarser column."
            )


def _doubts(design: Design, totals: Totals, is_separable: bool) -> tuple[str, ...]:
    reasons = []
    if is_separable:
        reasons.append(
            f"The predictors separate the values of '{design.responses[0]}', wholly or in part (as "
            "a category of zeros does), so the data put no limit on some coefficients: the prior "
            "sets their size. Read their signs, or give a prior that you believe."
        )
    return (*reasons, *collinearity_notes(design, totals.statistics[0]))
