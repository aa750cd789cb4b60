"""What a regression's parameters are called, and how their draws are laid out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.models.layout import Draws, Layout, Variable
from bayesaudit.numerics.arrays import Matrix, Vector


@dataclass(frozen=True)
class Parameters:
    """``coefficients``, or a Gaussian mean's scalar ``mean``; and ``noise_sd`` unless known."""

    names: tuple[str, ...]
    known_noise: float | None
    is_mean: bool = False

    def __post_init__(self) -> None:
        if not self.names:
            raise InputError("The formula has no intercept and no predictor. Use 'y ~ 1' at least.")
        if self.known_noise is None and "noise_sd" in self.names:
            raise InputError("Two parameters would be named 'noise_sd'. Rename that column.")

    @property
    def variable(self) -> str:
        return "mean" if self.is_mean else "coefficients"

    @cached_property
    def layout(self) -> Layout:
        dims = () if self.is_mean else ("coefficient",)
        variables = [Variable(self.variable, self.names, dims)]
        if self.known_noise is None:
            variables.append(Variable("noise_sd", ("noise_sd",)))
        return Layout(tuple(variables), dict.fromkeys(dims, self.names))

    def draws(self, coefficients: Matrix, noise_sds: Vector) -> Draws:
        """From coefficients shaped (draws, k) and σ shaped (draws,)."""
        draws = {self.variable: coefficients[:, 0] if self.is_mean else coefficients}
        return draws | ({"noise_sd": noise_sds} if self.known_noise is None else {})

    def split(self, draws: Draws) -> tuple[Matrix, Vector]:
        """The reverse of `draws`."""
        coefficients = draws[self.variable].reshape(-1, len(self.names))
        if self.known_noise is None:
            return coefficients, draws["noise_sd"]
        return coefficients, np.full(len(coefficients), self.known_noise)
