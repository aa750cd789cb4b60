"""Each level's own effects, summarised."""

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError, check_fraction, suggestion
from bayesaudit.inference.diagnostics.convergence import ChainDiagnostics
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.inference.solution import Posterior
from bayesaudit.models.glm.problem import GLMProblem
from bayesaudit.models.layout import over_parameters
from bayesaudit.numerics.arrays import Matrix


def _parts(group: str) -> list[str]:
    return sorted(part.strip(" `") for part in str(group).split(":"))


def group_effects(
    problem: GLMProblem, posterior: Posterior, group: str, interval: float = 0.95
) -> pd.DataFrame:
    """See `GLMFit.group_effects`."""
    check_fraction("interval", interval)
    pairs = zip(problem.parameters.keys, problem.parameters.terms, strict=True)
    terms = {key: term for key, term in pairs if not term.is_smooth}
    own = {key: term for key, term in terms.items() if _parts(term.name) == _parts(group)}
    if not own:
        known = list(dict.fromkeys(term.name for term in terms.values()))
        hint = suggestion(str(group), known) if known else "Add one, as in 'y ~ x + (1 | g)'."
        raise InputError(f"The formula has no group term for '{group}'. {hint}")

    def statistics(values: Matrix) -> Matrix:
        if posterior.is_point:
            return np.vstack([values[:, 0], np.full((3, len(values)), np.nan)])
        limits = np.quantile(values, [(1 - interval) / 2, (1 + interval) / 2], axis=1)
        return np.vstack([values.mean(axis=1), values.std(axis=1, ddof=1), limits])

    draws = posterior.balanced_draws or posterior.all_draws(np.random.default_rng(0), 4000)
    effects = np.concatenate([draws[f"{key}_effects"] for key in own], axis=1).mT
    effects = effects.reshape(len(effects), -1)
    names = [name for term in own.values() for name in term.effects]
    levels = pd.Index(next(iter(own.values())).levels, tupleize_cols=False)
    index = pd.MultiIndex.from_product([levels, names], names=["level", "term"])
    columns = ["mean", "sd", "lower", "upper"]
    table = pd.DataFrame(over_parameters(statistics, effects).T, index, columns)
    if (
        isinstance(posterior, SampledPosterior)
        and posterior.chains
        and not posterior.balanced_draws
    ):
        by_chain = effects.reshape(posterior.chains, -1, effects.shape[1])
        table = table.assign(**ChainDiagnostics(by_chain).columns())
    return table
