"""Outputs that share only their predictors: a diagonal or known noise, and a prior for each."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from bayesaudit.data.dataset import Dataset
from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.formula.rows import Rows
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Draws, Layout, Variable
from bayesaudit.models.linear.declaration import new_model
from bayesaudit.models.linear.problem import SingleOutput
from bayesaudit.models.multivariate.problem import SeveralOutputs
from bayesaudit.models.passes import Block
from bayesaudit.models.priors.marginals import Marginal
from bayesaudit.models.state import State
from bayesaudit.numerics.arrays import Matrix, Vector

if TYPE_CHECKING:
    import pymc as pm


def one_output(rows: Rows, output: int) -> Rows:
    """The rows with just this response."""
    if rows.response is None:
        return rows
    if isinstance(rows, Block):
        others, width = rows.others, rows.predictors.shape[1]
        own = functools.partial(one_output_statistics, width=width, output=output)
        rows = dataclasses.replace(rows, others=lambda: list(map(own, others())))
    return dataclasses.replace(rows, response=rows.observed[:, output, None], log_jacobian=None)


def one_output_statistics(
    statistics: SufficientStatistics, width: int, output: int
) -> SufficientStatistics:
    """The statistics of the ``width`` predictors and just this response."""
    return statistics.selected([*range(width), width + output])


def side_by_side(parts: Sequence[Draws]) -> Draws:
    """The outputs' draws side by side, along a new axis after that of the draws."""
    return {name: np.stack([part[name] for part in parts], axis=1) for name in parts[0]}


@dataclass(frozen=True, eq=False)
class SeparateProblem(SeveralOutputs):
    """The problem of one output, under any of its priors, for each output in turn."""

    parts: tuple[SingleOutput, ...]

    @functools.cached_property
    def layout(self) -> Layout:
        return self.outputs.layout(
            *(
                Variable(each.name, self.outputs.labels(*each.labels), ("output",), each.shown)
                for each in self.parts[0].layout.variables[1:]
            )
        )

    def point(self, coefficients: Matrix, noise_root: Matrix) -> Draws:
        sds = np.linalg.norm(noise_root, axis=1).reshape(-1, 1, 1)
        each = zip(self.parts, coefficients, sds, strict=True)
        return side_by_side([part.point(own[None], sd) for part, own, sd in each])

    def to_pymc(self) -> pm.Model:
        """A sub-model for each output, named after it, and their parameters side by side."""
        import pymc as pm
        import pytensor.tensor as pt

        rows, responses = self.rows, self.outputs.responses
        is_plain = all("/" not in name and ":" not in name for name in responses)
        prefixes = responses if is_plain else [f"output{at}" for at in range(len(responses))]
        with new_model(self.layout, rows) as model:
            for at, (prefix, part) in enumerate(zip(prefixes, self.parts, strict=True)):
                with pm.Model(prefix):
                    dataset = Dataset.of(part.design, one_output(rows, at))
                    dataclasses.replace(part, dataset=dataset).to_pymc()
            for variable in self.layout.variables:
                each = [model[f"{prefix}::{variable.name}"] for prefix in prefixes]
                pm.Deterministic(variable.name, pt.stack(each), dims=variable.dims)
        return model

    def findings(self) -> tuple[Finding, ...]:
        return self.named([part.findings() for part in self.parts])

    def named(self, found: Sequence[tuple[Finding, ...]]) -> tuple[Finding, ...]:
        """Each output's findings, with its name unless they hold for all."""
        shared = [finding for finding in found[0] if all(finding in own for own in found)]
        return tuple(shared) + tuple(
            Finding(finding.verdict, f"For '{output}': {finding.reason}")
            for output, own in zip(self.outputs.responses, found, strict=True)
            for finding in own
            if finding not in shared
        )

    @property
    def evidence_convention(self) -> str | None:
        convention = self.parts[0].evidence_convention
        return convention and f"{convention}, for each output"

    def draw_prior(self, rng: np.random.Generator, size: int) -> Draws:
        return side_by_side([part.draw_prior(rng, size) for part in self.parts])

    def prior_marginals(self) -> list[Marginal]:
        each, size = [part.prior_marginals() for part in self.parts], len(self.outputs.names)
        return [
            row for some in (slice(size), slice(size, None)) for own in each for row in own[some]
        ]

    def log_prior(self, draws: Draws) -> Vector:
        each = [
            part.log_prior({name: values[:, at] for name, values in draws.items()})
            for at, part in enumerate(self.parts)
        ]
        return np.sum(each, axis=0)

    def widened(self, factor: float) -> SeparateProblem:
        return dataclasses.replace(self, parts=tuple(part.widened(factor) for part in self.parts))

    def with_rows(self, rows: Rows) -> SeparateProblem:
        problem, width = super().with_rows(rows), len(self.design.columns)
        parts = (
            dataclasses.replace(
                part, statistics=one_output_statistics(problem.statistics, width, at)
            )
            for at, part in enumerate(self.parts)
        )
        return dataclasses.replace(problem, parts=tuple(parts))

    def prior_state(self) -> State:
        return {"outputs": [part.prior_state() for part in self.parts]}

    def with_prior(self, state: State) -> Self:
        each = zip(self.parts, state["outputs"], strict=True)
        return dataclasses.replace(self, parts=tuple(part.with_prior(own) for part, own in each))
