"""Time every model, method, member of a fit, workflow and command, at several sizes."""

import argparse
import json
import logging
import math
import resource
import signal
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from benchmarks.__main__ import duration
from benchmarks.core import write_bytecode
from benchmarks.survey_rows import Row, Steps
from benchmarks.survey_tables import TABLES

REPEATED_BELOW = 1.0
LEGEND = """\
Each row runs in a process of its own. A cell is a warm call, or the only call where that takes
over a second; "over" is more than {limit:g} s of CPU time. "first" is the first call of the
process, late imports included. In brackets is how many times as long the peer takes, in bold below
2. "MB" is the peak memory of the whole process, data and libraries included."""


@dataclass
class Measured:
    """One side of a row: seconds by step (infinite past the limit), or what went wrong."""

    seconds: dict[str, float | str] = field(default_factory=dict)
    first: float = math.nan
    megabytes: float = 0.0


def usages() -> list[resource.struct_rusage]:
    return [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]


def cpu_seconds() -> float:
    return sum(usage.ru_utime + usage.ru_stime for usage in usages())


def run_steps(steps: Steps, start: int, limit: float, clock: Callable[[], float]) -> None:
    """In the row's process: print a line of JSON for each step. The timer's signal ends it."""

    def seconds(call: Callable[[], Any]) -> float:
        signal.setitimer(signal.ITIMER_PROF, limit)
        started = clock()
        call()
        return clock() - started

    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    for prepare in list(steps.values())[start:]:
        signal.setitimer(signal.ITIMER_PROF, limit)
        call, modules = prepare(), len(sys.modules)
        first = best = seconds(call)
        # A call that imported much says little of the next one, so it is given longer.
        if first < REPEATED_BELOW * (3 if len(sys.modules) > modules + 100 else 1):
            best = min(seconds(call) for _ in range(3 if first < 0.05 else 1))
        peak = max(usage.ru_maxrss for usage in usages())
        megabytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
        print(json.dumps([first, best, megabytes]), flush=True)


def measure(place: tuple[int, int], steps: Steps, side: str, grows: bool) -> Measured:
    """Run the steps in a new process, and in another after each one that fails."""
    measured, names = Measured(), list(steps)
    while (start := len(measured.seconds)) < len(names):
        job = json.dumps([*place, side, start])
        command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--job", job]
        process = subprocess.run(command, capture_output=True, text=True)
        for name, line in zip(names[start:], process.stdout.splitlines(), strict=False):
            first, measured.seconds[name], megabytes = json.loads(line)
            measured.megabytes = max(measured.megabytes, megabytes)
            if name == names[0]:
                measured.first = first
        if len(measured.seconds) < len(names):
            name = names[len(measured.seconds)]
            measured.seconds[name] = failure(process)
            if grows or name == names[0]:
                break
    return measured


def failure(process: subprocess.CompletedProcess[str]) -> float | str:
    """What stands in the cell of a step that did not end."""
    if process.returncode == -signal.SIGPROF:
        return math.inf
    if "bayesaudit.errors.InputError" in process.stderr:
        return "refused"
    print(process.stderr, file=sys.stderr)
    return "**failed**"


def cell(ours: float | str | None, theirs: float | str | None = None) -> str:
    if not isinstance(ours, float):
        return ours or ""
    if math.isinf(ours):
        return "**over**"
    if not isinstance(theirs, float):
        return duration(ours)
    if math.isinf(theirs):
        return f"{duration(ours)} (peer over)"
    ratio = theirs / ours
    shown = f"{ratio:,.0f}×" if ratio >= 10 else f"{ratio:.2g}×"
    return f"{duration(ours)} ({shown if ratio >= 2 else f'**{shown}**'})"


def line(place: tuple[int, int], row: Row, columns: list[str], grows: bool) -> list[str]:
    ours = measure(place, row.ours, "ours", grows)
    theirs = measure(place, row.theirs, "theirs", grows)
    cells = [cell(ours.seconds.get(name), theirs.seconds.get(name)) for name in columns]
    return [row.label, cell(ours.first), *cells, f"{ours.megabytes:,.0f}", row.peer]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "-k", action="append", help="only rows whose 'table: label' holds this text; repeatable"
    )
    parser.add_argument("--limit", type=float, default=30, help="CPU seconds for a cell (30)")
    parser.add_argument("--cpu", action="store_true", help="report CPU time, for a busy machine")
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job:
        table, row, side, start = arguments.job
        clock = cpu_seconds if arguments.cpu else time.perf_counter
        run_steps(getattr(TABLES[table].rows[row], side), start, arguments.limit, clock)
        return
    write_bytecode()
    print(f"{LEGEND.format(limit=arguments.limit)}\n")
    for number, table in enumerate(TABLES):
        chosen = {
            (number, position): row
            for position, row in enumerate(table.rows)
            if any(text in f"{table.title}: {row.label}" for text in arguments.k or [""])
        }
        if not chosen:
            continue
        columns = list(dict.fromkeys(name for row in table.rows for name in row.ours))
        header = ["", "first", *columns, "MB", "peer"]
        print(f"### {table.title}\n\n{table.note}\n")
        print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
        for place, row in chosen.items():
            print(f"| {' | '.join(line(place, row, columns, table.grows))} |", flush=True)
        print()


if __name__ == "__main__":
    main()
