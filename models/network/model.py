"""A Bayesian network of discrete variables, and the questions that it answers."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesaudit.errors import InputError, quoted, suggestion
from bayesaudit.models.network.tables import ConditionalTable, read_tables
from bayesaudit.numerics.arrays import Array
from bayesaudit.numerics.sum_product import LogFactor, contract, each_marginal

if TYPE_CHECKING:
    import pymc as pm

type Given = Mapping[str, Hashable] | pd.Series | None
type WrittenTable = Mapping[Any, Any] | pd.DataFrame | ArrayLike | tuple[str | Sequence[str], Any]


@dataclass(frozen=True, eq=False, init=False, repr=False)
class DiscreteNetwork:
    """A Bayesian network of discrete variables, solved exactly by sum-product.

    Parameters
    ----------
    tables : dict
        Gives each variable's name its distribution, in one of these forms:

        - without parents, ``{state: probability}`` or a Series;
        - with parents, ``(parents, {parents' states: {state: probability}})``;
        - a DataFrame with a column for each state, whose index is named after the parents;
        - an array, or ``(parents, array)`` with an axis for each parent and a last one for the
          variable, whose states are then 0, 1, ...

    Examples
    --------
    >>> wet = ("rain", {"yes": {"wet": 0.9, "dry": 0.1}, "no": {"wet": 0.2, "dry": 0.8}})
    >>> network = ba.DiscreteNetwork({"rain": {"yes": 0.3, "no": 0.7}, "grass": wet})
    >>> network.query("rain", given={"grass": "wet"}).round(2).to_dict()
    {'yes': 0.66, 'no': 0.34}
    """

    tables: Mapping[str, ConditionalTable]

    def __init__(self, tables: Mapping[str, WrittenTable]) -> None:
        object.__setattr__(self, "tables", read_tables(tables))

    def __repr__(self) -> str:
        return f"DiscreteNetwork of {len(self.tables)} variables: {quoted(self.tables)}"

    def query(self, variables: str | Sequence[str], given: Given = None) -> pd.Series:
        """The joint distribution of some variables, given the observed states of others.

        Parameters
        ----------
        variables : str or list of str
            Those to ask about.
        given : dict or Series, optional
            The observed state of each observed variable.

        Returns
        -------
        Series
            The probability of each combination of states. It can be passed to `decide`.

        Examples
        --------
        >>> network = ba.DiscreteNetwork({"a": [0.5, 0.5], "b": ("a", [[0.9, 0.1], [0.3, 0.7]])})
        >>> network.query("a", given={"b": 0}).round(2).tolist()
        [0.75, 0.25]
        """
        is_list = isinstance(variables, Iterable) and not isinstance(variables, str)
        names = tuple(variables) if is_list else (str(variables),)
        for name in names:
            self._table(name)
        if not names or len(set(names)) < len(names):
            raise InputError(f"Ask about one variable or more, each once, not [{quoted(names)}].")
        observed = self._positions(given)
        factors = self._factors(self._with_ancestors([*names, *observed]), observed, names)
        return self._distribution(names, contract(factors, names), given)

    def marginals(self, given: Given = None) -> dict[str, pd.Series]:
        """Every variable's own distribution, for the cost of a few queries.

        Parameters
        ----------
        given : dict or Series, optional
            The observed state of each observed variable.

        Returns
        -------
        dict of Series
            For each variable, the probability of each state.

        Examples
        --------
        >>> network = ba.DiscreteNetwork({"a": [0.5, 0.5], "b": ("a", [[0.9, 0.1], [0.3, 0.7]])})
        >>> network.marginals()["b"].round(2).tolist()
        [0.6, 0.4]
        """
        observed = self._positions(given)
        _check_possible(self.log_probability(given), given)
        found = dict(each_marginal(self._factors(self.tables, observed, ())))
        found |= {name: self._indicator(name, at).log_values for name, at in observed.items()}
        return {name: self._distribution((name,), found[name], given) for name in self.tables}

    def log_probability(self, given: Given) -> float:
        """The log probability of what was observed.

        Parameters
        ----------
        given : dict or Series
            The observed state of each observed variable.

        Returns
        -------
        float
            Minus infinity where that is impossible.

        Examples
        --------
        >>> network = ba.DiscreteNetwork({"a": [0.5, 0.5], "b": ("a", [[0.9, 0.1], [0.3, 0.7]])})
        >>> round(network.log_probability({"b": 0}), 2)
        -0.51
        """
        observed = self._positions(given)
        factors = self._factors(self._with_ancestors(observed), observed, ())
        return float(contract(factors, ())) if factors else 0.0

    def probability(self, given: Given) -> float:
        """The probability of what was observed.

        Parameters
        ----------
        given : dict or Series
            The observed state of each observed variable.

        Returns
        -------
        float
            For many observations it rounds to zero: use `log_probability`.

        Examples
        --------
        >>> network = ba.DiscreteNetwork({"a": [0.5, 0.5], "b": ("a", [[0.9, 0.1], [0.3, 0.7]])})
        >>> round(network.probability({"b": 0}), 2)
        0.6
        """
        return math.exp(self.log_probability(given))

    def to_pymc(self, given: Given = None) -> pm.Model:
        """The network as a PyMC model.

        Parameters
        ----------
        given : dict or Series, optional
            The observed state of each observed variable.

        Returns
        -------
        pymc.Model
            Categorical variables, whose values are positions among the states.

        Examples
        --------
        >>> network = ba.DiscreteNetwork({"a": [0.5, 0.5], "b": ("a", [[0.9, 0.1], [0.3, 0.7]])})
        >>> [variable.name for variable in network.to_pymc({"b": 0}).free_RVs]
        ['a']
        """
        import pymc as pm
        import pytensor.tensor as pt

        observed = self._positions(given)
        coords = {f"{name}_state": table.states for name, table in self.tables.items()}
        with pm.Model(coords=coords, model=None) as model:
            for name, table in self.tables.items():
                row = pt.constant(table.probabilities)[tuple(model[one] for one in table.parents)]
                pm.Categorical(name, p=row, observed=observed.get(name))
        return model

    def _table(self, name: str) -> ConditionalTable:
        if not isinstance(name, str) or name not in self.tables:
            raise InputError(
                f"The network has no variable {name!r}. {suggestion(name, self.tables)}"
            )
        return self.tables[name]

    def _positions(self, given: Given) -> dict[str, int]:
        """Each observed state, as its position among its variable's states."""
        if given is None:
            return {}
        if not isinstance(given, Mapping | pd.Series):
            raise InputError(f"given must be a dict of variables and their states, not {given!r}.")
        positions = {}
        for name, state in given.items():
            states = self._table(name).states
            if state is pd.NA or not isinstance(state, Hashable) or state not in states:
                raise InputError(
                    f"'{name}' has no state {state!r}. Choose from {list(states)!r}, or leave "
                    "it out of given if it was not observed."
                )
            positions[name] = states.index(state)
        return positions

    def _with_ancestors(self, names: Iterable[str]) -> list[str]:
        """The only variables that matter to a query: all others sum to one."""
        needed = set(names)
        for name in reversed(list(self.tables)):
            if name in needed:
                needed.update(self.tables[name].parents)
        return [name for name in self.tables if name in needed]

    def _factors(
        self, names: Iterable[str], observed: Mapping[str, int], asked: tuple[str, ...]
    ) -> list[LogFactor]:
        """The tables of ``names``, cut down to the observed states."""
        factors = [self._indicator(name, observed[name]) for name in asked if name in observed]
        with np.errstate(divide="ignore"):
            for name in names:
                table = self.tables[name]
                scope = (*table.parents, name)
                part = table.probabilities[tuple(observed.get(one, slice(None)) for one in scope)]
                free = tuple(one for one in scope if one not in observed)
                factors.append(LogFactor(free, np.asarray(np.log(part))))
        return factors

    def _indicator(self, name: str, position: int) -> LogFactor:
        states = np.arange(len(self.tables[name].states))
        return LogFactor((name,), np.where(states == position, 0.0, -np.inf))

    def _distribution(self, names: tuple[str, ...], log_values: Array, given: Given) -> pd.Series:
        _check_possible(log_values.max(), given)
        weights = np.exp(log_values.ravel() - log_values.max())
        levels = [pd.Index(self.tables[name].states, name=name) for name in names]
        index = levels[0] if len(levels) == 1 else pd.MultiIndex.from_product(levels)
        return pd.Series(weights / weights.sum(), index=index, name="probability")


def _check_possible(log_probability: float, given: Given) -> None:
    if log_probability == -math.inf:
        assert given is not None
        evidence = quoted(f"{name}={state}" for name, state in given.items())
        raise InputError(
            f"The evidence {evidence} is impossible: the tables give it probability 0. "
            "Correct the evidence, or the zeros in the tables."
        )
