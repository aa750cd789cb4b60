"""Time every model, method, member of a fit, workflow and command, at several sizes."""

import argparse
import contextlib
import json
import logging
import math
import os
import resource
import signal
import subprocess
import sys
import tempfile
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
CLEAR_LEAD = 4
LEGEND = """\
Each side of a row runs in a process of its own. A cell is our warm call, or our only call where
that takes over a second; "over" is more than {limit:g} s. "first" is the first call of the process,
late imports included. In brackets is how many times as long the peer's warm call takes, in bold
below 2. After ">" it is the peer's time on a smaller input to the left. "MB" is the peak memory of
our whole process, data and libraries included."""


@dataclass
class Measured:
    """One side of a row: seconds by step (infinite past the limit), or what went wrong."""

    seconds: dict[str, float | str | None] = field(default_factory=dict)
    first: float = math.nan
    megabytes: float = 0.0


def run_steps(steps: Steps, wanted: dict[str, float], limit: float, is_peer: bool) -> None:
    """In the row's process: print a line of JSON for each step. The alarm's signal ends it.

    A step is skipped, with ``null``, when an earlier one took the seconds that ``wanted`` gives it.
    """

    def seconds(call: Callable[[], Any]) -> float:
        signal.setitimer(signal.ITIMER_REAL, limit)
        started = time.perf_counter()
        with contextlib.redirect_stdout(sys.stderr):
            call()
        return time.perf_counter() - started

    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    best = 0.0
    for name, enough in wanted.items():
        if best >= enough:
            print("null", flush=True)
            continue
        signal.setitimer(signal.ITIMER_REAL, limit)
        call, modules = steps[name](), len(sys.modules)
        first = best = seconds(call)
        # A call that imported much says little of the next one, so it is given longer.
        if is_peer or first < REPEATED_BELOW * (3 if len(sys.modules) > modules + 100 else 1):
            best = min(seconds(call) for _ in range(1 + min(20, int(0.1 / first))))
        whose = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
        peak = max(resource.getrusage(who).ru_maxrss for who in whose)
        megabytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
        print(json.dumps([first, best, megabytes]), flush=True)


def in_a_process(job: Any) -> tuple[list[str], float | str | None]:
    """The job's lines, and what stands in the cell of a step that did not end."""
    command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--job", json.dumps(job)]
    with tempfile.TemporaryFile("w+") as lines, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(command, stdout=lines, stderr=errors, start_new_session=True)
        code = process.wait()
        # A peer's workers would outlive the alarm.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        lines.seek(0)
        errors.seek(0)
        printed, complaint = lines.readlines(), errors.read()
    if code in (0, -signal.SIGALRM):
        return printed, math.inf if code else None
    print(complaint, file=sys.stderr)
    return printed, "refused" if "bayesaudit.errors.InputError" in complaint else "failed"


def measure(place: tuple[int, int], side: str, wanted: dict[str, float], grows: bool) -> Measured:
    """Run the steps in a new process, and in another after each one that fails."""
    measured = Measured()
    while left := {name: wanted[name] for name in wanted if name not in measured.seconds}:
        printed, failure = in_a_process([*place, side, left])
        for name, line in zip(left, printed, strict=False):
            first, measured.seconds[name], megabytes = json.loads(line) or (None, None, 0.0)
            measured.megabytes = max(measured.megabytes, megabytes)
            if len(measured.seconds) == 1:
                measured.first = first
        if failure is not None:
            measured.seconds[list(left)[len(printed)]] = failure
        if grows or failure is None or math.isnan(measured.first):
            break
    return measured


def cell(ours: float | str | None, theirs: float | str | None = None, sign: str = "") -> str:
    if not isinstance(ours, float):
        return f"**{ours}**" if ours else ""
    if math.isinf(ours):
        return "**over**"
    if theirs is None:
        return duration(ours)
    if isinstance(theirs, str) or math.isinf(theirs):
        return f"{duration(ours)} (peer {theirs if isinstance(theirs, str) else 'over'})"
    ratio = theirs / ours
    shown = sign + (f"{ratio:,.0f}×" if ratio >= 10 else f"{ratio:.2g}×")
    return f"{duration(ours)} ({shown if ratio >= 2 else f'**{shown}**'})"


def line(place: tuple[int, int], row: Row, columns: list[str], grows: bool) -> list[str]:
    ours = measure(place, "ours", dict.fromkeys(row.ours, math.inf), grows)
    wanted = {
        name: CLEAR_LEAD * seconds if grows else math.inf
        for name, seconds in ours.seconds.items()
        if name in row.theirs and isinstance(seconds, float)
    }
    theirs = measure(place, "theirs", wanted, grows).seconds
    cells, smaller = [], None
    for name in columns:
        if grows and name in wanted and theirs.get(name) is None:
            cells.append(cell(ours.seconds[name], smaller, ">"))
        else:
            cells.append(cell(ours.seconds.get(name), smaller := theirs.get(name)))
    return [row.label, cell(ours.first), *cells, f"{ours.megabytes:,.0f}", row.peer]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "-k", action="append", help="only rows whose 'table: label' holds this text; repeatable"
    )
    parser.add_argument("--limit", type=float, default=30, help="seconds for a call (30)")
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job:
        table, row, side, wanted = arguments.job
        run_steps(getattr(TABLES[table].rows[row], side), wanted, arguments.limit, side == "theirs")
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
