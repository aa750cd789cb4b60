"""The commands and their options. Nothing heavy is imported, so that help comes at once."""

import argparse
import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from bayesaudit.errors import InputError

FAMILIES = {
    "linear": "LinearRegression",
    "logistic": "LogisticRegression",
    "gaussian-classifier": "GaussianClassifier",
    "discriminant": "LinearDiscriminant",
}
_FAMILY_SYNONYMS = {
    "gaussian": "linear",
    "bernoulli": "logistic",
    "categorical": "logistic",
    "generative": "gaussian-classifier",
}
_MOST_COMPONENTS = 1000


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See '{self.prog} --help'.")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"bayesaudit {version('bayesaudit')}")
        parser.exit()


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """The options, with ``run`` naming the function that carries out the command."""
    parser = _Parser(
        prog="bayesaudit",
        description="Bayesian fits that are exact where they can be, and audited where not.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for run, purpose, declare in (
        ("analyses:demo", "fit, audit, compare and cluster the Palmer penguins", _demo),
        ("analyses:fit", "fit one model", _fit),
        ("analyses:audit", "measure each method against the exact answer", _audit),
        ("analyses:compare", "rank several models of one response", _compare),
        ("analyses:cluster", "choose the number of clusters, and assign the rows", _cluster),
        ("saved_fits:predict", "predict new rows from a saved fit", _predict),
        ("saved_fits:report", "write the page of a saved fit", _report),
    ):
        name = run.partition(":")[2]
        command = commands.add_parser(
            name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}."
        )
        command.set_defaults(run=run)
        declare(command)
    options = parser.parse_args(arguments)
    _check_outputs(options)
    return options


def _demo(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--out",
        dest="folder",
        metavar="DIR",
        default="bayesaudit-demo",
        help="the folder for the pages (default: %(default)s)",
    )
    command.add_argument("--seed", type=int, default=0, help="fixes the result (default: 0)")


def _fit(command: argparse.ArgumentParser) -> None:
    _one_model(command)
    command.add_argument(
        "--method",
        default="auto",
        metavar="M",
        help="auto (the default), exact, nuts, smc, advi, fullrank_advi, laplace, map, ml, ...",
    )
    for name, meaning in (("draws", "draws"), ("tune", "warm-up steps"), ("chains", "chains")):
        command.add_argument(f"--{name}", type=int, metavar="N", help=f"a sampler's {meaning}")
    _interval(command)
    _saving(command)
    _results(command)


def _audit(command: argparse.ArgumentParser) -> None:
    _one_model(command)
    command.add_argument("--methods", type=_names, metavar="A,B", help="the methods to audit")
    _results(command)


def _compare(command: argparse.ArgumentParser) -> None:
    _data(command)
    command.add_argument(
        "--formula", action="append", required=True, metavar="F", help="give one for each model"
    )
    _family(
        command, action="append", help="(default: linear); repeat it to try each on every formula"
    )
    _criterion(command, "loo")
    _results(command)


def _cluster(command: argparse.ArgumentParser) -> None:
    _data(command)
    command.add_argument(
        "--columns", type=_names, metavar="A,B", help="the numeric columns (default: every column)"
    )
    command.add_argument(
        "--components",
        type=_counts,
        default="1-6",
        metavar="K",
        help="the numbers to try, such as 3, 2,4 or 1-6 (the default)",
    )
    command.add_argument(
        "--covariance",
        type=_names,
        default="full",
        metavar="A,B",
        help="full (the default), diagonal, spherical or tied; several are all tried",
    )
    _criterion(command, "evidence")
    _written_rows(command, "write each row's cluster and membership probabilities")
    _saving(command)
    _results(command)


def _predict(command: argparse.ArgumentParser) -> None:
    command.add_argument("file", metavar="FILE", help="a fit saved by --save or fit.save")
    _data(command)
    _written_rows(command, "write here, not to standard output")
    _interval(command)
    command.add_argument(
        "--loss",
        metavar="CSV",
        help="a classifier's loss matrix: a row for each true class, a column for each action",
    )
    command.add_argument(
        "--reject-below",
        type=float,
        metavar="P",
        help="decide nothing where no class is more probable than this",
    )
    command.add_argument(
        "--reject-cost",
        type=float,
        metavar="COST",
        help="decide nothing where every action is expected to cost at least this",
    )


