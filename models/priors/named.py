"""Priors by name: ``prior={"smoke": Normal(-200, sd=50)}``. All else keeps the default."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from bayesaudit.errors import InputError, quoted, suggestion
from bayesaudit.models.priors.beta import Beta
from bayesaudit.models.priors.gaussian import Normal
from bayesaudit.models.priors.noise import NoisePrior
from bayesaudit.numerics.arrays import Matrix, Positions, Vector

if TYPE_CHECKING:
    from bayesaudit.formula.design import Design

type ByName = Mapping[str, Normal | NoisePrior | Beta]
"""Each key is a row of the summary, or a term of the formula."""


class UnknownNameError(InputError):
    """A prior names something that the model lacks."""

    name: str


def frozen(prior: Any) -> Any:
    """A model's ``prior``. One by name is checked and copied, and an empty one is the default."""
    if not isinstance(prior, Mapping):
        return prior
    for name, own in prior.items():
        if not (isinstance(name, str) and isinstance(own, Normal | NoisePrior | Beta)):
            raise InputError(
                "A prior by name maps a parameter's name to Normal, Beta, HalfNormal, HalfCauchy, "
                "Exponential or InverseGamma, as in {'x': ba.priors.Normal(0, sd=1)}, not "
                f"{name!r} to {own!r}."
            )
        if isinstance(own, Normal) and own.noise is not None:
            raise InputError(f"The prior of '{name}' can't have noise. Name 'noise_sd' instead.")
    return dict(prior) or None


def spelling(name: str) -> str:
    """What all ways to write a term share: ``poly(x,2)`` is ``poly(x, 2)``."""
    bare = re.sub(r"\s*([^\w\s])\s*", r"\1", name.replace("`", "").replace('"', "'"))
    return re.sub(r"\b(np|numpy)\.|(?<=^\()1\+", "", bare)


def by_known_names(prior: ByName, known: Sequence[str]) -> ByName:
    """The prior with each name as the model writes it. One that the model lacks is refused."""
    found = {}
    for name, own in prior.items():
        alike = {name} if name in known else {k for k in known if spelling(k) == spelling(name)}
        if len(alike) != 1:
            nearest = suggestion(name, known)
            error = UnknownNameError(
                f"The prior names '{name}', which is no parameter or term of this model. Its names "
                f"are {quoted(dict.fromkeys(known), 60)}." + f" {nearest}" * nearest.endswith("?")
            )
            error.name = name
            raise error
        if (key := alike.pop()) in found:
            raise InputError(f"The prior names '{key}' twice. Keep one.")
        found[key] = own
    return found


def of_kind[P](prior: ByName, name: str, kind: Callable[..., P]) -> P | None:
    """The prior that was given for this name, if any; `InputError` if it does not suit it."""
    own = prior.get(name)
    if own is None or isinstance(own, cast(type, kind)):
        return cast("P | None", own)
    scales = "HalfNormal, HalfCauchy, Exponential or InverseGamma"
    wanted = scales if kind is NoisePrior else kind.__name__
    raise InputError(f"The prior of '{name}' must be {wanted}, not {type(own).__name__}.")


def places_of(design: Design, names: Sequence[str]) -> dict[str, list[int]]:
    """For each coefficient and each term, its positions among ``names``. The columns come last."""
    first = len(names) - len(design.columns)
    terms = {term: [first + at for at in own] for term, own in design.terms.items() if own}
    return {name: [at] for at, name in enumerate(names)} | terms


@dataclass(frozen=True, eq=False)
class NamedCoefficients:
    """The coefficients at ``positions`` are mean + root · standard normals."""

    positions: Positions
    mean: Vector
    root: Matrix

    @classmethod
    def of(
        cls, prior: ByName, names: Sequence[str], places: Mapping[str, Sequence[int]]
    ) -> NamedCoefficients | None:
        """From the entries of ``prior`` that are among the ``places``. None if none is."""
        from scipy.linalg import block_diag

        owners, parts = dict[int, str](), []
        for name, own in places.items():
            if (given := of_kind(prior, name, Normal)) is None:
                continue
            if twice := [at for at in own if at in owners]:
                raise InputError(
                    f"'{owners[twice[0]]}' and '{name}' both give '{names[twice[0]]}' a prior. "
                    "Keep one: a term's Normal takes a mean and an sd for each of its columns."
                )
            owners |= dict.fromkeys(own, name)
            parts.append(given.sized([names[at] for at in own]))
        if not parts:
            return None
        means, roots = zip(*parts, strict=True)
        return cls(np.array(list(owners)), np.concatenate(means), block_diag(*roots))

    def pinned(self, centre: Vector, basis: Matrix) -> tuple[Vector, Matrix]:
        """A substitution's result, changed in place so that rounding ties these to nothing else."""
        at = self.positions
        centre[at], basis[at] = self.mean, 0.0
        basis[np.ix_(at, at)] = self.root
        return centre, basis

    def substitution(self, centre: Vector, basis: Matrix, copies: int = 1) -> tuple[Vector, Matrix]:
        """s and T such that z = s + T·x puts this prior in place of the default's.

        Under the default the coefficients are centre + basis·z. Then the entries of x at
        `positions` are the standard normals of the named ones, and the others stand for z's.

        The rest of a named coefficient's term, and all other terms, keep their distribution. Only
        what the default sets net of that coefficient moves with it: the intercept, so that the fit
        at the predictors' means keeps its prior, and an interaction's main effects. ``copies``
        classes lie end to end, each with the same terms.
        """
        from scipy.sparse import csgraph, csr_array

        size, named = len(basis) // copies, self.positions
        pattern = csr_array(basis[:size, :size] != 0)
        terms = np.tile(csgraph.connected_components(pattern, connection="strong")[1], copies)
        steps, axes = np.zeros((len(basis), len(named))), np.eye(len(basis))
        for term in np.unique(terms[named]):
            own, which = np.flatnonzero(terms == term), np.flatnonzero(terms[named] == term)
            found = np.linalg.solve(basis[np.ix_(own, own)], own[:, None] == named[which])
            steps[np.ix_(own, which)] = found
            order = np.concatenate([named[which], np.setdiff1d(own, named)])
            axes[np.ix_(own, order)] = np.linalg.qr(found, mode="complete")[0]
        steps = np.linalg.solve((basis[named] @ steps).T, steps.T).T
        axes -= steps @ (basis[named] @ axes)
        axes[:, named] = steps @ self.root
        return steps @ (self.mean - centre[named]), axes
