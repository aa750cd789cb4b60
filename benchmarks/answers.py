"""Average marginal effects and intervals for the mean, beside statsmodels. Fitting is not timed."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import bayesaudit as ba
from benchmarks.harness import Row, timed

TERMS = "g + x0 + x1 + x2 + x3 + x4"


def table(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.standard_normal((rows, 5))).add_prefix("x")
    eta = data @ rng.normal(0, 0.5, 5) + 0.3 * (codes := rng.integers(4, size=rows))
    return data.assign(
        g=pd.Categorical.from_codes(codes, [*"abcd"]),
        y=eta + rng.standard_normal(rows),
        won=(eta + rng.logistic(size=rows) > 0).astype(int),
    )


def marginal_effects() -> Iterator[Row]:
    import statsmodels.formula.api as smf

    for rows, size in ((100_000, "10⁵"), (1_000_000, "10⁶")):
        data = table(rows)
        fit = ba.fit(ba.LogisticRegression(f"won ~ {TERMS}"), data, method="laplace", seed=0)
        peer = smf.logit(f"won ~ {TERMS}", data).fit(disp=False)
        ours = timed(fit.effects, repeats=2)
        theirs = timed(lambda peer=peer: peer.get_margeff(dummy=True), repeats=2)
        gaps = ours.result["mean"].to_numpy()[-5:] - theirs.result.margeff[-5:]
        note = f"slopes agree to {np.abs(gaps / theirs.result.margeff_se[-5:]).max():.2f} sd"
        job = f"Average marginal effects, logistic, {size} × 8"
        yield Row(job, "statsmodels", theirs, ours, 2, note=note)


def intervals_for_the_mean() -> Iterator[Row]:
    import statsmodels.formula.api as smf

    data = table(1_000_000)
    fit = ba.fit(ba.LinearRegression(f"y ~ {TERMS}"), data)
    peer = smf.ols(f"y ~ {TERMS}", data).fit()
    ours = timed(lambda: fit.predict(data, kind="mean"), repeats=2)
    theirs = timed(lambda: peer.get_prediction(data).conf_int(), repeats=2)
    yield Row("Intervals for the mean, 10⁶ × 8", "statsmodels", theirs, ours, 2)


JOBS = [marginal_effects, intervals_for_the_mean]
