"""What each model scores, and whether those scores compare."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.data.dataset import Dataset
from bayesaudit.errors import InputError, quoted
from bayesaudit.formula.design import Design
from bayesaudit.formula.evaluation import Scope, inverted
from bayesaudit.formula.rows import Rows, copies_of
from bayesaudit.io.inputs import table_of
from bayesaudit.models.glm.families import FAMILIES
from bayesaudit.models.glm.model import GLM
from bayesaudit.models.problem import Problem
from bayesaudit.models.proportion.model import Proportion
from bayesaudit.numerics.arrays import Array, Mask, Positions, Vector
from bayesaudit.workflows.fitting import is_pymc_model


@dataclass(frozen=True, eq=False)
class Outcome:
    """What a model scores."""

    count: int
    columns: tuple[str, ...]
    written: tuple[str, ...]
    """The same as the formula writes them: ``log(y)`` for ``y``."""
    classes: tuple[Any, ...] = ()
    values: Array | None = None
    """Shape (n, m), as modelled. None for a loaded fit."""
    index: pd.Index | None = None
    log_jacobian: Vector | None = None
    design: Design | None = None
    is_discrete: bool = False
    """Whether it gives probabilities of whole numbers, which may stand for classes."""
    find_atoms: Callable[[], Mask | None] = lambda: None
    """`Problem.atoms`, which is called only if it is needed."""
    frequencies: Vector | None = None

    @classmethod
    def of(cls, problem: Problem) -> Outcome:
        """That of a model bound to its rows."""
        design = problem.design
        if problem.dataset is None:
            outcome = cls(problem.n_rows, problem.outcome, design.responses, design.classes)
            if (atoms := problem.atoms()) is not None:
                outcome = replace(outcome, is_discrete=bool(atoms.all()))
        else:
            outcome = cls.of_dataset(problem.dataset, problem.outcome)
        return replace(outcome, find_atoms=problem.atoms).under(problem.model)

    @classmethod
    def of_dataset(cls, dataset: Dataset, columns: tuple[str, ...] | None = None) -> Outcome:
        """One pass over a large file, which keeps the responses alone."""
        design = dataset.design
        values, indices, jacobians, frequencies = zip(
            *map(_response_of, dataset.blocks()), strict=True
        )
        return cls(
            sum(map(len, values)),
            columns or design.response_columns,
            design.responses,
            design.classes,
            np.concatenate(values),
            indices[0].append(list(indices[1:])) if len(indices) > 1 else indices[0],
            None if jacobians[0] is None else np.concatenate(jacobians),
            design,
            frequencies=None if frequencies[0] is None else np.concatenate(frequencies),
        )

    def under(self, model: Any) -> Outcome:
        """The same rows, as this model reads them."""
        if isinstance(model, GLM):
            atoms = np.full(self.count, FAMILIES[model.family].response != "number")
            return replace(self, is_discrete=bool(atoms[0]), find_atoms=lambda: atoms)
        observed = model.observed_RVs if is_pymc_model(model) else []
        is_discrete = isinstance(model, Proportion) or any("int" in each.dtype for each in observed)
        return replace(self, is_discrete=True) if is_discrete else self

    @property
    def copies(self) -> Positions | None:
        """See `copies_of`. None where there are no frequencies."""
        return None if self.frequencies is None else copies_of(self.frequencies)

    @property
    def is_of_classes(self) -> bool:
        """Whether it scores labels, or trials."""
        is_binary = self.is_discrete and (self.values is None or np.isin(self.values, (0, 1)).all())
        return bool(self.classes or is_binary)

    def has_values_of(self, other: Outcome) -> bool:
        """Whether the two model the same numbers or labels, whatever they call them."""
        if self.values is None or other.values is None:
            return self.written == other.written
        if self.values.shape != other.values.shape:
            return False
        if self.classes and other.classes:
            places = pd.Index(other.classes).get_indexer(pd.Index(self.classes))
            return np.array_equal(places[self.values.astype(np.intp)], other.values)
        # A transform worked out by the user may differ from ours in the last digit.
        slack = 4 * np.spacing(np.abs(self.values))
        return bool((np.abs(self.values - other.values) <= slack).all())

    def has_rows_of(self, other: Outcome) -> bool:
        """Whether two ways of writing the same columns rest on the same rows, if that is known."""
        if self.index is None or other.index is None:
            return True
        ours, theirs = self._raw(), other._raw()
        if ours is None or theirs is None:
            return self.index.equals(other.index)
        return np.allclose(ours, theirs, rtol=1e-9, atol=1e-9 * np.abs(ours).max())

    def _raw(self) -> Array | None:
        """The columns themselves, by name; None if a transform also reads another column."""
        assert self.values is not None
        columns = list(self.values.T)
        if self.design is not None and self.written != self.columns:
            nodes = self.design.response_nodes
            if self.classes or any(len(set(node.variables)) > 1 for node in nodes):
                return None
            scope = Scope(table_of(pd.DataFrame(index=self.index)), None, self.design.state)
            try:
                columns = [
                    inverted(scope, *each)
                    for each in zip(nodes, self.columns, columns, strict=True)
                ]
            except InputError:
                return None
        is_complete = len(columns) == len(self.columns)
        return np.array(columns)[np.argsort(self.columns)] if is_complete else None


def _response_of(rows: Rows) -> tuple[Array, pd.Index, Vector | None, Vector | None]:
    return rows.observed.copy(), rows.index, rows.log_jacobian, rows.frequencies


def unlike_measures(outcomes: Mapping[Hashable, Outcome]) -> str | None:
    """Why the models' log scores do not compare, if one gives a probability and one a density."""
    found = {name: each.find_atoms() for name, each in outcomes.items() if len(outcomes) > 1}
    if all(own is None for own in found.values()):
        return None  # `common_scale` keeps classifiers apart from regressions.
    atoms = {
        name: np.full(each.count, bool(each.classes) or each.is_discrete)
        if (own := found[name]) is None
        else own
        for name, each in outcomes.items()
    }
    first, *others = atoms
    for name in others:
        if (differ := atoms[first] != atoms[name]).any():
            row = differ.argmax()
            discrete, continuous = (first, name) if atoms[first][row] else (name, first)
            return (
                f"In {np.count_nonzero(differ):,} of {len(differ):,} rows, '{discrete}' gives a "
                f"probability where '{continuous}' gives a density, and the two are not on one "
                "scale. Use families of counts for all, or of continuous numbers for all. "
                "Censor both alike, or give both the same hurdle; for counts, round the "
                "continuous one, as in pm.CustomDist('y', mu, sd, dist=lambda mu, sd, size: "
                "pm.math.round(pm.Normal.dist(mu, sd, size=size)), observed=y). Or compare with "
                "by='cv' and loss='squared'."
            )
    return None


