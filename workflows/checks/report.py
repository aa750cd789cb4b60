"""What the model checks found, as plain text that can be saved."""

from __future__ import annotations

from dataclasses import dataclass, replace

import pandas as pd

from bayesaudit.models.state import State

LEVEL = 0.005
"""Each check's chance of a false alarm. At most eight apply, which keeps the total under 5%."""


@dataclass(frozen=True)
class Check:
    """The outcome of one check."""

    passed: bool
    summary: str
    advice: str = ""
    """What to fit instead."""
    rows: str = ""
    """A sentence that names rows. It is saved only along with them."""

    @property
    def finding(self) -> str:
        return " ".join(filter(None, [self.summary, self.rows, self.advice]))


@dataclass(frozen=True)
class Checks:
    """Those that apply to a fit, by name, with the likeliest cause of the others' failure first."""

    by_name: dict[str, Check]
    note: str = ""
    """What was left out, and why."""

    @property
    def failed(self) -> dict[str, Check]:
        return {name: check for name, check in self.by_name.items() if not check.passed}

    @property
    def passed(self) -> bool | None:
        """None if nothing was checked."""
        return not self.failed if self.by_name else None

    @property
    def tally(self) -> str:
        """Such as ``2 of 6 failed``."""
        if self.failed:
            return f"{len(self.failed)} of {len(self.by_name)} failed"
        return f"{len(self.by_name)} of {len(self.by_name)} passed" if self.by_name else "none ran"

    @property
    def remarks(self) -> list[str]:
        """Each failure, and what else a reader must know."""
        remarks = [f"{name}: {check.finding}" for name, check in self.failed.items()]
        if len(remarks) > 1:
            remarks.append("One cause can fail several checks. Mend the first, and check again.")
        return remarks + [self.note] * bool(self.note)

    def table(self) -> pd.DataFrame:
        """That of `Fit.check`."""
        checks = self.by_name.values()
        columns = {
            "passed": pd.array([check.passed for check in checks], dtype=bool),
            "finding": pd.array([check.finding for check in checks], dtype="str"),
        }
        table = pd.DataFrame(columns, pd.Index(list(self.by_name), name="check"))
        table.attrs["note"] = self.note
        return table

    def without_rows(self) -> Checks:
        """With no row's label."""
        unnamed = {name: replace(check, rows="") for name, check in self.by_name.items()}
        return replace(self, by_name=unnamed)

    @classmethod
    def restored(cls, state: State) -> Checks:
        """From a saved fit."""
        return cls({name: Check(**each) for name, each in state["by_name"].items()}, state["note"])
