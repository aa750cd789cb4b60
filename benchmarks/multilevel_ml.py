"""Maximum likelihood for multilevel models, beside the fastest of lme4, glmmTMB and statsmodels."""

import time
import warnings
from collections.abc import Iterator

import bayesaudit as ba
from benchmarks.harness import Row, Timing, timed
from benchmarks.multilevel_cases import CASES
from benchmarks.r_peers import maximum_likelihood

ACCURACY = 0.02
"""In the log likelihood."""
MIXED_LM_ROWS = 1000


def mixed_lm() -> Timing:
    """statsmodels has only Gaussian rows, so only InstEval.

    It takes crossed terms as one group with dense indicators, which for all the rows need 2.4 GB a
    copy. Its time on the first thousand is a lower bound.
    """
    import statsmodels.formula.api as smf

    rows = CASES["InstEval"].data().head(MIXED_LM_ROWS).assign(everyone=0)
    components = {name: f"0 + C({name})" for name in ("s", "d", "dept")}
    started = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        smf.mixedlm("y ~ service", rows, groups="everyone", vc_formula=components).fit(reml=False)
    return Timing(time.perf_counter() - started)


def marginal_maximum() -> Iterator[Row]:
    for name in ("Contraception", "guImmun", "VerbAgg", "InstEval"):
        model, data = CASES[name].model(), CASES[name].data()
        ours = timed(lambda: ba.fit(model, data, method="ml").log_likelihood)  # noqa: B023
        found = {package: maximum_likelihood(name, package) for package in ("lme4", "glmmTMB")}
        peers = {package: timing for package, timing in found.items() if timing}
        assert all(abs(peer.result - ours.result) < ACCURACY for peer in peers.values())
        if name == "InstEval":
            peers[f"statsmodels' `MixedLM` on {MIXED_LM_ROWS:,} of the rows"] = mixed_lm()
        if peers:
            fastest, *others = sorted(peers, key=lambda peer: peers[peer].seconds)
            note = "; ".join(f"{peer} {peers[peer].seconds:.2g} s" for peer in others)
            yield Row(f"`ml`, {name}", fastest, peers[fastest], ours, 2, note=note)


JOBS = [marginal_maximum]
