"""The part of a page that says how to get the same numbers."""

from bayesaudit.reports.page import Panel
from bayesaudit.workflows.origin import installed_versions
from bayesaudit.workflows.pages.headlines import listed
from bayesaudit.workflows.results import Result


def reproduction_panels(fit: Result, *, whole: bool = False) -> list[Panel]:
    """The call, the seed and the versions. ``whole`` is for the audit that holds the fit."""
    title = "The call, the seed and the versions"
    if fit.origin is None:
        text = "No call was recorded: ba.fit did not make this fit, or its file is an old one."
        return [Panel(title, f"{text}\n\nThis page was made with {installed_versions()}.")]
    code, needs = fit.origin.program(fit.model, whole=whole)
    text = f"This gives the same numbers. The seed is {fit.origin.seed}."
    if needs:
        text += f" First set {listed(needs)} to what {'they were' if needs[1:] else 'it was'}."
    return [Panel(title, f"{text}\n\nFitted with {fit.origin.settled().versions}.", code=code)]
