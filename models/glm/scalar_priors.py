"""The prior of one number, such as an sd or a shape: in PyMC and in NumPy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from bayesaudit.models.priors import noise
from bayesaudit.models.priors.marginals import Marginal
from bayesaudit.models.priors.noise import NoisePrior
from bayesaudit.numerics.arrays import Array

_SCIPY: dict[str, Callable[..., tuple[Any, ...]]] = {
    "Exponential": lambda rate: ("expon", 0, 1 / rate),
    "HalfNormal": lambda sd: ("halfnorm", 0, sd),
    "HalfCauchy": lambda scale: ("halfcauchy", 0, scale),
    "Gamma": lambda shape, rate: ("gamma", shape, 0, 1 / rate),
    "LogNormal": lambda mean, sd: ("lognorm", sd, 0, np.exp(mean)),
    "Beta": lambda a, b: ("beta", a, b),
    "InverseGamma": lambda shape, scale: ("gengamma", shape, -2, 0, np.sqrt(scale)),
}
"""From PyMC's name and arguments, to SciPy's."""


@dataclass(frozen=True)
class ScalarPrior:
    """A PyMC distribution with its positional arguments.

    ``InverseGamma`` is on the number's square, ``Jeffreys`` is ∝ 1/x, and ``Known`` fixes it.
    """

    name: str
    arguments: tuple[float, ...]
    shift: float = 0.0
    """The distribution is that of the number's excess over this."""

    @classmethod
    def of(cls, prior: NoisePrior) -> ScalarPrior:
        """The same distribution as one of `ba.priors`."""
        return cls(type(prior).__name__, tuple(map(float, astuple(prior))))

    @property
    def is_known(self) -> bool:
        return self.name == "Known"

    def scipy(self) -> tuple[Any, list[float]]:
        """SciPy's distribution of a proper prior, and its arguments."""
        from scipy import stats

        name, *arguments = _SCIPY[self.name](*self.arguments)
        return getattr(stats, name), arguments

    def marginal(self, unit: float = 1.0) -> Marginal:
        """Of ``unit`` times the number."""
        if kind := getattr(noise, self.name, None):
            own = kind(*self.arguments).marginal
        else:
            distribution, arguments = self.scipy()
            words = f"{self.name}({', '.join(f'{each:.4g}' for each in self.arguments)})"
            own = Marginal(words, distribution.mean(*arguments), distribution.std(*arguments))
        words = own.distribution if unit == 1 else f"{unit:.4g} × {own.distribution}"
        words = f"{self.shift:g} + {words}" if self.shift else words
        return Marginal(words, unit * (self.shift + own.mean), unit * own.sd)

    def log_density(self, values: Array) -> Array:
        if self.name not in _SCIPY:
            return np.zeros_like(values) if self.is_known else -np.log(values)
        distribution, arguments = self.scipy()
        return distribution.logpdf(values - self.shift, *arguments)

    def sample(self, rng: np.random.Generator, size: int) -> Array:
        if self.is_known:
            return np.full(size, self.arguments[0])
        distribution, arguments = self.scipy()
        return self.shift + distribution.rvs(*arguments, size=size, random_state=rng)

    def declare(self, name: str) -> Any:
        """Inside a `pm.Model`: the variable of this name."""
        import pymc as pm

        arguments = np.array(self.arguments, dtype=np.float64)
        if self.is_known:
            return arguments[0]
        if self.name == "Exponential":
            return pm.Exponential(name, scale=1 / arguments[0])
        suffix, from_free, _ = self._free
        free = getattr(pm, self.name.replace("Jeffreys", "Flat"))(name + suffix, *arguments)
        return pm.Deterministic(name, from_free(free)) if suffix else free

    def read(self, name: str, free: Any) -> Array:
        """The draws of what `declare` returned, from those of the declaration's free variables."""
        suffix, from_free, _ = self._free
        return from_free(free[name + suffix])

    def written(self, name: str, values: Array) -> dict[str, Array]:
        """The reverse of `read`."""
        suffix, _, to_free = self._free
        return {name + suffix: to_free(values)}

    @property
    def _free(self) -> tuple[str, Callable[[Any], Any], Callable[[Any], Any]]:
        """The suffix of the free variable's name, and the maps from it and to it."""
        if self.name == "Jeffreys":
            return "_logarithm", np.exp, np.log
        if self.name == "InverseGamma":
            return "_squared", lambda x: x**0.5, np.square
        return "_excess" if self.shift else "", lambda x: x + self.shift, lambda x: x - self.shift
