"""The commands and their options. Nothing heavy is imported, so that help comes at once."""

import argparse
import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from bayesaudit.errors import InputError
from bayesaudit.io.files import path_of
from bayesaudit.io.writing import PAGE, SAVED_FIT

FAMILIES = {
    "linear": "LinearRegression",
    "logistic": "LogisticRegression",
    "gaussian-classifier": "GaussianClassifier",
    "discriminant": "LinearDiscriminant",
}
GLM_FAMILIES = {"linear": "gaussian", "logistic": "bernoulli"} | {
    name: name
    for name in (
        *("student_t", "binomial", "poisson", "negative_binomial", "zero_inflated_poisson"),
        *("gamma", "beta", "ordinal"),
    )
}
_FAMILY_SYNONYMS = {
    **{name.replace("_", "-"): name for name in GLM_FAMILIES},
    "gaussian": "linear",
    "bernoulli": "logistic",
    "categorical": "logistic",
    "generative": "gaussian-classifier",
}
_MAX_COMPONENTS = 1000


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See '{self.prog} --help'.")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"bayesaudit {version('bayesaudit')}")
        parser.exit()


def _family(text: str) -> str:
    name = text.lower().replace("_", "-")
    return _FAMILY_SYNONYMS.get(name, name)


def _names(text: str) -> list[str]:
    """Names between commas. One that holds a comma goes in double quotes."""
    names = [name.strip() for name in next(csv.reader([text], skipinitialspace=True), [])]
    if not names or not all(names):
        raise argparse.ArgumentTypeError(f"expected names between commas, not '{text}'")
    return list(dict.fromkeys(names))


def _counts(text: str) -> list[int]:
    counts: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", part)
        least, most = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= least <= most <= _MAX_COMPONENTS:
            raise argparse.ArgumentTypeError(
                f"expected numbers from 1 to {_MAX_COMPONENTS}, such as 3, 2,4 or 1-6, not '{text}'"
            )
        counts.update(range(least, most + 1))
    return sorted(counts)


def _setting(text: str) -> tuple[str, Any]:
    """``x=1,2`` gives a list, and ``x=1`` one value."""
    name, _, rest = text.partition("=")
    if not (name.strip() and rest.strip()):
        raise argparse.ArgumentTypeError(f"expected a column's values, such as x=1,2, not '{text}'")
    values = _names(rest)
    return name.strip(), values if values[1:] else values[0]


def _option(metavar: str | None, meaning: str, **settings: Any) -> dict[str, Any]:
    shown = {"metavar": metavar} if metavar else {}
    default = " (default: %(default)s)" if settings.get("default") else ""
    return {"help": meaning + default, **shown, **settings}