def _report(command: argparse.ArgumentParser) -> None:
    command.add_argument("file", metavar="FILE", help="a fit saved by --save or fit.save")
    command.add_argument("--html", metavar="PAGE", required=True, help="the page to write")
    command.add_argument("--data", help="its training rows, for the checks that need them")
    _reading(command)


def _one_model(command: argparse.ArgumentParser) -> None:
    _data(command, nargs="?")
    source = command.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "--formula", metavar="F", help="such as 'y ~ x + group', 'y ~ .' or 'y ~ `two words`'"
    )
    source.add_argument(
        "--model",
        metavar="FILE.py:NAME",
        help="run your script, and take the model of this name, or that this function returns",
    )
    _family(command, help="linear (the default) predicts numbers; the others, classes")


def _family(command: argparse.ArgumentParser, **options: Any) -> None:
    def family(text: str) -> str:
        name = text.lower().replace("_", "-")
        return _FAMILY_SYNONYMS.get(name, name)

    command.add_argument("--family", type=family, choices=FAMILIES, **options)


def _criterion(command: argparse.ArgumentParser, default: str) -> None:
    command.add_argument(
        "--by",
        choices=("loo", "evidence", "cv"),
        default=default,
        help="rank by leave-one-out score, evidence or cross-validation (default: %(default)s)",
    )


def _interval(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--interval",
        type=float,
        default=0.95,
        metavar="P",
        help="the probability between lower and upper (default: %(default)s)",
    )


def _saving(command: argparse.ArgumentParser) -> None:
    command.add_argument("--save", metavar="FILE", help="save the fit, for predict and report")
    command.add_argument(
        "--save-rows", action="store_true", help="put the training rows in the saved file too"
    )


def _written_rows(command: argparse.ArgumentParser, meaning: str) -> None:
    command.add_argument("--out", metavar="CSV", help=meaning)
    command.add_argument(
        "--keep", type=_names, default=[], metavar="A,B", help="columns of DATA to write as well"
    )


def _results(command: argparse.ArgumentParser) -> None:
    command.add_argument("--seed", type=int, help="the same seed gives the same result")
    command.add_argument("--html", metavar="PAGE", help="write a self-contained report")
    command.add_argument("--json", action="store_true", help="print one JSON object, not text")


def _data(command: argparse.ArgumentParser, **options: Any) -> None:
    command.add_argument("data", metavar="DATA", help="a CSV, TSV, Parquet or xlsx file", **options)
    _reading(command)


def _reading(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("reading DATA, where the file is ambiguous")
    group.add_argument("--sheet", help="the name or number of a workbook's sheet")
    group.add_argument("--decimal", choices=(".", ","), metavar="MARK", help="'.' or ','")
    group.add_argument("--separator", metavar="MARK", help="what stands between the columns")
    group.add_argument(
        "--missing", action="append", metavar="WORD", help="a missing value; may be repeated"
    )
    group.add_argument("--encoding", metavar="NAME", help="such as utf-8 or cp1252")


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
        if not 1 <= least <= most <= _MOST_COMPONENTS:
            raise argparse.ArgumentTypeError(
                f"expected numbers from 1 to {_MOST_COMPONENTS}, such as 3, 2,4 or 1-6, "
                f"not '{text}'"
            )
        counts.update(range(least, most + 1))
    return sorted(counts)


def _check_outputs(options: argparse.Namespace) -> None:
    """Refuse, before any work is done, a file that can't be written or that is an input."""
    given = vars(options)
    if given.get("save_rows") and not given["save"]:
        raise InputError("--save-rows needs --save FILE.")
    inputs = [given.get(name) for name in ("data", "file", "loss")]
    inputs.append((given.get("model") or "").rpartition(":")[0])
    taken = {Path(path).resolve() for path in inputs if path}
    for name in ("html", "save", "out"):
        if given.get(name) is None:
            continue
        path = Path(given[name]).resolve()
        if path in taken:
            raise InputError(
                f"--{name} would overwrite '{given[name]}', which this command also uses. "
                "Choose another name."
            )
        if path.is_dir():
            raise InputError(f"--{name} needs a file's name, but '{given[name]}' is a folder.")
        if not path.parent.is_dir():
            raise InputError(f"--{name}: there is no folder '{Path(given[name]).parent}'.")
        taken.add(path)
