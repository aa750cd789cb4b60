"""From a DataFrame to the numbers that a Bambi model's terms and response have for its rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import bambi
import numpy as np
import pandas as pd
from bambi.families.multivariate import MultivariateFamily
from bambi.families.univariate import Bernoulli, BinomialBaseFamily
from bambi.terms import GroupSpecificTerm, HSGPTerm
from bambi.utils import get_aliased_name
from formulae.categorical import CategoricalBox

from bayesaudit.errors import InputError, quoted
from bayesaudit.numerics.arrays import Array, Matrix, Positions

TRIALS, LOWER, UPPER = "number of trials", "lower bound", "upper bound"
BOUNDED, ZEROS = "response within bounds", "zero for each row"


def input_name(term: Any, part: str = "columns") -> str:
    """That of a term's `pm.Data`, which may not hold a slash."""
    return f"{part} of {term.name}".replace("/", " over ")


@dataclass(frozen=True, eq=False)
class Inputs:
    """Bambi's formulas do the work, with the levels, knots and scales that they learned."""

    spec: bambi.Model

    @property
    def terms(self) -> list[Any]:
        """Of every formula."""
        parameters = self.spec.conditional_parameters.values()
        return [term for parameter in parameters for term in parameter.terms.values()]

    @property
    def response(self) -> str:
        """The name of the observed variable."""
        return get_aliased_name(self.spec.response_term)

    @property
    def _is_bounded(self) -> bool:
        """Whether the rows were censored or truncated. Bambi predicts the response before that."""
        return self.spec.response_term.is_censored or self.spec.response_term.is_truncated

    @cached_property
    def classes(self) -> tuple[Any, ...]:
        """The response's labels, in the order of their codes. Empty for numbers."""
        if not self.spec.response_term.categorical:
            return ()
        levels = self._component.levels
        if not isinstance(self.spec.family, Bernoulli):
            return tuple(levels)
        success = self.spec.response_term.success
        others = [level for level in levels if str(level) != success]
        named = next((level for level in levels if str(level) == success), success)
        return others[0] if len(others) == 1 else f"not {success}", named

    def columns(self, *, response: bool) -> list[str]:
        """Those of the data that are read."""
        names = {name for term in self.terms for name in term.term.var_names}
        if response or isinstance(self.spec.family, MultivariateFamily):
            names |= self.spec.response_term.term.var_names
        elif isinstance(self.spec.family, BinomialBaseFamily):
            names.add(getattr(self._component.call.args[1], "name", None))
        return [name for name in self.spec.data.columns if name in names]

    def predictors(self) -> tuple[list[str], list[str]]:
        """The columns that the terms read, and those of them that are read as categories."""
        read, categories = set[str](), set[str]()
        for term in self.terms:
            read |= term.term.var_names
            if isinstance(term, GroupSpecificTerm):
                categories |= term.term.factor.var_names
            for part in getattr(_formula_term(term), "components", ()):
                categories |= part.var_names if part.kind == "categoric" else set()
        data = self.spec.data
        names = [name for name in data.columns if name in read]
        return names, [
            name for name in names if name in categories or data[name].dtype.kind not in "fiub"
        ]

    @property
    def transforms_response(self) -> bool:
        """Whether it models a function of a column, such as ``log(y)``."""
        return hasattr(self._component, "call") and not (self._is_wrapped or self.classes)

    def of(self, frame: pd.DataFrame, *, response: bool) -> dict[str, Array]:
        """By the names of the prediction graph's data, for rows that lack no value."""
        arrays: dict[str, Array] = {ZEROS: np.zeros((len(frame), 1))}
        try:
            with np.errstate(all="ignore"):
                for term in self.terms:
                    if isinstance(term, GroupSpecificTerm):
                        arrays[input_name(term, "groups")] = _groups(term, frame)
                    arrays[input_name(term)] = _columns(term, frame)
                return arrays | self._of_response(frame, response)
        except InputError:
            raise
        except (ValueError, TypeError) as error:
            raise InputError(f"Bambi's formula can't read the new data: {error}") from error

    def check_by_row(self, head: pd.DataFrame) -> None:
        """Refuse a term that is not a fixed function of each row, as the first rows show."""
        for term in self.terms:
            if isinstance(term, HSGPTerm):
                raise InputError(
                    f"For '{term.name}', use model.predict(fit.to_arviz(), data=data)."
                )
            together = np.asarray(_formula_term(term).data)[: len(head)].reshape(len(head), -1)
            if not np.allclose(_columns(term, head), together, atol=1e-12):
                raise InputError(
                    f"The term '{term.name}' depends on other rows, so new ones would change its "
                    "meaning. Use center() or scale(), or compute it as a column."
                )

    def with_response(self, frame: pd.DataFrame, values: Matrix) -> pd.DataFrame:
        """A copy with these responses. One that the formula transforms gets a column of its own."""
        term, names = self.spec.response_term, [self.spec.response_term.name]
        parts = getattr(getattr(self._component, "call", None), "args", [self._component])
        if isinstance(self.spec.family, MultivariateFamily):
            names = term.levels
        elif self._is_wrapped or not hasattr(self._component, "call"):
            names = [getattr(parts[0], "name", str(parts[0]))]
        drawn: dict[str, Any] = dict(zip(names, values.T, strict=True))
        if self.classes:
            labels = pd.Series(self.classes).reindex(values[:, 0]).array
            drawn[names[0]] = labels
        if term.is_censored and hasattr(parts[-1], "name"):
            drawn[parts[-1].name] = "none"
        return frame.assign(**drawn)

    @property
    def _component(self) -> Any:
        return self.spec.response_term.term.components[0]

    @property
    def _is_wrapped(self) -> bool:
        """Whether the response is the first argument of a call that says more of each row."""
        term = self.spec.response_term
        has_trials = isinstance(self.spec.family, BinomialBaseFamily)
        return self._is_bounded or term.is_constrained or term.is_weighted or has_trials

    def _of_response(self, frame: pd.DataFrame, is_scored: bool) -> dict[str, Array]:
        family, component, found = self.spec.family, self._component, {}
        if isinstance(family, BinomialBaseFamily):
            trials = component.call.args[1].eval(frame, component.env)
            found[TRIALS] = np.broadcast_to(trials, len(frame))
        if not (is_scored or isinstance(family, MultivariateFamily)):
            return found
        # Bambi's own evaluation would learn the levels and the scale afresh from these rows.
        is_call = hasattr(component, "call")
        values = component.call.eval(frame, component.env) if is_call else frame[component.name]
        if self.classes:
            labels = values.data if isinstance(values, CategoricalBox) else values
            return {self.response: self._codes(labels)}
        values = np.asarray(values.eval() if TRIALS in found else values, np.float64)
        if isinstance(family, MultivariateFamily):
            found[TRIALS] = values.sum(axis=1)
        elif self.spec.response_term.is_censored:
            sides = ((LOWER, -1), (UPPER, 1))
            found |= {k: np.where(values[:, 1] == s, values[:, 0], s * np.inf) for k, s in sides}
        elif self._is_bounded:
            found |= {LOWER: values[:, 1], UPPER: values[:, 2]}
        # New data must be finite, so the largest float stands for no bound.
        found = {name: np.nan_to_num(each, nan=np.nan) for name, each in found.items()}
        name = BOUNDED if self._is_bounded else self.response
        return found | {name: values[:, 0] if self._is_wrapped else values}

    def _codes(self, labels: Any) -> Positions:
        labels, levels = np.asarray(labels, dtype=object), self._component.levels
        if unknown := set(labels) - {*levels, *self.classes}:
            raise InputError(
                f"'{self.response}' holds {quoted(map(str, unknown))}, but the model knows only "
                f"{quoted(map(str, levels))}."
            )
        # Whatever is not the success is code 0.
        return pd.Index(self.classes).get_indexer(pd.Index(labels)).clip(0)


def _formula_term(term: Any) -> Any:
    """What gives its columns: ``x``, in ``x | g``."""
    return term.term.expr if isinstance(term, GroupSpecificTerm) else term.term


def _columns(term: Any, frame: pd.DataFrame) -> Matrix:
    return np.asarray(_formula_term(term).eval_new_data(frame), np.float64).reshape(len(frame), -1)


def _groups(term: GroupSpecificTerm, frame: pd.DataFrame) -> Positions:
    try:
        indicators = term.term.factor.eval_new_data(frame)
        if not indicators.any(axis=1).all():
            raise ValueError("Some of its levels are new.")
    except ValueError as error:
        raise InputError(
            f"'{term.name}' has no effect for a group of the new data. {error} For new groups, use "
            "model.predict(fit.to_arviz(), data=data, sample_new_groups=True)."
        ) from None
    return indicators.argmax(axis=1)
