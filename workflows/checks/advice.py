"""What to fit instead of a model that failed a check."""

from __future__ import annotations

import keyword

import numpy as np

from bayesaudit.errors import listed
from bayesaudit.formula.expressions import Column, Node, column_source
from bayesaudit.workflows.checks.residuals import Residuals
from bayesaudit.workflows.checks.sample import Sample

_MIN_VALUES_OF_A_CURVE = 8


def written(name: str) -> str:
    """A column as a formula names it."""
    return name if name.isidentifier() and not keyword.iskeyword(name) else column_source(name)


def _factor(node: Node) -> str:
    return written(node.text) if isinstance(node, Column) else node.text


def _family(name: str) -> str:
    return f'ba.GLM with family="{name}"'


def _with_terms(residuals: Residuals, sample: Sample) -> str:
    """Where to write a term such as ``s(x)`` or ``(1 | g)``, if not in the model as it stands."""
    if residuals.family == "classes":
        return ", in a LogisticRegression of two classes"
    if len(sample.design.responses) > 1:
        return ", in a model of this response alone"
    if sample.design.kind == "values" or sample.design.is_positional:
        return ", in a formula for ba.GLM"
    return "" if sample.has_glm_prior else ", under the default prior"


def _other_family(residuals: Residuals, sample: Sample) -> str:
    """For Gaussian noise: the family that the values call for, if any."""
    observed, design = residuals.observed, sample.design
    if residuals.family not in ("gaussian", "student_t") or not design.is_untransformed:
        return ""
    values = np.unique(observed)
    is_whole = (values == values.round()).all()
    if len(values) == 2:
        return f"The response has two values: fit {_family('bernoulli')}."
    if is_whole and values[0] == 0 and len(values) > 7:
        return f"If the response is a count, fit {_family('negative_binomial')}."
    if is_whole and len(values) <= 7:
        return f"If the response is a rating, fit {_family('ordinal')}."
    return ""


def for_a_bend(residuals: Residuals, sample: Sample, along: str | tuple[str, str] | None) -> str:
    if residuals.family == "pymc":
        return "Give the mean a curve or an interaction, or change its link."
    if along is None:
        return (
            _other_family(residuals, sample)
            or "Add an interaction, such as a:b, or a curve in a predictor, such as s(x)."
        )
    design = sample.design
    where = ", in a LogisticRegression" * (residuals.family == "classes")
    where = ", in a formula" if design.is_positional else where
    if isinstance(along, tuple):
        nodes = [design.formula.factors[text] for text in along]
        return f"Add {':'.join(map(_factor, nodes))}{where}."
    name = written(along)
    if any(along in node.operands[0].variables for node in design.formula.smooths):
        return f"The spline in {name} is too stiff: give it a larger k."
    nodes = [node for node in design.formula.factors.values() if node.variables == (along,)]
    factors = [_factor(node) for node in nodes]
    inner = factors[0] if factors == [f"log({name})"] else name
    interacts = any(
        along in node.variables for term in design.term_nodes if term[1:] for node in term
    )
    if len(np.unique(sample.numbers[along])) < _MIN_VALUES_OF_A_CURVE:
        term = f"C({name})"
    elif interacts or _with_terms(residuals, sample):
        width = sum(len(design.terms.get(node.text, ())) for node in nodes)
        term = f"bs({inner}, df={width + 5})"
    else:
        term = f"s({inner})"
    return f"Write {term} in place of {listed(factors)}{where}." if factors else f"Add {term}."


def for_unequal_variance(residuals: Residuals, sample: Sample) -> str:
    if residuals.family not in ("gaussian", "student_t"):
        return "Let the noise's scale depend on that, in a pm.Model."
    if sample.has_ar1:  # It takes no weights.
        if sample.design.is_untransformed and residuals.observed.min() > 0:
            return f"Try log({written(residuals.name)}), or let the sd vary in a pm.Model."
        return "Let the sd vary in a pm.Model."
    return _other_family(residuals, sample) or (
        "Fit the formula by ba.LinearRegression with weights=, a column that holds 1 / variance "
        "for each row, or let the sd vary in a pm.Model."
    )


def for_a_series(residuals: Residuals, sample: Sample, time: str, by: str | None = None) -> str:
    time, within = written(time), "" if by is None else f", by={written(by)}"
    where = _with_terms(residuals, sample)
    if sample.has_ar1:
        return (
            f"One lag is not enough. Add a curve, s({time}), or a season, fourier({time}, 2, "
            "period=P), where P is its length."
        )
    if residuals.family == "gaussian":
        where += ", without the weights" * (sample.design.weights is not None)
        return f"Add ar1({time}{within}){where}."
    return f"Let the level drift with s({time}{within}){where}."


