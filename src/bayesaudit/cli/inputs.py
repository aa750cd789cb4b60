"""From options to data, models and loss matrices."""

import argparse
import contextlib
import runpy
import sys
import traceback
from pathlib import Path
from typing import Any

import pandas as pd

import bayesaudit
from bayesaudit.cli.arguments import FAMILIES, GLM_FAMILIES, READING
from bayesaudit.cli.priors import prior_of
from bayesaudit.errors import InputError, quoted
from bayesaudit.io.files import read
from bayesaudit.models.problem import Model
from bayesaudit.workflows.fitting import library_of


def data_of(options: argparse.Namespace) -> Any:
    """The file named as DATA, not yet read; None if there is none."""
    if options.data is None:
        return None
    return read(options.data, **{flag[2:]: getattr(options, flag[2:]) for flag in READING})


def formula_model(family: str | None, formula: str, options: argparse.Namespace) -> Model:
    """The model of this family, with any ``--link``, ``--frequencies`` and ``--prior``."""
    family, given = family or "linear", {"link": options.link, "frequencies": options.frequencies}
    if options.prior and family == "discriminant":
        raise InputError("--family discriminant takes no --prior. Leave it out.")
    prior = {"prior": prior_of(options.prior)} if options.prior else {}
    if family in FAMILIES and not any(given.values()):
        return getattr(bayesaudit, FAMILIES[family])(formula, **prior)
    if family not in GLM_FAMILIES:
        raise InputError(f"--family {family} takes no --link or --frequencies. Leave them out.")
    return bayesaudit.GLM(formula, family=GLM_FAMILIES[family], **given, **prior)


def model_of(options: argparse.Namespace) -> Any:
    """The model that ``--formula`` or ``--model`` stands for."""
    if options.model is None:
        if options.data is None:
            raise InputError("--formula needs DATA, the file to fit it to.")
        return formula_model(options.family, options.formula, options)
    for name in ("family", "link", "frequencies", "prior"):
        if getattr(options, name):
            raise InputError(f"--{name} goes with --formula. A script's model has its own.")
    script, _, name = options.model.rpartition(":")
    if not (script and name.isidentifier()):
        raise InputError(f"--model takes FILE.py:NAME, such as my.py:model, not '{options.model}'.")
    if not Path(script).is_file():
        raise InputError(f"There is no script '{script}'.")
    return _scripted_model(Path(script), name)


def loss_of(path: str) -> pd.DataFrame:
    """A loss matrix whose first column names the true classes, and whose header the actions."""
    try:
        cells = pd.read_csv(
            path,
            sep=None,
            engine="python",
            header=None,
            dtype=str,
            na_filter=False,
            encoding="utf-8-sig",
        ).map(lambda cell: str(cell).strip())
    except OSError:
        raise
    except Exception as error:  # The reader's errors have no common class.
        raise InputError(f"--loss: '{path}' is not a UTF-8 CSV file: {error}") from error
    return pd.DataFrame(cells.iloc[1:, 1:].to_numpy(), [*cells.iloc[1:, 0]], [*cells.iloc[0, 1:]])


def _scripted_model(script: Path, name: str) -> Any:
    # As under `python FILE.py`, it can import its neighbours; but its main block does not run.
    sys.path.insert(0, str(script.resolve().parent))
    arguments, sys.argv = sys.argv, [str(script)]
    try:
        with contextlib.redirect_stdout(sys.stderr):
            defined = runpy.run_path(str(script), run_name=script.stem)
            model = defined.get(name)
            model = model() if callable(model) and not _is_model(model) else model
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f" at line {frame.lineno}" for frame in frames if frame.filename == str(script)]
        where = lines[-1] if lines else ""
        raise InputError(f"'{script}' failed{where}: {type(error).__name__}: {error}") from error
    finally:
        sys.argv = arguments
    if not _is_model(model):
        found = [other for other, value in defined.items() if _is_model(value)]
        remedy = f"Its models are {quoted(found)}." if found else "Define one at its top level."
        raise InputError(
            f"'{script}' has no model '{name}', and no such function that returns one. {remedy}"
        )
    return model


def _is_model(value: Any) -> bool:
    return isinstance(value, Model) or bool(library_of(value))
