"""What the parameters of a model with several outputs are called."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesaudit.models.layout import Draws, Layout, Variable
from bayesaudit.numerics.arrays import Array, Positions


@dataclass(frozen=True)
class Outputs:
    """m responses with P coefficients each, or with one ``mean`` each."""

    responses: tuple[str, ...]
    names: tuple[str, ...]
    is_mean: bool

    @property
    def variable(self) -> str:
        return "mean" if self.is_mean else "coefficients"

    @property
    def dims(self) -> tuple[str, ...]:
        return ("output",) if self.is_mean else ("output", "coefficient")

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.responses), len(self.names)

    @property
    def pairs(self) -> tuple[Positions, Positions]:
        """The two outputs of each correlation that is reported."""
        first, second = np.triu_indices(len(self.responses), 1)
        return first, second

    def labels(self, *names: str) -> tuple[str, ...]:
        """``y1:x`` in a regression, ``mean[a]`` for a vector mean; output by output."""
        form = "{1}[{0}]" if self.is_mean else "{0}:{1}"
        return tuple(form.format(output, name) for output in self.responses for name in names)

    def layout(self, *others: Variable, **coords: tuple[str, ...]) -> Layout:
        """The coefficients, and then these variables."""
        known = {"output": self.responses} | ({} if self.is_mean else {"coefficient": self.names})
        first = Variable(self.variable, self.labels(*self.names), self.dims)
        return Layout((first, *others), known | coords)

    @cached_property
    def full_layout(self) -> Layout:
        """With a whole noise covariance, reported as sds and correlations."""
        outputs, square = self.responses, ("output", "other_output")
        pairs = list(zip(*self.pairs, strict=True))
        return self.layout(
            Variable("noise_sd", self.labels("noise_sd"), ("output",), is_derived=True),
            Variable(
                "noise_correlation",
                tuple(f"noise_correlation[{outputs[i]}, {outputs[j]}]" for i, j in pairs),
                square,
                shown=tuple(int(i * len(outputs) + j) for i, j in pairs),
                is_derived=True,
            ),
            Variable("noise_covariance", (), square, shown=()),
            other_output=outputs,
        )

    def draws(self, coefficients: Array) -> dict[str, Array]:
        """From coefficients shaped (draws, m, P) or (draws, m·P)."""
        return {self.variable: coefficients.reshape(-1, *self.shape[: len(self.dims)])}

    def full_draws(self, coefficients: Array, roots: Array) -> Draws:
        """With the roots of the noise covariance too, shaped (draws, m, m)."""
        sds = np.linalg.norm(roots, axis=-1)
        units = roots / sds[..., None]
        return self.draws(coefficients) | {
            "noise_sd": sds,
            "noise_correlation": units @ units.mT,
            "noise_covariance": roots @ roots.mT,
        }

    def coefficients(self, draws: Draws) -> Array:
        """Shape (draws, m, P)."""
        return draws[self.variable].reshape(-1, *self.shape)
