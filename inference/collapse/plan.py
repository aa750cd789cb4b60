"""The plan: what was done with a model, or what stood in the way, in plain words."""

from collections.abc import Iterable

from bayesaudit.errors import quoted
from bayesaudit.inference.collapse.route import Route
from bayesaudit.inference.collapse.structure import Structure
from bayesaudit.inference.collapse.system import System
from bayesaudit.models.pymc.tensors import Tensor


def plan_of(route: Route) -> str:
    """One paragraph."""
    system = route.collapsed or route.joint
    if system is None:
        return f"The model was run as it was written, because {route.obstacle}."
    structure = system.structure
    sentences = [_recognised(structure)]
    if route.collapsed:
        sentences += [
            _integrated(route.collapsed),
            *funnel_notes(route.collapsed),
            _rest(route, system),
        ]
    else:
        sentences.append(f"Nothing was integrated out: {route.obstacle}.")
    if not structure.unread:
        sentences += [f"'{rv.name}' stays, as {why}." for rv, why in structure.hindrances.items()][
            :3
        ]
    if route.collapsed:
        sentences.append("ADVI, Laplace and MAP work on all of the model's own parameters.")
    sentences.append("The rewritten density matched the model's own at random points.")
    return " ".join(sentences)


def funnel_notes(system: System) -> list[str]:
    """A sentence for each funnel that integrating out has removed."""
    return [
        f"As written, '{rv.name}' and {_names(scales)} can form a funnel, which integrating out "
        f"'{rv.name}' removes."
        for rv, scales in system.structure.funnels(system.coefficients)[:3]
    ]


def _recognised(structure: Structure) -> str:
    sentences = [
        f"{_names(pair.observed)} and '{pair.variable.name}' are a {pair.family} pair, so only "
        "the totals of the counts are used."
        for pair in structure.pairs[:3]
    ]
    if structure.likelihoods:
        before, after = (
            len(structure.observed.term.noise),
            len(structure.compressed_likelihood.noise),
        )
        fewer = f": its {before:,} rows were compressed to {after:,}" if after < before else ""
        names = _names(structure.likelihoods)
        sentences.insert(0, f"The likelihood of {names} is Gaussian with a linear mean{fewer}.")
    return " ".join(sentences)


def _integrated(system: System) -> str:
    variables = [*system.coefficients, *(pair.variable for pair in system.pairs)]
    if not system.remaining:
        return f"The posterior of {_names(variables)} is in closed form, as is the evidence."
    were = "were" if variables[1:] else "was"
    return f"{_names(variables)} {were} integrated out, and drawn exactly afterwards."


def _rest(route: Route, system: System) -> str:
    if not system.remaining:
        return "Nothing is left to sample."
    if route.grid is not None:
        return (
            f"Quadrature over {_names(system.remaining)}, at {len(route.grid.nodes):,} points, "
            "makes the posterior and the evidence exact."
        )
    return f"A sampler runs on {_names(system.remaining)} alone ({route.obstacle})."


def _names(variables: Iterable[Tensor]) -> str:
    return quoted((rv.name for rv in variables), most=8)
