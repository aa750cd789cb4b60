"""`Predictor`: what a `pm.Model` says of new values of its `pm.Data`, given draws."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm

from bayesaudit.errors import InputError, quoted
from bayesaudit.formula.encoding import Encoded
from bayesaudit.models import new_data
from bayesaudit.models.distributions.conditional import (
    MOMENTS,
    OrderStatistics,
    Tiled,
    mixed_moments,
)
from bayesaudit.models.distributions.predictive import (
    LabelPredictive,
    NumericPredictive,
    Predictive,
)
from bayesaudit.models.distributions.scale_mixture import ScaleMixture
from bayesaudit.models.layout import Draws, count_draws
from bayesaudit.models.new_data import NewRows
from bayesaudit.models.proportion.trials import Bernoulli
from bayesaudit.models.pymc.likelihood import Likelihood, RowStructure, invalid, structure_of
from bayesaudit.models.pymc.tensors import quietly
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.logspace import log_mean_exp

_BLOCK_CELLS = 1 << 22
_MIN_REPLICATES, _MAX_REPLICATES = 4000, 100_000


@dataclass(frozen=True, eq=False)
class Predictor:
    """It works on copies of the model's graphs, and reads none of the model's rows."""

    model: pm.Model
    structures: tuple[RowStructure, ...]
    point: Draws
    """One valid value of each free variable."""
    values: Mapping[str, Array]
    """What the data held in the fit, where the model may hold something else by now."""

    @classmethod
    def of(
        cls, model: pm.Model, observed: Sequence[str], point: Draws, values: Mapping[str, Array]
    ) -> Self:
        """``values`` hold all the training data and responses."""
        structures = tuple(structure_of(model, name, point, values) for name in observed)
        return cls(model, structures, point, values)

    def __getstate__(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self).items() if name != "_likelihoods"}

    @functools.cached_property
    def _likelihoods(self) -> dict[str, Likelihood]:
        shapes = {name: np.shape(value) for name, value in self.point.items()}
        with quietly():
            return {
                each.response.name: Likelihood(self.model, each, shapes, self.values)
                for each in self.structures
                if not each.obstacle
            }

    @property
    def settings(self) -> set[str]:
        """The data that reach a prediction, and have no entry for each of its rows."""
        return {name for own in self._likelihoods.values() for name in own.settings}

    def encode(self, data: Any, *, response: bool) -> Encoded:
        """The rows of a dict or a table, for the observed variables that it serves."""
        data = new_data.named(data)
        chosen = self._scored(data) if response else self._predicted(data)
        fields = {each.name: each for own in chosen for each in own.predictors}
        settings = {name: value for own in chosen for name, value in own.settings.items()}
        outputs = [own.structure.response for own in chosen]
        self._check_unused(data, settings)
        encoded = new_data.encoded(data, [*fields.values()], outputs, settings, response=response)
        assert isinstance(rows := encoded.rows, NewRows)
        for own in chosen:
            if not (own.structure.is_rowwise or encoded.kept.all()):
                raise InputError(
                    f"Each row of '{own.structure.response.name}' depends on other rows, so none "
                    "may lack a value. Fill the gaps in."
                )
            own.check(self.point, rows.arrays(), len(rows))
        names = tuple(column for each in outputs for column in each.columns)
        return replace(encoded, outputs=names) if names[1:] or self.structures[1:] else encoded

    def predictive(self, draws: Draws, rows: NewRows) -> Predictive:
        """Exact given the draws for a normal or a class; else its quantiles are of replicates."""
        chosen, blocks = self._chosen(rows), self._blocks(draws, rows)
        own, is_single = chosen[0], len(chosen) == 1 and not rows.outputs[0].shape
        if is_single and own.family in ("Bernoulli", "Categorical"):
            return _labels(own, draws, [rows.take(block) for block in blocks])
        outputs: list[tuple[int, Callable[[slice], NumericPredictive]]] = []
        for own in chosen:
            width = math.prod(own.structure.response.shape)
            if own.family == "Normal":
                make: Any = functools.partial(_normal, own, draws)
            else:
                affordable = _BLOCK_CELLS // max(len(rows) * width, 1)
                count = np.clip(affordable, _MIN_REPLICATES, _MAX_REPLICATES)
                make = functools.partial(_replicated, own, draws, int(count))
            # A normal's parameters are too many to keep for more than one block.
            kept = functools.lru_cache(1 if own.family == "Normal" else None)
            outputs.append((width, kept(lambda block, make=make: make(rows.take(block)))))
        return Tiled(blocks, outputs)

    @property
    def n_expected(self) -> int:
        """How many numbers `expected` gives for a row. `InputError` if it gives none."""
        self._check_obstacles(self.structures)
        own, *others = self._likelihoods.values()
        is_known = own.family in ("Normal", "Categorical", *MOMENTS) and own.family != "Cauchy"
        if others or own.structure.response.shape or not (is_known and own.structure.is_rowwise):
            raise InputError(
                "An expected response takes one observed variable, with one number a row, whose "
                "mean has a known form. Declare the mean as a pm.Deterministic, and summarise that."
            )
        if own.family != "Categorical":
            return 1
        point = {name: np.asarray(value)[None] for name, value in self.point.items()}
        count = len(self.values[own.structure.response.name])
        classes = own.parameters(point, self.values, count)[0].shape[-1]
        return 1 if classes == 2 else classes

    def expected(self, draws: Draws, rows: NewRows) -> Array:
        """Shape (draws, n, m): the mean; or each class's probability, and of two the second's."""
        (own,) = self._chosen(rows)
        given = [
            each.astype(np.float64) for each in own.parameters(draws, rows.arrays(), len(rows))
        ]
        if own.family == "Categorical":
            p = given[0][..., int(given[0].shape[-1] == 2) :]
            return np.broadcast_to(p, (count_draws(draws), len(rows), p.shape[-1]))
        with np.errstate(all="ignore"):
            mean = given[0] if own.family == "Normal" else MOMENTS[own.family](*given)[0]
        return np.broadcast_to(mean, (count_draws(draws), len(rows)))[..., None]

    def log_likelihood(self, draws: Draws, rows: NewRows) -> Matrix:
        """Shape (draws, n): of all a row's responses together."""
        given = rows.arrays() | rows.responses()
        return np.sum([own.scores(draws, given, len(rows)) for own in self._chosen(rows)], axis=0)

    def log_density(self, draws: Draws, rows: NewRows) -> Vector:
        """The log of the likelihood's mean over the draws."""
        if not len(rows):
            return np.empty(0)
        blocks = map(rows.take, self._blocks(draws, rows))
        return np.concatenate([log_mean_exp(self.log_likelihood(draws, own), 0) for own in blocks])

    def replicate(self, draws: Draws, rows: NewRows, rng: np.random.Generator) -> Array:
        """Shape (draws, n, m)."""
        parts = [own.replicates(draws, rows.arrays(), len(rows), rng) for own in self._chosen(rows)]
        return np.concatenate(parts, axis=2)

    def _chosen(self, rows: NewRows) -> list[Likelihood]:
        return [self._likelihoods[each.name] for each in rows.outputs]

    def _blocks(self, draws: Draws, rows: NewRows) -> list[slice]:
        if not (len(rows) and all(own.structure.is_rowwise for own in self._chosen(rows))):
            return [slice(0, len(rows))]
        width = max(math.prod(each.shape) for each in rows.outputs)
        return row_blocks(len(rows), width * max(count_draws(draws), _MIN_REPLICATES), _BLOCK_CELLS)

    def _predicted(self, data: Any) -> list[Likelihood]:
        """Those whose predictors are all given, and that are not another's predictor themselves."""
        every = list(self._likelihoods.values())
        ready = [own for own in every if not _lacking(own, data)]
        read = {each.name for own in ready for each in own.predictors}
        for own in every:
            # Or a misspelt predictor would leave only the variables that have none.
            given = {each.name for each in own.predictors if each.keys_in(data)}
            if own not in ready and (given - read or not read):
                raise _missing(own, data)
        if not read:
            self._check_obstacles(self.structures)
        responses = [own.structure.response for own in ready]
        return [
            own
            for own, response in zip(ready, responses, strict=True)
            if read.isdisjoint([response.name, response.alias])
        ] or ready

    def _scored(self, data: Any) -> list[Likelihood]:
        """Those whose responses are given."""
        given = [each for each in self.structures if each.response.keys_in(data)]
        self._check_obstacles(given or self.structures)
        if not given:
            names = quoted(each.response.name for each in self.structures)
            raise InputError(f"This needs the response too. Add {names} to the data.")
        chosen = [self._likelihoods[each.response.name] for each in given]
        for own in chosen:
            if _lacking(own, data):
                raise _missing(own, data)
        return chosen

    def _check_obstacles(self, structures: Sequence[RowStructure]) -> None:
        if not structures:
            raise InputError(
                "The model has no observed variable to predict. Write its likelihood as "
                "pm.CustomDist(..., observed=...), not as a pm.Potential."
            )
        if obstacles := [each.obstacle for each in structures if each.obstacle]:
            raise InputError(obstacles[0])

    def _check_unused(self, data: Any, settings: Mapping[str, Array]) -> None:
        """New values of data that reach only the priors would change nothing."""
        if isinstance(data, pd.DataFrame):
            return
        fields = [each for own in self.structures for each in (*own.fields, own.response)]
        known = {*settings, *(each.name for each in fields), *(each.alias for each in fields)}
        for variable in self.model.data_vars:
            if (name := variable.name) in data and name not in known:
                fitted = self.values.get(name, variable.get_value(borrow=True))
                if not np.array_equal(data[name], fitted):
                    raise InputError(
                        f"New values of '{name}' can't change these predictions: it is not read "
                        "between the parameters and the response. Leave it out, or fit again."
                    )