READING = {
    "--sheet": _option("SHEET", "the name or number of a workbook's sheet"),
    "--decimal": _option("MARK", "'.' or ','", choices=(".", ",")),
    "--separator": _option("MARK", "what stands between the columns"),
    "--missing": _option("WORD", "a missing value; may be repeated", action="append"),
    "--encoding": _option("NAME", "such as utf-8 or cp1252"),
}
_DATA = _option("DATA", "a CSV, TSV, Parquet or xlsx file")
_FILE = _option("FILE", "a fit saved by --save or fit.save")
_FAMILY = _option(
    None,
    "the kind of response, and its model (default: linear; gaussian and bernoulli work too)",
    type=_family,
    choices=[*(GLM_FAMILIES | FAMILIES)],
)
_GLM = {
    "--prior": _option(
        "PRIOR", "such as 'JZS()', or 'x=Normal(0, sd=2)' for each name", action="append"
    ),
    "--link": _option("LINK", "such as probit or cloglog (default: the family's usual one)"),
    "--frequencies": _option("COLUMN", "how many times each row occurs"),
}
_BY = _option(None, "what to rank by (default: %(default)s)", choices=("loo", "evidence", "cv"))
_INTERVAL = _option("P", "the probability between lower and upper", type=float, default=0.95)
_KEEP = _option("A,B", "columns of DATA to write as well", type=_names, default=[])
_SOURCES = {
    "--formula": _option("F", "such as 'y ~ x + (1 | group)', 'y ~ .' or 'y ~ `two words`'"),
    "--model": _option("FILE.py:NAME", "a model in your script, or a function that returns one"),
}
_ONE_MODEL = {"data": _DATA | {"nargs": "?"}, **_SOURCES, "--family": _FAMILY, **_GLM}
_SAVING = {
    "--save": _option("FILE", "save the fit, for predict and report"),
    "--save-rows": _option(None, "put the training rows in the file too", action="store_true"),
}
_RESULTS = {
    "--seed": _option("N", "the same seed gives the same result", type=int),
    "--html": _option("PAGE", "write a self-contained report"),
    "--json": _option(None, "print one JSON object, not text", action="store_true"),
}
_STRICT = {
    "--strict": _option(None, "exit with 1 unless the verdict is trust", action="store_true")
}
_RESULTS |= _STRICT
_DEMO = {
    "--out": _option("DIR", "the folder for the pages", dest="folder", default="bayesaudit-demo"),
    "--seed": _RESULTS["--seed"] | {"default": 0},
}
_FIT = {
    **_ONE_MODEL,
    "--method": _option(
        "M", "exact, nuts, advi, laplace, map, pymc.advi and so on", default="auto"
    ),
    "--draws": _option("N", "a sampler's draws", type=int),
    "--tune": _option("N", "a sampler's warm-up steps", type=int),
    "--chains": _option("N", "a sampler's chains", type=int),
    "--interval": _INTERVAL,
    **_SAVING,
    **_RESULTS,
}
_AUDIT = _ONE_MODEL | {"--methods": _option("A,B", "the methods to audit", type=_names)} | _RESULTS
_COMPARE = {
    "data": _DATA,
    "--formula": _option("F", "give one for each model", action="append", required=True),
    "--family": _FAMILY | _option(None, "repeat it to try each on every formula", action="append"),
    **_GLM,
    "--by": _BY | {"default": "loo"},
    **_RESULTS,
}
_CLUSTER = {
    "data": _DATA,
    "--columns": _option("A,B", "the numeric columns (default: every column)", type=_names),
    "--components": _option("K", "the numbers to try: 3, or 2,4", type=_counts, default="1-6"),
    "--covariance": _option(
        "A,B", "one or more of full, diagonal, spherical and tied", type=_names, default="full"
    ),
    "--by": _BY | {"default": "evidence"},
    "--out": _option("CSV", "write each row's cluster and membership probabilities"),
    "--keep": _KEEP,
    **_SAVING,
    **_RESULTS,
}
_PREDICT = {
    "file": _FILE,
    "data": _DATA,
    "--out": _option("CSV", "write here, not to standard output"),
    "--keep": _KEEP,
    "--interval": _INTERVAL,
    "--mean": _option(None, "give the expected response, with no noise", action="store_true"),
    "--loss": _option("CSV", "a loss matrix: a row for each true class, a column for each action"),
    "--reject-below": _option("P", "decide nothing where no class is more probable", type=float),
    "--reject-cost": _option("COST", "decide nothing where no action costs less", type=float),
}
_REPORT = {
    "file": _FILE,
    "--html": _option("PAGE", "the page to write", required=True),
    "--data": _option("DATA", "its training rows, for the checks that need them"),
    **_STRICT,
}
_EFFECTS = {
    **_ONE_MODEL,
    "--fit": _option("FILE", "a saved fit; DATA is then the rows to average over"),
    "--of": _option("A,B", "the columns whose effects to give (default: all)", type=_names),
    "--by": _option("A,B", "give them at each level of these columns", type=_names),
    "--at": _option(
        "X=1,2", "set a column; repeatable", type=_setting, action="append", default=[]
    ),
    "--scale": _option("S", "difference, ratio or odds_ratio", default="difference"),
    "--reference": _option("LEVEL", "compare the other levels with this one alone"),
    "--conditional": _option(None, "adjusted ratios, not marginal ones", action="store_true"),
    "--groups": _option("G", "group effects: auto, own or population", default="auto"),
    "--means": _option(None, "give marginal means, not their contrasts", action="store_true"),
    "--hypothesis": _option("H", "such as 'a - b > 0'; repeatable", action="append"),
    "--method": _FIT["--method"],
    "--interval": _INTERVAL,
    **_RESULTS,
}
_COMMANDS = (
    ("demo", "demo", "fit, audit, compare and cluster the Palmer penguins", _DEMO),
    ("analyses", "fit", "fit one model", _FIT),
    ("answers", "effects", "contrasts, odds ratios, marginal means and hypotheses", _EFFECTS),
    ("analyses", "audit", "measure each method against the exact answer", _AUDIT),
    ("analyses", "compare", "rank several models of one response", _COMPARE),
    ("analyses", "cluster", "choose the number of clusters, and assign the rows", _CLUSTER),
    ("saved_fits", "predict", "predict new rows from a saved fit", _PREDICT),
    ("saved_fits", "report", "write the page of a saved fit", _REPORT),
)


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """The options, with ``run`` naming the module and function that carry out the command."""
    parser = _Parser(
        prog="bayesaudit",
        description="Bayesian fits that are exact where they can be, and audited where not.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module, name, purpose, declared in _COMMANDS:
        description = f"{purpose[0].upper()}{purpose[1:]}."
        command = commands.add_parser(name, help=purpose, description=description)
        command.set_defaults(run=(module, name), shown=(), verdicts={}, strict=False)
        one_of = (
            command.add_mutually_exclusive_group(required=True) if "--model" in declared else None
        )
        for flag, settings in declared.items():
            (one_of if one_of and flag in (*_SOURCES, "--fit") else command).add_argument(
                flag, **settings
            )
        if declared.keys() & {"data", "--data"}:
            reading = command.add_argument_group("reading DATA, where the file is ambiguous")
            for flag, settings in READING.items():
                reading.add_argument(flag, **settings)
    options = parser.parse_args(arguments)
    _check_outputs(options)
    return options


def _check_outputs(options: argparse.Namespace) -> None:
    """Refuse, before any work is done, a file that can't be written or that is an input."""
    given = vars(options)
    if given.get("save_rows") and not given["save"]:
        raise InputError("--save-rows needs --save FILE.")
    inputs = [given.get(name) for name in ("data", "file", "fit", "loss")]
    inputs.append((given.get("model") or "").rpartition(":")[0])
    taken = {path_of(path).resolve() for path in inputs if path}
    for name, output in {"html": PAGE, "save": SAVED_FIT, "out": None}.items():
        if given.get(name) is None:
            continue
        path = path_of(given[name]).resolve()
        if path in taken:
            raise InputError(
                f"--{name} would overwrite '{given[name]}', which this command also uses. "
                "Choose another name."
            )
        if path.is_dir():
            raise InputError(f"--{name} needs a file's name, but '{given[name]}' is a folder.")
        if not path.parent.is_dir():
            raise InputError(f"--{name}: there is no folder '{Path(given[name]).parent}'.")
        if output:
            output.check(given[name])
        taken.add(path)
