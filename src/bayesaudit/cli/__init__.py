"""The ``bayesaudit`` command. Results go to standard output, and all else to standard error."""

import atexit
import contextlib
import gc
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence

from bayesaudit.cli.arguments import parse
from bayesaudit.errors import InferenceWarning, InputError

DOUBTFUL, BAD_INPUT, INTERRUPTED, CLOSED_PIPE = 1, 2, 130, 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if arguments is None:
        # The process is ours. Searching freshly imported modules for garbage, as they load and
        # again on leaving, would take a fifth of a small fit's time.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
        # Idle BLAS threads would spin for a tenth of a second beside the imports.
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = parse(arguments)
        # Warnings wait for the end, so that bad input gives one message and no more.
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", InferenceWarning)
            # Only the chosen command's module is loaded, so that --help does not wait for pandas.
            module, name = options.run
            getattr(importlib.import_module(f"{__name__}.{module}"), name)(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python would flush again on leaving, and complain.
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return CLOSED_PIPE
    except (InputError, OSError) as error:
        print(f"bayesaudit: error: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    # What the result says is said again only if the result went elsewhere than the terminal.
    shown = () if sys.stderr.isatty() and not sys.stdout.isatty() else options.shown
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        if message not in shown:
            print(f"bayesaudit: warning: {message}", file=sys.stderr)
    doubts = [f"'{each}' for {name}" for name, each in options.verdicts.items() if each != "trust"]
    if options.strict and doubts:
        print(f"bayesaudit: --strict: the verdict is {', '.join(doubts)}.", file=sys.stderr)
        return DOUBTFUL
    return 0
