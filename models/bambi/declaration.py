"""Bambi's own graph, with the variables that Bambi's fit would report.

Bambi samples an intercept at the predictors' means and standardised group effects, and converts the
draws afterwards. Here that conversion is part of the graph, so every method sees it.
"""

from __future__ import annotations

from copy import copy

import bambi
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from bambi.utils import get_aliased_name

from bayesaudit.errors import InputError, first_line
from bayesaudit.models.pymc.tensors import Tensor


class Declaration(pm.Model):
    """Built from a copy of the user's model, which later changes to that one do not reach."""

    source: bambi.Model
    """The user's model."""
    spec: bambi.Model
    """The copy. Only it is ever built or asked to predict."""
    reported: tuple[str, ...]
    """The variables of Bambi's own fit, in its order."""
    renamed: dict[str, str]
    """For each free variable whose name went to a deterministic, what it is called now."""

    @classmethod
    def of(cls, model: bambi.Model) -> Declaration:
        """The model as it stands now, built or not."""
        self = cls(model=None)
        self.source, self.spec, self.renamed = model, _copied(model), {}
        # Bambi's graph joins the model in whose context it is built, so that must not be a user's.
        with self:
            try:
                self.spec.build()
            except (ValueError, TypeError, NotImplementedError) as error:
                raise InputError(f"Bambi can't build this model: {error}") from error
            for name, parameter in self.spec.conditional_parameters.items():
                self._remove(parameter.alias or name)
            unobserved = {each.name for each in self.unobserved_RVs}
            helpers = {f"{each.name}_offset" for each in self.deterministics}
            self.reported = tuple(name for name in self.named_vars if name in unobserved - helpers)
            self._uncentre_intercepts()
            self._order_axes()
        return self

    def sampled(self, posterior: xr.Dataset) -> xr.Dataset:
        """Draws as Bambi reports them, as draws of the free variables."""
        try:
            tree = self.spec._re_center_intercept(xr.DataTree.from_dict({"posterior": posterior}))
            draws = tree["posterior"].to_dataset()
            return draws.assign({new: draws[name] for name, new in self.renamed.items()})
        except (KeyError, ValueError) as error:
            raise InputError(
                f"These are not draws of this Bambi model ({first_line(error)}). Pass "
                "what its fit method returned."
            ) from None

    def _uncentre_intercepts(self) -> None:
        for built in self.spec.backend.distributional_components.values():
            if (design := built.design_matrix_without_intercept) is not None:
                name = get_aliased_name(built.component.intercept_term)
                terms = [self[get_aliased_name(t)] for t in built.component.common_terms.values()]
                centred, dims = self[name], self.named_vars_to_dims.get(name)
                slopes = pt.concatenate([term.reshape((-1, *centred.shape)) for term in terms])
                self._report(name, centred - pt.dot(design.mean(axis=0), slopes), dims, "centred")

    def _order_axes(self) -> None:
        """Bambi puts the groups' axis last, and its predictions count on that."""
        order = sorted(self.coords, key=lambda dim: dim.endswith("__factor_dim"))
        for name in self.reported:
            dims = list(self.named_vars_to_dims.get(name) or ())
            if (wanted := sorted(dims, key=order.index)) != dims:
                moved = self[name].transpose([dims.index(dim) for dim in wanted])
                self._report(name, moved, wanted, "transposed")

    def _report(self, name: str, value: Tensor, dims: list[str] | None, suffix: str) -> None:
        """Give a variable's name to ``value``. A free one stays, with the suffix."""
        variable, own_dims = self[name], self.named_vars_to_dims.get(name)
        self._remove(name)
        if variable in self.free_RVs:
            variable.name = self.renamed[name] = f"{name}_{suffix}"
            coordinate = self.rvs_to_values[variable]
            coordinate.name = coordinate.name.replace(name, variable.name, 1)
            self.add_named_variable(variable, own_dims)
        pm.Deterministic(name, value, dims=dims)

    def _remove(self, name: str) -> None:
        variable = self.named_vars.pop(name)
        self.named_vars_to_dims.pop(name, None)
        if variable in self.deterministics:
            self.deterministics.remove(variable)


def _copied(model: bambi.Model) -> bambi.Model:
    """As deep as building, `set_priors` and `set_alias` write. It shares the data and formulas."""
    spec = copy(model)
    spec._response_component = copy(model._response_component)
    spec._response_component.term = copy(model.response_term)
    spec._components = {name: copy(each) for name, each in model.parameters.items()}
    for parameter in spec.conditional_parameters.values():
        parameter.spec = spec
        parameter.terms = {name: copy(term) for name, term in parameter.terms.items()}
        for term in parameter.common_terms.values():
            term.prior = copy(term.prior)
            term.prior.args = dict(term.prior.args)
    return spec
