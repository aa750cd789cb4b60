"""The kinds of row in the survey, and each one's steps."""

import dataclasses
import functools
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayesaudit as ba
from benchmarks import survey_peers as peers
from benchmarks.survey_cases import CASES, Shape, numbers

type Call = Callable[[], Any]
type Steps = dict[str, Callable[[], Call]]
"""By column: a function that prepares, untimed, the call to time."""


@dataclass(frozen=True)
class Row:
    label: str
    ours: Steps
    peer: str = ""
    theirs: Steps = field(default_factory=dict)


SIZES = {"200 rows": 200, "5,000": 5_000, "50,000": 50_000}
UNTUNED = {
    "100 × 1,000": Shape(100, 1_000),
    "5,000 × 2,000": Shape(5_000, 2_000),
    "20,000 rows, 1,000 levels": Shape(20_000, 1, 1_000),
    "5,000 × 50": Shape(5_000, 50),
    "5,000 × 4, 30 groups": Shape(5_000, 4, 30),
}


def shape_of(name: str, rows: int) -> Shape:
    """Models with a covariance matrix for each group have fewer columns."""
    return Shape(rows, 4 if "mixture" in name or name == "Gaussian classifier" else 10)


@functools.cache
def folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def scratch(name: str) -> Path:
    return Path(folder().name) / name


def steps(call: Callable[[Shape, Any], Any], name: str, shapes: dict[str, Shape]) -> Steps:
    """``call`` on the case's data, at each shape."""

    def prepare(shape: Shape) -> Call:
        return functools.partial(call, shape, CASES[name].data(shape))

    return {column: functools.partial(prepare, shape) for column, shape in shapes.items()}


def at_sizes(name: str, most: int = 3) -> dict[str, Shape]:
    return {column: shape_of(name, rows) for column, rows in list(SIZES.items())[:most]}


def fit_row(label: str, name: str, method: str, shapes: dict[str, Shape]) -> Row:
    def fit(shape: Shape, data: Any) -> Any:
        return ba.fit(CASES[name].model(shape), data, method=method, seed=0)

    peer = peers.of_fit(name, method)
    return Row(label, steps(fit, name, shapes), peer.name, steps(peer.run, name, shapes))


def untuned_row(name: str, method: str, shape: str) -> Row:
    shapes = {"small": shape_of(name, 200), "at the shape": UNTUNED[shape]}
    return fit_row(f"{name}, {method}, {shape}", name, method, shapes)


MEMBERS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "summary": lambda fit, data, new: fit.summary(),
    "log_evidence": lambda fit, data, new: fit.log_evidence(),
    "loo": lambda fit, data, new: fit.loo(),
    "predict": lambda fit, data, new: fit.predict(new),
    "log_density": lambda fit, data, new: fit.log_density(data),
    "to_arviz": lambda fit, data, new: fit.to_arviz(),
    "save": lambda fit, data, new: fit.save(scratch("fit.nc")),
    "to_html": lambda fit, data, new: fit.to_html(scratch("fit.html")),
}


def member_row(name: str, method: str, size: int | str) -> Row:
    """Each member, of a copy of the fit that has remembered nothing."""
    shape = UNTUNED[size] if isinstance(size, str) else shape_of(name, size)
    data = functools.cache(lambda: CASES[name].data(shape))

    def fit() -> Any:
        return ba.fit(CASES[name].model(shape), data(), method=method, seed=0)

    fitted = functools.cache(fit)

    def prepare(member: Callable[[Any, Any, Any], Any]) -> Call:
        held, rows = fitted(), data()
        new = rows[0] if isinstance(rows, tuple) else rows
        return lambda: member(dataclasses.replace(held), rows, new)

    each = {column: functools.partial(prepare, member) for column, member in MEMBERS.items()}
    peer, matched = peers.of_members(name, method, shape)
    counterparts = functools.cache(lambda: peer.run(shape, data()))
    theirs: Steps = {column: lambda column=column: counterparts()[column] for column in matched}
    label = f"{name}, {method}, {size if isinstance(size, str) else f'{size:,} rows'}"
    return Row(label, each, peer.name, theirs)


def ridges() -> dict[str, Any]:
    penalties = np.logspace(-2, 2, 5)
    return {f"{lam:g}": ba.LinearRegression(prior=ba.priors.Ridge(lam)) for lam in penalties}


def rivals(model: Any) -> dict[str, Any]:
    if isinstance(model, ba.GaussianMixture):
        return {"2": ba.GaussianMixture(2), "3": model}
    if isinstance(model, ba.LogisticRegression):
        return {"logistic": model, "generative": ba.GaussianClassifier()}
    return {"default": model, "g": ba.LinearRegression(prior=ba.priors.ZellnerG())}


WORKFLOWS: dict[str, Callable[[Any, Any], Any]] = {
    "audit": lambda model, data: ba.audit(model, data, seed=0),
    "compare two": lambda model, data: ba.compare(rivals(model), data, seed=0),
    "cross_validate": lambda model, data: ba.cross_validate(model, data, seed=0),
    "nested_cv of 5": lambda _, data: ba.nested_cv(ridges(), data, loss="squared", seed=0),
    "select": lambda model, data: ba.select(model, data),
    "calibrate": lambda model, data: ba.calibrate(model, data, method="auto", seed=0),
    "fit and sensitivity": lambda model, data: ba.sensitivity(ba.fit(model, data, seed=0)),
}


def workflow_row(workflow: str, name: str, sizes: int | str = 3) -> Row:
    def call(shape: Shape, data: Any) -> Any:
        return WORKFLOWS[workflow](CASES[name].model(shape), data)

    label = f"{workflow}, {name}"
    if isinstance(sizes, str):
        label = f"{label}, {sizes}"
        shapes = {"small": shape_of(name, 200), "at the shape": UNTUNED[sizes]}
    else:
        shapes = at_sizes(name, sizes)
    peer = peers.of_workflow(workflow, name)
    return Row(label, steps(call, name, shapes), peer.name, steps(peer.run, name, shapes))


def network_row() -> Row:
    def prepare(length: int) -> Call:
        rng = np.random.default_rng(0)
        tables: dict[str, Any] = {"v0": np.full(3, 1 / 3)}
        tables |= {f"v{i}": ([f"v{i - 1}"], rng.dirichlet([1] * 3, 3)) for i in range(1, length)}
        return lambda: ba.DiscreteNetwork(tables).query("v0", {f"v{length - 1}": 0})

    each = {column: functools.partial(prepare, SIZES[column]) for column in list(SIZES)[:2]}
    return Row("network, query of a chain with that many variables", each)


def command_row(command: str, most: int = 3) -> Row:
    def python(*words: str) -> None:
        subprocess.run([sys.executable, *words], check=True, capture_output=True, cwd=scratch(""))

    def prepare(words: list[str], rows: int) -> Call:
        predictors, response = numbers(Shape(rows))
        frame = pd.DataFrame(predictors).add_prefix("x").assign(y=response)
        frame.to_csv(scratch("data.csv"), index=False)
        if "fit.nc" in words:
            python("-m", "bayesaudit", "fit", "data.csv", "--formula", "y~.", "--save", "fit.nc")
        return lambda: python(*words)

    def each(*words: str) -> Steps:
        sizes = list(SIZES.items())[:most]
        return {column: functools.partial(prepare, list(words), n) for column, n in sizes}

    ours = each("-m", "bayesaudit", *command.split())
    peer, script = peers.SCRIPTS.get(command.split()[0], ("", ""))
    return Row(f"`{command}`", ours, peer, each("-c", script) if peer else {})
