"""The plan of a model that the multilevel sampler runs, in plain words."""

from bayesaudit.errors import quoted
from bayesaudit.inference.multilevel.other_likelihoods import OTHER
from bayesaudit.inference.multilevel.recognition import Recognised
from bayesaudit.models.glm.predictor import GroupTerm


def latent_plan(found: Recognised, obstacle: str) -> str:
    """One paragraph. The ``obstacle`` is what kept Gaussian rows from being collapsed."""
    likelihood, predictor = found.latent.likelihood, found.predictor
    known = f"is {likelihood.family}, with the {likelihood.link} link and a linear predictor"
    kind = "depends on a linear predictor for each row" if likelihood.family == OTHER else known
    sentences = [f"The likelihood of '{found.problem.graphs.observed[0].name}' {kind}."]
    if predictor.terms:
        sizes = ", ".join(
            f"{term.n_levels:,} levels" + f" of {term.width} effects" * (term.width > 1)
            if isinstance(term, GroupTerm)
            else f"{term.n_levels:,} basis functions"
            for term in predictor.terms
        )
        sentences.append(
            f"The Gaussian effects in {quoted((rv.name for rv in found.variables), most=8)} "
            f"({sizes}) were sampled relative to their approximate posterior given the scales, "
            "so they form no funnel."
        )
    if obstacle:
        sentences.append(f"Nothing was integrated out: {obstacle}.")
    sentences.append("The rewritten density matched the model's own at random points.")
    return " ".join(sentences)
