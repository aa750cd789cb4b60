"""A Bambi model's likelihood on any rows. Bambi's own graph holds its rows as constants."""

from collections.abc import Mapping
from typing import Any

import bambi
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from bambi.backend.utils import get_distribution_from_likelihood, get_linkinv
from bambi.families.multivariate import Multinomial, MultivariateFamily
from bambi.families.univariate import Categorical
from bambi.terms import GroupSpecificTerm, OffsetTerm
from bambi.utils import get_aliased_name

from bayesaudit.models.bambi.declaration import Declaration
from bayesaudit.models.bambi.inputs import BOUNDED, LOWER, TRIALS, UPPER, ZEROS, input_name
from bayesaudit.models.pymc.tensors import Tensor
from bayesaudit.numerics.arrays import Array


def prediction_graph(declaration: Declaration, arrays: Mapping[str, Array]) -> pm.Model:
    """It shares the declaration's free variables. Its `pm.Data` are the ``arrays`` of `Inputs`.

    A censored or truncated response is there twice: as it is predicted, and as it is scored.
    """
    spec = declaration.spec
    term, name = spec.response_term, get_aliased_name(spec.response_term)
    scored = BOUNDED if BOUNDED in arrays else name
    with pm.Model(model=None) as model:
        model.free_RVs.extend(declaration.free_RVs)
        known = {key: declaration[key] for key in declaration.reported}
        known |= {key: pm.Data(key, values) for key, values in arrays.items() if key != scored}
        arguments, observed = _arguments(spec, known), arrays[scored]
        kind = get_distribution_from_likelihood(spec.family.likelihood)
        if term.is_constrained:
            lower, upper = (None if np.isinf(end) else end for end in term.data[0, 1:])
            pm.Truncated(name, kind.dist(**arguments), lower, upper, observed=observed)
        elif isinstance(spec.family, MultivariateFamily):
            model.add_coords({"row": range(len(observed)), "class": term.levels})
            kind(name, **arguments, observed=observed, dims=("row", "class"))
        else:
            kind(name, **arguments, observed=observed)
        if scored == BOUNDED:
            bounded = pm.Censored if term.is_censored else pm.Truncated
            lower, upper = (_unclipped(known[key]) for key in (LOWER, UPPER))
            bounded(BOUNDED, kind.dist(**arguments), lower, upper, observed=observed)
    return model


def _arguments(spec: bambi.Model, known: Mapping[str, Tensor]) -> dict[str, Any]:
    """Of PyMC's distribution, through the family's own links and changes of parameters."""
    family = spec.family
    arguments = {
        name: known.get(parameter.alias or name, parameter.prior)
        for name, parameter in spec.marginal_parameters.items()
    }
    arguments["observed"] = spec.response_term.data[:1].repeat(2, axis=0)
    for name, parameter in spec.conditional_parameters.items():
        width = sum(map(len, spec.response_term.coords.values())) or 1
        parts = [_contribution(term, known, width) for term in parameter.terms.values()]
        eta = sum(parts, known[ZEROS].sum(axis=1, keepdims=True))
        if isinstance(family, Categorical | Multinomial):  # The first class is the reference.
            eta = pt.concatenate([pt.zeros_like(eta[:, :1]), eta], axis=1)
        elif not spec.response_term.coords:
            eta = eta[:, 0]
            if parameter.is_parent and hasattr(family, "transform_backend_eta"):
                eta = family.transform_backend_eta(eta, arguments)
        arguments[name] = get_linkinv(family.link[name], spec.backend.INVLINKS)(eta)
    if hasattr(family, "transform_backend_kwargs"):
        arguments = family.transform_backend_kwargs(arguments)
    del arguments["observed"]
    return arguments | ({"n": known[TRIALS].astype("int64")} if TRIALS in known else {})


def _contribution(term: Any, known: Mapping[str, Tensor], width: int) -> Tensor:
    """Shape (rows, width). A coefficient's axes are the class, the column and the group."""
    columns, name = known[input_name(term)], get_aliased_name(term)
    if isinstance(term, OffsetTerm):
        return columns.sum(axis=1, keepdims=True)
    if isinstance(term, GroupSpecificTerm):
        effects = known[name].reshape((width, -1, len(term.groups))).transpose(2, 0, 1)
        return (effects[known[input_name(term, "groups")]] * columns[:, None, :]).sum(axis=-1)
    return columns @ known[name].reshape((width, -1)).T


def _unclipped(bound: Tensor) -> Tensor:
    return bound * pt.switch(abs(bound) < np.finfo(np.float64).max, 1.0, np.inf)