def _lacking(own: Likelihood, data: Any) -> list[str]:
    return [each.name for each in own.predictors if not each.keys_in(data)]


def _missing(own: Likelihood, data: Any) -> InputError:
    return InputError(
        f"'{own.structure.response.name}' needs new values of {quoted(_lacking(own, data))}, but "
        f"the data hold only {quoted(map(str, data.keys())) or 'nothing'}. Give each pm.Data that "
        "has an entry for each row, under its own name."
    )


def _by_cell(own: Likelihood, rows: NewRows, values: Array) -> Matrix:
    """Shape (draws, cells), from what broadcasts to the variable's own shape."""
    shape = (len(values), len(rows), *own.structure.response.shape)
    return np.broadcast_to(values, shape).reshape(len(values), math.prod(shape[1:]))


def _normal(own: Likelihood, draws: Draws, rows: NewRows) -> ScaleMixture:
    mu, sigma = own.parameters(draws, rows.arrays(), len(rows))
    if not ((sigma > 0).all() and np.isfinite(mu).all()):
        raise invalid(own.structure.response.name, "sigma > 0, and a finite mu")
    means, sds = (_by_cell(own, rows, each).T for each in (mu, sigma))

    def components(at: slice) -> tuple[Matrix, Matrix]:
        return tuple(np.ascontiguousarray(each[at], np.float64) for each in (means, sds))  # type: ignore[return-value]

    return ScaleMixture(len(means), components, np.full(len(mu), 1 / len(mu)))


