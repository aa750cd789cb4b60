"""What a reader must know first, in plain words: for pages, notebooks and the terminal."""

from __future__ import annotations

from collections.abc import Iterator

from bayesaudit.errors import listed
from bayesaudit.inference.solution import Evidence
from bayesaudit.models.findings import VERDICTS
from bayesaudit.reports.page import Banner, Brief
from bayesaudit.workflows.checks.run import checks_of
from bayesaudit.workflows.comparison.odds import leading_odds
from bayesaudit.workflows.results import AuditResult, ComparisonResult, Result, printed_summary

_SPOKEN = {
    "exact": "the exact solution",
    "nuts": "NUTS",
    "advi": "mean-field ADVI",
    "fullrank_advi": "full-rank ADVI",
    "laplace": "Laplace",
    "ml": "maximum likelihood",
    "vb": "variational Bayes",
    "gibbs": "Gibbs sampling",
    "pymc.nuts": "PyMC's NUTS",
    "pymc.advi": "PyMC's ADVI",
    "pymc.fullrank_advi": "PyMC's full-rank ADVI",
    "pymc.smc": "PyMC's SMC",
    "pymc.map": "PyMC's MAP",
    "pymc.laplace": "pymc-extras' Laplace",
    "pymc.pathfinder": "Pathfinder",
    **{method: method.upper() for method in ("map", "smc", "em", "sgd")},
}
_LONG_REASON = 150
_CRITERIA = {
    "loo": "leave-one-out prediction",
    "lfo": "leave-future-out prediction",
    "evidence": "evidence",
    "cv": "cross-validation",
}


def spoken(method: str) -> str:
    """A method's name as it is said in a sentence."""
    return _SPOKEN.get(method, method)


def model_banner(fit: Result, subject: str = "Model checks") -> Banner:
    """Whether the model suits the data, as far as can quickly be told."""
    checks = checks_of(fit, quick=True)
    tone = {True: "trust", False: "caution", None: "neutral"}[checks.passed]
    return Banner(tone, checks.tally, checks.remarks, subject)


def fit_brief(fit: Result, evidence: Evidence | None, interval: float = 0.95) -> Brief:
    """A fit's verdict, facts and summary."""
    headline = {
        "trust": f"Trust: {spoken(fit.method)} found this model's posterior.",
        "caution": "Caution: read why before you use this fit.",
        "reject": "Reject: do not use this fit.",
    }[fit.verdict]
    if (fit.verdict, fit.method) == ("trust", "exact"):
        headline = "Trust: this model was solved exactly."
    facts = [("Method", fit.method), *_facts(fit, evidence)]
    table = printed_summary(fit, interval).rename_axis("parameter")
    return Brief(
        fit.problem.title, fit.verdict, headline, fit.reasons, facts, table, model_banner(fit)
    )


def audit_brief(audit: AuditResult[Result]) -> Brief:
    """Which methods to trust, why not the others, and the audit's table."""
    reference, verdicts = audit.reference, audit.table["verdict"]
    groups = {verdict: verdicts.index[verdicts == verdict] for verdict in VERDICTS}
    advice = {"trust": "Trust {}.", "caution": "Take care with {}.", "reject": "Reject {}."}
    headline = " ".join(
        advice[verdict].format(listed(map(spoken, methods)))
        for verdict, methods in groups.items()
        if len(methods)
    )
    tone: str = next(verdict for verdict, methods in groups.items() if len(methods))
    if tone == "trust" and len(groups["reject"]):
        tone = "neutral"
    doubts = reference.doubts
    reasons = [f"The reference, {spoken(reference.method)}: {' '.join(doubts)}"] if doubts else []
    if reference.verdict == "reject":
        tone, headline = "reject", "Trust none of these: no reliable reference could be found."
    said = set[str]()
    for method in (*groups["reject"], *groups["caution"]):
        found = audit.fits[method].doubts if method in audit.fits else [audit.failures[method]]
        if own := [doubt for doubt in found if doubt not in doubts]:
            # A cause that several methods share, such as a funnel, is explained once.
            text = " ".join([doubt for doubt in own if doubt not in said] or own)
            reasons.append(f"{verdicts[method].capitalize()} ({spoken(method)}): {text}")
            said.update(doubt for doubt in own if len(doubt) > _LONG_REASON)
    facts = [("Reference", reference.method), *_facts(reference, reference.evidence)]
    table = audit.table.rename_axis("method")
    return Brief(
        reference.problem.title, tone, headline, reasons, facts, table, model_banner(reference)
    )


def comparison_brief(comparison: ComparisonResult[Result]) -> Brief:
    """The best model, what qualifies that, and the comparison's table."""
    criterion, table = _CRITERIA[comparison.by], comparison.table.dropna(axis=1, how="all")
    headline = f"'{comparison.best}' ranks first by {criterion}."
    reasons, tone = list(comparison.notes), "neutral"
    if reasons and reasons[0].lower().startswith("cannot tell"):
        tone, headline = "caution", "Cannot tell the best models apart."
    facts = [("Ranked by", criterion), ("Rows", f"{comparison.n_rows:,}")]
    if odds := leading_odds(comparison):
        reasons.insert(0, str(odds))
        facts.append(("Bayes factor", f"{odds.factor} for '{odds.names[0]}'"))
        if odds.warning:
            tone, headline = "caution", f"{headline} {odds.warning}"
    title = f"{len(table)} model{'s' * (len(table) > 1)} compared"
    best = comparison.fits.get(comparison.best)
    checks = None if best is None else model_banner(best, "Checks of the best model")
    return Brief(title, tone, headline, reasons, facts, table.rename_axis("model"), checks)


def fit_card(fit: Result) -> str:
    """A fit as a notebook shows it. An evidence that is costly to estimate is left out."""
    return fit_brief(fit, None if callable(fit.solution.evidence) else fit.evidence).html()


def _facts(fit: Result, evidence: Evidence | None) -> Iterator[tuple[str, str]]:
    dropped = f" ({fit.n_dropped:,} left out)" if fit.n_dropped else ""
    yield "Rows", f"{fit.n_rows:,}{dropped}"
    yield "Parameters", f"{len(fit.problem.layout.labels):,}"
    if evidence is None:
        return
    bound = "at least " if evidence.is_bound else ""
    error = f" ± {evidence.se:.2g}" if evidence.se else ""
    constant = ", up to a constant" if evidence.convention else ""
    value = f"{bound}{evidence.value:.2f}{error} ({evidence.method}{constant})"
    yield "Log evidence", "the estimate failed" if evidence.failure else value