def for_a_group(residuals: Residuals, sample: Sample, group: str) -> str:
    name = written(group)
    term = f"C({name})" if sample.unused[group].nunique() < 5 else f"(1 | {name})"
    where = _with_terms(residuals, sample) if term[0] == "(" else ""
    return f"The rows are sorted by '{group}', whose levels differ. Add {term}{where}."


def for_an_unknown_order(residuals: Residuals, sample: Sample) -> str:
    series, group, where = "s(time)", "(1 | group)", _with_terms(residuals, sample)
    if residuals.family == "pymc":
        series, group, where = "a pm.AR term", "an effect for each", ""
    elif residuals.family == "gaussian":
        series = "ar1(time)"
    return (
        f"If the rows are in order of time, add {series}; if they are sorted by a group, add "
        f"{group}{where}. If they are only sorted by the response, ignore this."
    )


def for_outliers(residuals: Residuals, sample: Sample, count: int, *, has_leverage: bool) -> str:
    they_are, them, their = ("they are", "them", "their") if count > 1 else ("it is", "it", "its")
    leave, if_real = f"Leave {them} out if {they_are} of another kind", f"If {they_are} real"
    if has_leverage:  # Heavy tails do not help here: the fit still goes through such rows.
        remedy = (
            f"{leave}, give {them} a term of {their} own, or take the log of a skewed predictor."
        )
    elif residuals.family == "gaussian":
        remedy = _other_family(residuals, sample) or f"{if_real}, fit {_family('student_t')}."
    elif residuals.family in ("poisson", "zero_inflated_poisson"):
        remedy = f"{if_real}, fit {_family('negative_binomial')}."
    elif residuals.family == "pymc":
        remedy = f"{if_real}, use heavier tails, as of pm.StudentT or pm.NegativeBinomial."
    elif residuals.family == "mixture":
        remedy = f"{if_real}, add a component."
    else:
        remedy = f"{leave}, or add what sets {them} apart."
    return f"Look for errors there. {remedy}"


def for_overdispersion(residuals: Residuals, *, has_excess_zeros: bool = False) -> str:
    match residuals.family:
        case "gaussian":
            return "Leave noise_sd out, so that it is estimated."
        case "poisson" if _zeros_explain_it(residuals):
            return f"Fit {_family('zero_inflated_poisson')}."
        case "poisson" | "zero_inflated_poisson":
            return f"Fit {_family('negative_binomial')}."
        case "negative_binomial" if has_excess_zeros:
            return f"Fit {_family('zero_inflated_poisson')}, or pm.ZeroInflatedNegativeBinomial."
        case "pymc" if has_excess_zeros:
            return "Use pm.NegativeBinomial, or a zero-inflated likelihood."
        case "pymc":
            return "Give the likelihood a free scale, as pm.NegativeBinomial has."
    return "Give each row an effect: add (1 | id), for a column id that differs in every row."


def _zeros_explain_it(residuals: Residuals) -> bool:
    """Whether a zero-inflated Poisson is likelier than a negative binomial with the same means."""
    from scipy.special import gammaln, xlogy

    counts, means = residuals.observed, residuals.means
    assert means is not None
    shapes, zero = np.geomspace(0.05, 100, 25)[:, None], np.linspace(0.02, 0.9, 25)[:, None]
    spread = gammaln(counts + shapes) - gammaln(shapes) - shapes * np.log1p(means / shapes)
    spread += xlogy(counts, means / (means + shapes))
    rates = means / (1 - zero)
    inflated = np.log1p(-zero) + xlogy(counts, rates) - rates
    inflated = np.where(counts == 0, np.logaddexp(inflated, np.log(zero)), inflated)
    return inflated.sum(axis=1).max() > spread.sum(axis=1).max()


def for_the_distribution(residuals: Residuals, sample: Sample, fault: str) -> str:
    match residuals.family, fault:
        case "mixture", _:
            return "Try more components, or the log of a skewed column."
        case "gaussian", "too narrow":
            return for_overdispersion(residuals)
        case "poisson" | "negative_binomial" | "zero_inflated_poisson", "too narrow":
            return f"If the counts have a limit, fit {_family('binomial')}."
        case "gaussian" | "student_t", _ if other := _other_family(residuals, sample):
            return other
        case "gaussian", "heavy in the tails":
            return f"Fit {_family('student_t')}."
        case "gamma", _:
            return f"Model log({written(residuals.name)}), with Gaussian or Student-t noise."
        case "poisson" | "zero_inflated_poisson" | "binomial", _ if residuals.scores.var() > 1:
            return for_overdispersion(residuals)
    return "Look for a missing category, transform the response, or use another likelihood."
