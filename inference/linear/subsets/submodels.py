"""A regression's submodels, each exactly the model that its own formula would give."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesaudit.data.dataset import extend
from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError, quoted
from bayesaudit.formula.design import Design
from bayesaudit.models.linear.level_scales import many_levels
from bayesaudit.models.linear.model import LinearRegression
from bayesaudit.models.priors.gaussian import Normal, NormalInverseGamma, ZellnerG
from bayesaudit.models.priors.named import places_of, spelling
from bayesaudit.models.problem import Problem

_Gaussian = Normal | NormalInverseGamma

# A prior mean this many prior sds from zero would cost the shared factor six digits.
_MAX_MEAN_IN_SDS = 1e3


@dataclass(frozen=True, eq=False)
class Submodels:
    """The full model on its rows. A submodel is named by the positions of its terms."""

    model: LinearRegression
    design: Design
    statistics: SufficientStatistics
    data: Any
    """The rows before encoding, for a submodel that codes its categories differently."""

    def design_of(self, terms: Sequence[int]) -> Design:
        """The full design's centres, knots and levels, for these terms alone."""
        design = self.design
        used = {node.text for term in terms for node in design.term_nodes[term]}
        return replace(
            design,
            term_sources=tuple(design.term_sources[term] for term in terms),
            levels={text: levels for text, levels in design.levels.items() if text in used},
        )

    def columns_of(self, design: Design) -> list[int] | None:
        """Where a submodel's columns are among the full model's; None if some are not."""
        places = self._places
        return (
            [places[name] for name in design.columns]
            if places.keys() >= set(design.columns)
            else None
        )

    def problem(self, terms: Sequence[int]) -> Problem:
        """The submodel on the same rows. A given prior is cut down to its marginal."""
        design = self.design_of(terms)
        columns = self.columns_of(design)
        if columns is not None:
            responses = range(len(self.design.columns), len(self.statistics.origin))
            statistics = self.statistics.selected([*columns, *responses])
        else:
            statistics = extend(design, self.data).reduce(
                SufficientStatistics.of_rows, SufficientStatistics.merged
            )
            if statistics.count != self.statistics.count:
                raise InputError("Remove the rows with missing values from this large file first.")
        model = replace(self.model, prior=self._prior_of(design, columns))
        return model.from_statistics(design, statistics)

    @cached_property
    def needs(self) -> list[int]:
        """For each term, the subset number of those that it is an interaction of."""
        terms = [{node.text for node in term} for term in self.design.term_nodes]
        return [sum(1 << at for at, other in enumerate(terms) if other < own) for own in terms]

    @cached_property
    def entangled(self) -> list[int]:
        """The terms whose presence changes another term's columns or prior, or admits it."""
        design, prior = self.design, self.model.prior
        every = range(len(design.term_nodes))
        if len(design.responses) > 1 or not isinstance(prior, _Gaussian | ZellnerG | None):
            return list(every)
        if prior is None and many_levels(design):  # Their sd depends on every other term.
            return list(every)
        variables = [
            {name for node in term for name in node.variables} for term in design.term_nodes
        ]
        found = {term for term in every if any(needed >> term & 1 for needed in self.needs)}
        for term, nodes in enumerate(design.term_nodes):
            has_levels = any(design.factors[node.text].baseline is not None for node in nodes)
            if has_levels and (len(nodes) > 1 or not design.has_intercept):
                found.add(term)
            if prior is None or has_levels:
                found.update(other for other in range(term) if variables[other] == variables[term])
                found.update(other for other in every if variables[other] < variables[term])
        if isinstance(prior, _Gaussian):
            mean, root = prior.sized(design.coefficients)
            links = (root != 0).sum(axis=0) + (root != 0).sum(axis=1)
            is_tied = (links > 2) | (np.abs(mean) > _MAX_MEAN_IN_SDS * np.diagonal(root))
            is_tied = is_tied[int(design.has_intercept) :]
            found.update(
                at for at, own in enumerate(design.terms.values()) if is_tied[list(own)].any()
            )
        return sorted(found)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.design.columns)}

    def _prior_of(self, design: Design, columns: list[int] | None) -> Any:
        prior: Any = self.model.prior  # Its mean and cov have been made numbers or arrays.
        if isinstance(prior, Mapping):
            gone = set(places_of(self.design, self.design.columns))
            gone -= places_of(design, design.columns).keys()
            gone |= {f"{output}:{name}" for output in design.responses for name in gone}
            gone = set(map(spelling, gone))
            return {name: own for name, own in prior.items() if spelling(name) not in gone}
        first, is_gaussian = int(design.has_intercept), isinstance(self.model.prior, _Gaussian)
        if not is_gaussian or not (np.ndim(prior.mean) or np.ndim(prior.cov)):
            return prior
        if columns is None:
            raise InputError(
                f"The submodel with {quoted(design.terms)} has columns that the full model lacks, "
                "so the prior has no entries for them. Give one mean and one variance for all."
            )
        prior = prior.in_order(("Intercept",) * first + self.design.columns)
        kept = [0] * first + [first + column for column in columns]
        mean, cov = (
            part[np.ix_(*[kept] * part.ndim)] if np.ndim(part) else part
            for part in (prior.mean, prior.cov)
        )
        return replace(prior, mean=mean, cov=cov)
