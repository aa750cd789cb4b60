"""What a formula has learned from the training rows: enough to encode any others alike."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError
from bayesaudit.formula import coding
from bayesaudit.formula.bases import Bounded
from bayesaudit.formula.coding import Block, CodedFactor
from bayesaudit.formula.effects import Effect, effects_of
from bayesaudit.formula.encoding import Encoded, log_jacobian, model_matrix, positive_weights
from bayesaudit.formula.evaluation import Scope, Use, complete, inverted, uses
from bayesaudit.formula.expressions import Column, Node, Stateful, Trials, labelled_column
from bayesaudit.formula.multilevel import (
    RandomEffects,
    has_trials,
    multilevel_parts,
    random_effects,
)
from bayesaudit.formula.parser import Formula, GroupSource, Term
from bayesaudit.formula.rows import Coding, Rows
from bayesaudit.formula.transforms import State
from bayesaudit.io.columns import DataTable, FiniteMatrix
from bayesaudit.io.inputs import Data, table_of, whole
from bayesaudit.io.labels import Level
from bayesaudit.io.selection import ColumnSelection
from bayesaudit.numerics.arrays import Array, Mask, Matrix, slices_of


@dataclass(frozen=True, eq=False)
class Design:
    """Plain data throughout. Factors are kept as text, and checked again whenever they are read."""

    kind: str
    response_sources: tuple[str, ...]
    term_sources: tuple[Term, ...]
    has_intercept: bool
    response_columns: tuple[str, ...] = ()
    """The column behind each response: ``y`` for ``log(y)``. A response that is not a one-to-one
    function of one column stands for itself, so that it compares only with the same response."""
    classes: tuple[Level, ...] = ()
    levels: dict[str, tuple[Level, ...]] = field(default_factory=dict)
    """For each categorical factor."""
    state: dict[str, State] = field(default_factory=dict)
    """For each transform and basis: its centres, scales and knots."""
    weights: str | None = None
    is_positional: bool = False
    """Whether the model names no columns, so that an array's columns are taken in order."""
    times: dict[str, str] = field(default_factory=dict)
    """``"dates"`` or ``"durations"`` for each column that is counted in days."""
    coding: Coding = "written"
    extra_sources: tuple[str, ...] = ()
    group_sources: tuple[GroupSource, ...] = ()
    group_levels: dict[str, tuple[Level, ...]] = field(default_factory=dict)
    """For each grouping."""
    slope_levels: dict[str, tuple[Level, ...]] = field(default_factory=dict)
    """For each categorical factor before a bar."""
    frequencies: str | None = None
    has_ordered_classes: bool = False
    """Whether the user declared that the classes have an order."""
    booleans: tuple[str, ...] = ()
    """The predictors that hold True and False, and are encoded as 1 and 0."""

    def __getstate__(self) -> dict[str, Any]:
        """A worker is sent the fields alone, and derives the rest again."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    # Names

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The names of the p predictor columns, without the intercept."""
        if self.is_plain and "Intercept" not in self.variables:
            return self.variables
        names = tuple(name for term in self.blocks for each in term for name in coding.names(each))
        taken = Counter((*names, "Intercept") if self.has_intercept else names)
        if len(taken) < taken.total():
            name = taken.most_common(1)[0][0]
            raise InputError(f"Two coefficients would be named '{name}'. Rename that column.")
        return names

    @property
    def coefficients(self) -> tuple[str, ...]:
        """The `columns`, after the intercept if there is one."""
        return ("Intercept",) * self.has_intercept + self.columns

    @property
    def responses(self) -> tuple[str, ...]:
        """The responses as written, such as ``log(y)``."""
        return self.formula.response_names

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns of the data that the predictors read."""
        return self.formula.variables

    @property
    def width(self) -> int:
        """How many numbers a row comes to."""
        return len(self.columns) + len(self.responses)

    @cached_property
    def terms(self) -> dict[str, tuple[int, ...]]:
        """The positions of each term's columns."""
        places = slices_of(sum(map(coding.width, blocks)) for blocks in self.blocks)
        return {
            ":".join(node.text for node in term): tuple(range(own.start, own.stop))
            for term, own in zip(self.term_nodes, places, strict=True)
        }

    # Structure

    @cached_property
    def formula(self) -> Formula:
        sources = self.response_sources, self.term_sources
        return Formula(*sources, self.has_intercept, self.extra_sources, self.group_sources)

    @property
    def is_multilevel(self) -> bool:
        """Whether rows have more than predictors, responses and weights. Only a GLM reads those."""
        formula = self.formula
        return bool(formula.extras or formula.groups or formula.trials or self.frequencies)

    @cached_property
    def slope_designs(self) -> list[Design]:
        """For each group term, the design of what stands before its bar."""
        designs = []
        for group in self.formula.group_terms:
            levels = {text: own for text, own in self.slope_levels.items() if text in group.factors}
            designs.append(
                Design("regression", (), group.terms, group.has_intercept, levels=levels)
            )
        return designs

    @cached_property
    def random_effects(self) -> tuple[RandomEffects, ...]:
        slopes = [each.columns for each in self.slope_designs]
        return random_effects(self.formula, slopes, self.group_levels, self.state)

    @property
    def response_nodes(self) -> tuple[Node, ...]:
        return self.formula.response_nodes

    @property
    def term_nodes(self) -> tuple[tuple[Node, ...], ...]:
        return self.formula.term_nodes

    @cached_property
    def factors(self) -> dict[str, CodedFactor]:
        nodes, may_sum = self.formula.factors.items(), self.coding == "written"
        return {text: CodedFactor.of(node, self.levels.get(text), may_sum) for text, node in nodes}

    @cached_property
    def blocks(self) -> list[list[Block]]:
        terms = [[self.factors[node.text] for node in term] for term in self.term_nodes]
        return coding.blocks(terms, self.has_intercept, self.coding == "indicators")

    @cached_property
    def effects(self) -> list[Effect]:
        return effects_of(chain.from_iterable(self.blocks))

    @cached_property
    def predictor_uses(self) -> dict[Use, None]:
        return uses(self.formula.factors.values(), self.levels) | self.multilevel_uses

    @cached_property
    def multilevel_uses(self) -> dict[Use, None]:
        return uses(self.formula.multilevel_nodes, self.slope_levels)

    @cached_property
    def response_uses(self) -> dict[Use, None]:
        return uses(self.response_nodes, self.responses if self.kind == "classification" else ())

    @cached_property
    def training_uses(self) -> dict[Use, None]:
        weights = {(name, False): None for name in (self.weights, self.frequencies) if name}
        return self.response_uses | self.predictor_uses | weights

    @property
    def is_plain(self) -> bool:
        """Whether each predictor column is a numeric column of the data as it stands."""
        return self.formula.is_bare and not self.levels

    @property
    def shows_columns(self) -> bool:
        """Whether the encoded rows hold all the predictors as they were given."""
        return self.is_plain and not self.is_multilevel

    @property
    def is_untransformed(self) -> bool:
        """Whether the responses need no Jacobian."""
        return self.response_columns == self.responses

    @property
    def is_stateful(self) -> bool:
        """Whether a centre, scale or knot was learned from the rows. Levels do not count."""
        calls = self.formula.calls.values()
        return any(isinstance(node, Stateful) and node.transform.learns for node in calls)

    @property
    def bounded(self) -> dict[Stateful, Bounded]:
        """The bases that were laid over the range of the training rows."""
        return {
            node: node.transform
            for node in self.formula.calls.values()
            if isinstance(node, Stateful)
            and isinstance(node.transform, Bounded)
            and node.transform.learns
        }

    # Other rows

    @cached_property
    def in_days(self) -> Design:
        """The same design, for made-up rows whose dates are already numbers."""
        return replace(self, times={}) if self.times else self

    def selection(self, *, response: bool, is_training: bool = False) -> ColumnSelection:
        """The columns to read from a file."""
        read = self.training_uses if response else self.predictor_uses
        names = tuple(dict.fromkeys(name for name, _ in read))
        labelled = [(self.formula.factors[text], levels) for text, levels in self.levels.items()]
        labelled += [(self.response_nodes[0], self.classes)] if self.classes else []
        labelled += [(self.formula.slope_factors[t], own) for t, own in self.slope_levels.items()]
        for text, node in self.formula.groupings.items():
            own = () if node.operands[1:] else self.group_levels[text]
            labelled = [(operand, own) for operand in node.operands] + labelled
        known = {name: levels for node, levels in labelled if (name := labelled_column(node))}
        # Weights and trials are optional at prediction. The array-fitted take columns of any name.
        has_optional = self.weights is not None or self.formula.trials is not None
        takes_all = self.is_positional or (has_optional and not response)
        return ColumnSelection(
            names, takes_all, known, keeps_empty_rows=not response, is_training=is_training
        )

    def table(self, loaded: Any) -> DataTable:
        """Data in memory, with unnamed columns named as they were in training."""
        if not self.is_positional:
            return table_of(loaded)
        if self.kind == "values":
            return table_of(loaded, self.responses)
        return table_of(loaded, self.variables, self.responses)

    def encode(self, data: Data, *, response: bool, keep_missing: bool = False) -> Encoded:
        """The rows of ``data`` that have every value needed, on the training design.

        With ``keep_missing``, the row stays, with NaN in just the columns that need the value.
        """
        table = self.table(whole(data, self.selection(response=response)))
        lacks_y = self.is_positional and self.kind != "values" and self.responses[0] not in table
        if response and lacks_y:
            raise InputError("This needs the response too. Pass the data as (X, y).")
        return self.encode_table(table, response=response, keep_missing=keep_missing)

    def encode_table(
        self, table: DataTable, *, response: bool = True, keep_missing: bool = False
    ) -> Encoded:
        """As `encode`, for columns that are already named."""
        kept = self.usable(table, response=response, predictors=not keep_missing)
        self.check_times(table, self.training_uses if response else self.predictor_uses)
        scope, observed, jacobian, view = Scope(table, kept, self.state), None, None, None
        if plain := self._plain_predictors(table):
            predictors, view = scope.keep(plain[0]), plain[1]
        else:
            predictors = self._model_matrix(scope, keep_missing)
        if response and (plain := self._plain_response(table)):
            observed, view = scope.keep(plain[0]), plain[1]
        elif response:
            observed = np.array(
                [self._response(scope, node) for node in self.response_nodes], float
            ).T
        name = self._weights_in(table, response)
        weights = None if name is None else positive_weights(scope, name)
        if response and not self.is_untransformed:
            jacobian = log_jacobian(scope, self.response_nodes, self.response_columns)
        parts = self._multilevel_parts(scope, response) if self.is_multilevel else {}
        rows = Rows(predictors, observed, scope.index, weights, jacobian, **parts)
        if kept is None:
            return Encoded(rows, table.index, np.ones(len(table), bool), view)
        return Encoded(rows, table.index, kept)

    def usable(
        self, table: DataTable, *, response: bool = True, predictors: bool = True
    ) -> Mask | None:
        """The rows that have every value needed, or None if all do."""
        needed: dict[Use, None] = {}
        if response and not self._plain_response(table):
            needed |= self.response_uses
        if (weights := self._weights_in(table, response)) is not None:
            needed[weights, False] = None
        if predictors and not self._plain_predictors(table):
            needed |= self.predictor_uses
        needed |= self.multilevel_uses
        if response and self.frequencies:
            needed[self.frequencies, False] = None
        if (trials := self.formula.trials) and has_trials(trials, table):
            needed |= uses([trials.total], ())
        table.require(name for name, _ in needed)
        return complete(table, needed)

    def _model_matrix(self, scope: Scope, keep_missing: bool = False) -> Matrix:
        return model_matrix([*chain.from_iterable(self.blocks)], scope, self.levels, keep_missing)

    def _multilevel_parts(self, scope: Scope, response: bool) -> dict[str, Array]:
        slopes = [each._model_matrix(scope) for each in self.slope_designs]
        return multilevel_parts(
            self.formula, scope, slopes, self.group_levels, self.frequencies, response=response
        )

    def _weights_in(self, table: DataTable, response: bool) -> str | None:
        """Weights are optional at prediction."""
        return self.weights if self.weights and (response or self.weights in table) else None

    def _plain_predictors(self, table: DataTable) -> FiniteMatrix | None:
        return table.matrix(self.variables) if self.is_plain else None

    def _plain_response(self, table: DataTable) -> FiniteMatrix | None:
        return table.matrix(self.responses) if self.kind == "values" else None

    def _response(self, scope: Scope, node: Node) -> Array:
        if isinstance(node, Trials):
            return np.rint(scope.modelled(node.operands[0]))
        is_class = self.kind == "classification"
        return scope.codes(node, self.classes) if is_class else scope.modelled(node)

    def check_times(self, table: DataTable, needed: dict[Use, None]) -> None:
        """A year is not a number of days, nor the reverse."""
        found = table.time_kinds(needed)
        for name in found | self.times:
            given, known = found.get(name, "numbers"), self.times.get(name, "numbers")
            if (
                given != known
                and (name, False) in needed
                and not np.isnan(table.numbers(name)).all()
            ):
                raise InputError(
                    f"Column '{name}' holds {given}, but the model was fitted on {known}. "
                    "Convert it."
                )

    def with_response(self, data: Any, values: Matrix, *, is_training: bool = True) -> Any:
        """A copy of ``data`` whose usable rows have these responses, shaped (n, m).

        New rows are usable without a response. Its columns are added, or X becomes (X, y).
        """
        selection = self.selection(response=is_training, is_training=is_training)
        loaded = whole(data, replace(selection, takes_all=True))
        if self.is_positional and self.kind != "values" and not isinstance(loaded, tuple):
            blank = np.zeros((len(loaded), len(self.responses)))
            y: Any = blank[:, 0] if len(self.responses) == 1 else blank
            if isinstance(loaded, pd.DataFrame):
                y = pd.DataFrame(blank, loaded.index, self.responses).squeeze(axis="columns")
            return self.with_response((loaded, y), values, is_training=is_training)
        table = self.table(loaded)
        encoded = self.encode_table(table, response=is_training)
        holder = loaded[1] if isinstance(loaded, tuple) else loaded
        offset = len(table.names) - holder.shape[1]
        frame = pd.DataFrame(holder, copy=True)
        scope = Scope(table, encoded.kept, self.state)
        drawn = np.reshape(values, (len(encoded.rows), len(self.responses))).T
        parts = list(zip(self.response_nodes, self.response_columns, drawn, strict=True))
        if trials := self.formula.trials:
            total = 1 if encoded.rows.trials is None else encoded.rows.trials
            both = zip(trials.operands, (drawn[0], total - drawn[0]), strict=True)
            parts = [(n, n.text, own) for n, own in both if isinstance(n, Column)] or parts
        if self.classes and (name := labelled_column(self.response_nodes[0])):
            parts = [(Column(name), name, drawn[0])]
        for node, name, own in parts:
            column = inverted(scope, node, name, own)
            if self.classes:
                column = pd.Series(self.classes).to_numpy()[column.astype(np.intp)]
            if name in table:
                frame.isetitem(list(table.names).index(name) - offset, encoded.spread(column))
            else:
                frame[name] = encoded.spread(column)
        given = data[1] if isinstance(loaded, tuple) else data
        result: Any = frame if isinstance(holder, pd.DataFrame) else frame.to_numpy(copy=True)
        if isinstance(given, pd.Series) and frame.shape[1] == 1:
            result = frame.iloc[:, 0].rename(given.name)
        elif isinstance(result, np.ndarray):
            result = result.reshape(np.shape(given))
        return (data[0], result) if isinstance(loaded, tuple) else result
