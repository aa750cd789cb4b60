"""The part of a page that says how to get the same numbers."""

from typing import Any

from bayesaudit.errors import listed
from bayesaudit.reports.page import Panel
from bayesaudit.workflows.origin import Origin, installed_versions


def reproduction_panels(origin: Origin | None, model: Any, *later: str) -> list[Panel]:
    """The call and any ``later`` lines, the seed and the versions."""
    title = "The call, the seed and the versions"
    if origin is None:
        text = "No call was recorded: ba.fit did not make this fit, or its file is an old one."
        return [Panel(title, f"{text}\n\nThis page was made with {installed_versions()}.")]
    code, needs = origin.program(model)
    text = f"This gives the same numbers. The seed is {origin.seed}."
    if needs:
        text += f" First set {listed(needs)} to what {'they were' if needs[1:] else 'it was'}."
    text += f"\n\nFitted with {origin.settled().versions}."
    return [Panel(title, text, code="\n".join([code, *later]))]
