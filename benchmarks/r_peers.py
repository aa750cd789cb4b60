"""Peers in R, timed inside R. They need ``Rscript`` on the PATH, and their packages."""

import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

from benchmarks.harness import Timing
from benchmarks.multilevel_cases import CASES

_SCRIPT = """
arguments <- commandArgs(TRUE)
package <- arguments[1]
family <- arguments[2]
formula <- as.formula(arguments[3])
rows <- read.csv(arguments[4], stringsAsFactors = TRUE)
suppressMessages(library(package, character.only = TRUE))
fit <- function(formula, rows) {
  if (package == "glmmTMB") glmmTMB(formula, rows, family = get(family))
  else if (family == "gaussian") lmer(formula, rows, REML = FALSE)
  else glmer(formula, rows, family = get(family))
}
invisible(fit(y ~ 1 + (1 | g), data.frame(y = c(0, 1, 1, 1, 0, 0), g = gl(10, 3))))
seconds <- system.time(found <- fit(formula, rows))[["elapsed"]]
cat(seconds, format(as.numeric(logLik(found)), digits = 12))
"""


@functools.cache
def has_package(package: str) -> bool:
    """Whether R is there, and has it."""
    command = ["Rscript", "-e", f"quit(status = !nzchar(system.file(package = '{package}')))"]
    return bool(shutil.which("Rscript")) and not subprocess.run(command, check=False).returncode


@functools.cache
def maximum_likelihood(name: str, package: str = "lme4") -> Timing | None:
    """One fit of a case by lme4 or glmmTMB, after a small one that warms R up. None without them.

    Its result is the log likelihood.
    """
    if not has_package(package):
        return None
    case = CASES[name]
    family = case.family.replace("bernoulli", "binomial")
    formula = case.formula.replace("**", "^").replace("C(", "factor(")
    with tempfile.TemporaryDirectory() as folder:
        script, rows = Path(folder, "fit.R"), Path(folder, "rows.csv")
        script.write_text(_SCRIPT)
        case.data().to_csv(rows, index=False)
        command = ["Rscript", str(script), package, family, formula, str(rows)]
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    seconds, log_likelihood = map(float, output.split())
    return Timing(seconds, result=log_likelihood)


def lme4_seconds(name: str) -> float | None:
    """How long lme4 takes for a case's point estimate. None without it."""
    timing = maximum_likelihood(name)
    return timing.seconds if timing else None
