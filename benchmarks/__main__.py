"""Print every benchmark as a row of a Markdown table."""

import argparse
import importlib
import logging
import math
import warnings

from benchmarks.harness import Row

GROUPS = {
    "core": ["core"],
    "mixtures": ["mixtures"],
    "any_model": ["any_model", "calibration"],
    "linear": ["validation", "linear"],
    "classifiers": ["classifiers"],
    "glm": ["ep"],
    "answers": ["answers"],
    "scale": ["scale"],
    "accelerate": ["accelerate"],
    "multilevel": ["multilevel", "multilevel_ml"],
    "gallery": ["gallery"],
}
COLUMNS = ("group", "job", "peer", "peer's time", "ours", "our first call", "ratio", "target", "")


def duration(seconds: float) -> str:
    if math.isnan(seconds):
        return ""
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def line(group: str, row: Row) -> str:
    times = map(duration, (row.theirs.seconds, row.ours.seconds, row.ours.first_seconds))
    ratio = f"{row.ratio:,.0f}×" if row.ratio >= 100 else f"{row.ratio:.3g}×"
    notes = ["met" if row.ratio >= row.target else "**missed**", row.note]
    if row.work != (1.0, 1.0):
        notes.append(f"ESS {row.work[0]:,.0f} and {row.work[1]:,.0f}")
    remark = "; ".join(filter(None, notes))
    return (
        f"| {' | '.join([group, row.job, row.peer, *times, ratio, f'{row.target:g}×', remark])} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; all by default")
    parser.add_argument("-k", default="", help="only jobs whose function name holds this text")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    print(f"| {' | '.join(COLUMNS)} |\n|{'---|' * len(COLUMNS)}")
    for group in arguments.groups or GROUPS:
        for module in GROUPS.get(group, [group]):
            for job in importlib.import_module(f"benchmarks.{module}").JOBS:
                if arguments.k in job.__name__:
                    for row in job():
                        print(line(group, row), flush=True)


if __name__ == "__main__":
    main()
