"""What is known for or against a result, and the verdict that follows."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

type Verdict = Literal["trust", "caution", "reject"]
VERDICTS: tuple[Verdict, ...] = ("trust", "caution", "reject")


@dataclass(frozen=True)
class Finding:
    """One reason, in plain words, and the best verdict that it allows."""

    verdict: Verdict
    reason: str


def overall_verdict(findings: Iterable[Finding]) -> Verdict:
    """The worst of the findings' verdicts."""
    return max((finding.verdict for finding in findings), key=VERDICTS.index, default="trust")