def _replicated(own: Likelihood, draws: Draws, count: int, rows: NewRows) -> OrderStatistics:
    repeats = -(-count // count_draws(draws))
    # A fixed seed, so that a fit predicts the same each time that it is asked.
    rng, given = np.random.default_rng(0), rows.arrays()
    values = own.replicates(draws, given, len(rows), rng, repeats)
    cells = values.reshape(len(values), values[0].size, 1)
    if own.family not in MOMENTS:
        return OrderStatistics.of(cells, cells.mean(axis=0), cells.std(axis=0))
    parameters = (each.astype(np.float64) for each in own.parameters(draws, given, len(rows)))
    with np.errstate(all="ignore"):
        moments = MOMENTS[own.family](*parameters)
        return OrderStatistics.of(
            cells, *mixed_moments(*(_by_cell(own, rows, each)[..., None] for each in moments))
        )


def _labels(own: Likelihood, draws: Draws, blocks: Sequence[NewRows]) -> LabelPredictive:
    parts = []
    for rows in blocks:
        (p,) = own.parameters(draws, rows.arrays(), len(rows))
        p = np.stack([1 - p, p], axis=-1) if own.family == "Bernoulli" else p
        if not (p >= -1e-12).all():
            raise invalid(own.structure.response.name, "0 <= p <= 1")
        parts.append(np.broadcast_to(p.mean(axis=0).clip(0), (len(rows), p.shape[-1])))
    kind = Bernoulli if own.family == "Bernoulli" else LabelPredictive
    with np.errstate(divide="ignore"):
        return kind(tuple(range(parts[0].shape[1])), np.log(np.concatenate(parts)))
