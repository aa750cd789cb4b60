"""What a saved fit says of its `pm.Model`, and the check of a model against that."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import pymc as pm
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors

from bayesaudit.errors import InputError, quoted
from bayesaudit.models.layout import Draws, Layout
from bayesaudit.models.pymc.likelihood import RowStructure
from bayesaudit.models.pymc.predictor import Predictor
from bayesaudit.models.pymc.signature import Digests, digest, signature
from bayesaudit.models.pymc.tensors import Tensor, quietly
from bayesaudit.models.state import State
from bayesaudit.numerics.arrays import Array


def described(predictor: Predictor, layout: Layout, counts: Collection[int]) -> State:
    """Digests and names. ``counts`` are the observed variables' numbers of rows."""
    model, values = predictor.model, predictor.values
    observed = [each.response.name for each in predictor.structures]
    row_data = [
        variable.name
        for variable in model.data_vars
        if variable.name in values and not set(counts).isdisjoint(values[variable.name].shape)
    ]
    # One variable's rows may be as many as another's groups, whose data must stay as they are.
    row_data = [name for name in row_data if name not in predictor.settings]
    row_data += [dim for dim in model.dim_lengths if dim in values and int(values[dim]) in counts]
    names = [*(each.name for each in layout.variables), *observed]
    names += [each.name for each in model.potentials]
    digests = signature(model, values, _variables(model, row_data))
    return {
        "signature": {name: digests[name] for name in names if name in digests},
        "parameters": list(predictor.point),
        "row_data": row_data,
        "data": _data_digest(model, row_data, observed, values),
        "observed": predictor.structures,
        "pymc": pm.__version__,
    }


def revealing(
    predictor: Predictor, shapes: Mapping[str, tuple[int, ...]], counts: Collection[int]
) -> set[str]:
    """The derived variables from which rows could be worked out, as x can be from a + b·x."""
    model = predictor.model
    fitted = [*(model.named_vars[name] for name in predictor.point), *model.observed_RVs]
    # A lag or a difference is a little shorter than the rows.
    least = max(min(counts, default=0) // 2, 2)

    def holds_rows(part: Tensor) -> bool:
        if isinstance(part, SharedVariable):
            return math.prod(getattr(part.get_value(borrow=True), "shape", ())) >= 2
        size = math.prod(getattr(part.data, "shape", ())) if isinstance(part, Constant) else 0
        return size >= least or part in model.observed_RVs

    return {
        each.name
        for each in [*model.deterministics, *model.free_RVs]
        if math.prod(shapes.get(each.name, ())) >= least
        and any(map(holds_rows, ancestors([each], fitted)))
    }


def checked(model: pm.Model, description: State, layout: Layout, draws: Draws) -> Predictor:
    """The model's predictor; `InputError` unless it is the model that was described."""
    saved = description["signature"]
    found = signature(model, {}, _variables(model, description["row_data"]))
    own = [each.name for each in [*model.basic_RVs, *model.potentials]]
    if lacking := [name for name in saved if name not in found]:
        raise _another(f"it has no {quoted(lacking)}")
    if added := [name for name in own if name not in saved]:
        raise _another(f"it also has {quoted(added)}")
    if changed := [name for name in saved if found[name] != saved[name]]:
        fault = f"the distribution, formula or constants of {quoted(changed)} differ"
        if description["pymc"] != pm.__version__:
            fault += (
                f", or PyMC {pm.__version__} builds them otherwise than {description['pymc']} did, "
                "in which case use ba.from_pymc(model, ba.load(path).to_arviz())"
            )
        raise _another(fault)
    point = {name: draws[name][0] for name in description["parameters"]}
    with quietly():
        shapes = model.eval_rv_shapes()
    for variable in layout.variables:
        if (name := variable.name) not in point:
            continue
        if (shape := tuple(map(int, shapes[name]))) != point[name].shape:
            raise _another(f"'{name}' has shape {shape}, and its draws {point[name].shape}")
        for dim in variable.dims:
            labels = model.coords.get(dim)
            if labels is not None and [*map(str, labels)] != [*map(str, layout.coords[dim])]:
                raise _another(f"the coords of '{dim}', which label '{name}', differ")
    structures = tuple(RowStructure.restored(**each) for each in description["observed"])
    # Whatever has no rows is as it was, and must stay so if the model is given other values.
    values = {each.name: each.get_value() for each in model.data_vars if hasattr(each, "get_value")}
    return Predictor(model, structures, point, values)


def holds_training_data(model: pm.Model, description: State) -> bool:
    """Whether a `checked` model has the very rows that it was fitted on."""
    observed = [each["response"]["name"] for each in description["observed"]]
    return _data_digest(model, description["row_data"], observed, {}) == description["data"]


def _variables(model: pm.Model, names: Collection[str]) -> list[Tensor]:
    known = {**model.dim_lengths, **model.named_vars}
    return [known[name] for name in names if name in known]


def _data_digest(
    model: pm.Model,
    row_data: Collection[str],
    observed: Collection[str],
    values: Mapping[str, Array],
) -> str:
    responses: list[Any] = [model.rvs_to_values[model.named_vars[name]] for name in observed]
    return digest(*map(Digests({}, values), [*_variables(model, row_data), *responses]))


def _another(fault: str) -> InputError:
    return InputError(
        f"model is not the one that this fit was made on: {fault}. Only its rows may differ. "
        "Pass that model, or fit this one."
    )