def common_scale(outcomes: Mapping[Hashable, Outcome]) -> dict[Hashable, Vector]:
    """Check that the models score the same thing. Returns the log Jacobians that must be added."""
    (first_name, first), *others = outcomes.items()
    is_one_scale = True
    for name, other in others:
        pair = f"'{first_name}' and '{name}'"
        has_same_columns = set(first.columns) == set(other.columns)
        are_discrete = all(each.classes or each.is_discrete for each in (first, other))
        if first.is_of_classes != other.is_of_classes and not are_discrete:
            raise InputError(
                f"{pair} can't be compared: one gives probabilities of classes, and the other a "
                "density of numbers. Use classifiers for all, or regressions for all."
            )
        is_as_long = first.count == other.count
        repeats = [1 if each.frequencies is None else each.frequencies for each in (first, other)]
        if is_as_long and np.any(repeats[0] != repeats[1]):
            raise InputError(
                f"{pair} count the rows differently, so their scores can't be compared. Give "
                "every model the same frequencies, as ba.GLM takes them."
            )
        if is_as_long and (first is other or first.has_values_of(other)):
            continue
        if are_discrete and has_same_columns and bool(first.classes) != bool(other.classes):
            raise InputError(
                f"{pair} can't be compared: one reads the response as classes, and the other as "
                "counts. Number the classes 0, 1, 2, … without gaps, on the same rows."
            )
        if not has_same_columns:
            raise InputError(
                f"{pair} model different responses ({quoted(first.written)} against "
                f"{quoted(other.written)}), so their scores can't be compared. Give all the same "
                "response; a transform of it, such as log(y), belongs in the formula."
            )
        if not is_as_long or first.written == other.written or not first.has_rows_of(other):
            counts = f"{first.count:,} and {other.count:,} rows"
            how = "the responses differ" if is_as_long else counts
            raise InputError(
                f"{pair} were not fitted on the same rows ({how}). Pass the models and the data, "
                "not fits; or give each pm.Model the same observations in the same order."
            )
        is_one_scale &= set(first.written) == set(other.written)
    if is_one_scale:
        return {}
    for name, outcome in outcomes.items():
        if outcome.values is None and outcome.written != outcome.columns:
            raise InputError(f"The Jacobian of '{name}' needs its rows. Pass them as data.")
    return {
        name: outcome.log_jacobian
        for name, outcome in outcomes.items()
        if outcome.log_jacobian is not None
    }
