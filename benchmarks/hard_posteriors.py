"""How often `trust` is right, on hard posteriors whose answers are known.

    python -m benchmarks.hard_posteriors [--seed N] [--each N] [--only FAMILY]

Each family is one graph, so that it compiles once, and each of its data sets is drawn afresh. The
truth is by a dense grid or a closed form, written here with NumPy and SciPy alone.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

import bayesaudit as ba

MAX_MEAN_ERROR, MAX_SD_RATIO = 0.2, 1.2
"""The limits of `trust`, with the most Monte Carlo error that a verdict forgives."""
MAX_EVIDENCE_ERROR = 0.1
"""In nats, beyond three of its own standard errors."""
OUTCOMES = ("right and trusted", "wrong and trusted", "right but doubted", "wrong and doubted")


@dataclass(frozen=True)
class Truth:
    """The log evidence, and the mean and sd of some parameters by label."""

    log_evidence: float
    moments: dict[str, tuple[float, float]]


type Case = tuple[pm.Model, Truth]


def log_normal(x, mean, sd):
    return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))


def on_grid(log_masses, **quantities) -> Truth:
    """Each quantity is its values at the nodes, or its conditional mean and variance there."""
    total = special.logsumexp(log_masses)
    weights, moments = np.exp(log_masses - total), {}
    for name, given in quantities.items():
        values, variances = given if isinstance(given, tuple) else (given, 0.0)
        mean = (weights * values).sum()
        moments[name] = mean, np.sqrt((weights * ((values - mean) ** 2 + variances)).sum())
    return Truth(float(total), moments)


def line(low, high, size):
    """Nodes, and the log of their spacing."""
    step = (high - low) / size
    return low + step * (np.arange(size) + 0.5), np.log(step)


def sums_of_waves(frequencies, t, y):
    """For each frequency: the sine's sum of squares, and its product with y."""
    parts = [np.sin(np.outer(part, t)) for part in np.array_split(frequencies, 50)]
    return np.concatenate([np.vecdot(s, s) for s in parts]), np.concatenate([s @ y for s in parts])


def periodic(rng, rows=100, noise=0.3, frequency=(1, 3)) -> Case:
    t = rng.uniform(0, 50, rows)
    y = rng.normal(np.sin(rng.uniform(*frequency) * t), noise)
    with pm.Model() as model:
        pm.Normal("y", pt.sin(pm.Normal("w", 2, 1) * t), noise, observed=y)
    w, step = line(-8, 12, 40_000)
    squares, products = sums_of_waves(w, t, y)
    fit = log_normal(y, 0, noise).sum() + (products - squares / 2) / noise**2
    return model, on_grid(fit + log_normal(w, 2, 1) + step, w=w)


def weak_periodic(rng) -> Case:
    """So few rows that many frequencies fit."""
    return periodic(rng, rows=12, noise=0.7)


def periodic_in_the_tail(rng) -> Case:
    """The frequency is four to six sds from the prior's mean."""
    return periodic(rng, frequency=(6, 8))


def wave_of_unknown_size(rng) -> Case:
    """Its amplitude and noise are unknown too."""
    t = rng.uniform(0, 100, 60)
    y = rng.normal(rng.uniform(0.5, 1.5) * np.sin(rng.uniform(0.5, 4.5) * t), 0.5)
    with pm.Model() as model:
        mean = pm.Normal("size", 0, 2) * pt.sin(pm.Uniform("w", 0, 5) * t)
        pm.Normal("y", mean, pm.LogNormal("sd", -0.5, 0.5), observed=y)
    (w, step), (u, other_step) = line(0, 5, 20_000), line(-2, 1.2, 64)
    (squares, products), sd = sums_of_waves(w, t, y), np.exp(u)[:, None]
    precision = squares / sd**2 + 1 / 4
    size = products / sd**2 / precision
    fit = (
        log_normal(y, 0, sd).sum(axis=1)[:, None]
        + (size**2 * precision - np.log(4 * precision)) / 2
    )
    prior = log_normal(np.log(sd), -0.5, 0.5) - np.log(5)
    return model, on_grid(fit + prior + step + other_step, w=w, sd=sd, size=(size, 1 / precision))


def squares(rng, count=1) -> Case:
    """Each parameter is seen only through its square."""
    y = rng.normal(rng.uniform(2, 4, count) ** 2, 1, (20, count))
    centre = rng.uniform(-3, 3, count)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b", pm.Data("centre", centre), 4) ** 2, 1, observed=y)
    b, step = line(-6, 6, 4000)
    each = [
        on_grid(log_normal(own[:, None], b**2, 1).sum(axis=0) + log_normal(b, at, 4) + step, b=b)
        for own, at in zip(y.T, centre, strict=True)
    ]
    moments = {f"b[{at}]": truth.moments["b"] for at, truth in enumerate(each)}
    return model, Truth(sum(truth.log_evidence for truth in each), moments)


def four_squares(rng) -> Case:
    """Sixteen modes of unequal mass."""
    return squares(rng, 4)


def one_factor(rng) -> Case:
    """A product of a score and 120 loadings, which may all change sign together."""
    y = rng.normal(rng.uniform(1.5, 3) * rng.normal(size=120), 0.5)
    with pm.Model() as model:
        mean = pm.Normal("score", 0.2, 2) * pm.Normal("loadings", shape=120)
        pm.Normal("y", mean, 0.5, observed=y)
    score, step = line(-8, 8, 4000)
    variance = score**2 + 0.25
    fit = log_normal(y[:, None], 0, np.sqrt(variance)).sum(axis=0) + log_normal(score, 0.2, 2)
    first = {"loadings[0]": (score * y[0] / variance, 0.25 / variance)}
    return model, on_grid(fit + step, score=score, **first)


def label_switching(rng) -> Case:
    """Three components with unknown means and weights, so far apart that the labels are certain."""
    labels = np.append(np.arange(3), rng.choice(3, 42, p=rng.dirichlet([5, 5, 5])))
    y = rng.normal((np.array([-6, 0, 6]) + rng.uniform(-0.5, 0.5, 3))[labels], 0.3)
    with pm.Model() as model:
        weights, means = pm.Dirichlet("w", np.ones(3)), pm.Normal("mu", 0, 5, shape=3)
        pm.NormalMixture("y", weights, means, sigma=0.3, observed=y)
    counts = np.bincount(labels)
    evidence = np.log(6 * 2) + special.gammaln(counts + 1).sum() - special.gammaln(48)
    for own in (y[labels == k] for k in range(3)):
        evidence += stats.multivariate_normal(cov=25 + 0.09 * np.eye(len(own))).logpdf(own)
    variances, shares = 1 / (counts / 0.09 + 1 / 25), (counts + 1) / 48
    given = {
        "mu[0]": (np.bincount(labels, y) / 0.09 * variances, variances),
        "w[2]": (shares, shares * (1 - shares) / 49),
    }
    return model, on_grid(np.full(3, evidence - np.log(3)), **given)


def funnel(rng, centred=True) -> Case:
    """Eight groups, whose spread may be anything from far below their errors to far above."""
    errors = rng.uniform(0.5, 1.5, 8)
    y = rng.normal(rng.normal(0, np.exp(rng.uniform(-1.5, 2)), 8), errors)
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 5)
        if centred:
            theta = pm.Normal("theta", mu, tau, shape=8)
        else:
            theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", shape=8))
        pm.Normal("y", theta, errors, observed=y)
    (mu, step), (u, other_step) = line(-25, 25, 1000), line(-14, 4, 400)
    tau = np.exp(u)[:, None]
    fit = log_normal(y[:, None, None], mu, np.hypot(tau, errors[:, None, None])).sum(axis=0)
    prior = log_normal(mu, 0, 5) + log_normal(tau, 0, 5) + np.log(2 * tau)
    kept = tau**2 / (tau**2 + errors[0] ** 2)
    first = {"theta[0]": (mu + kept * (y[0] - mu), kept * errors[0] ** 2)}
    return model, on_grid(fit + prior + step + other_step, mu=mu, tau=tau, **first)


def non_centred_funnel(rng) -> Case:
    return funnel(rng, centred=False)


def cauchy_location(rng) -> Case:
    """Four scattered rows with Cauchy errors: a mode near each, and tails like a power."""
    y = rng.standard_cauchy(4) * 4
    with pm.Model() as model:
        pm.Cauchy("y", pm.Cauchy("x", 0, 10), 0.5, observed=y)
    u, step = line(-12, 12, 400_000)
    x = np.sinh(u)
    fit = sum(stats.cauchy.logpdf(each, x, 0.5) for each in y) + stats.cauchy.logpdf(x, 0, 10)
    return model, on_grid(fit + np.log(np.cosh(u)) + step, x=x)


def heavy_tailed_scale(rng) -> Case:
    """A scale from three to eight rows' sum of squares: only its first few moments exist."""
    rows = int(rng.integers(3, 9))
    total = rng.chisquare(rows)
    with pm.Model() as model:
        sd = pm.HalfCauchy("sd", 1)
        pm.Gamma("total", pm.Data("half", [rows / 2]), 0.5 / sd**2, observed=[total])
    u, step = line(-8, 30, 20_000)
    sd = np.exp(u)
    fit = stats.gamma.logpdf(total, rows / 2, scale=2 * sd**2) + stats.halfcauchy.logpdf(sd)
    return model, on_grid(fit + u + step, sd=sd)


def rare_mode(rng) -> Case:
    """The mirror image holds from a tenth to a millionth of the mass, but is far away."""
    y, centre = rng.normal(9, 1, 20), rng.uniform(0.4, 2.3)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b", pm.Data("centre", centre), 1) ** 2, 1, observed=y)
    b, step = line(-6, 6, 4000)
    fit = log_normal(y[:, None], b**2, 1).sum(axis=0)
    return model, on_grid(fit + log_normal(b, centre, 1) + step, b=b)


def spike_and_slab(rng) -> Case:
    """A prior with a spike at zero, a thousand times narrower than its slab."""
    y = rng.normal(rng.uniform(0, 1), 1, 10)
    with pm.Model() as model:
        b = pm.NormalMixture("b", [0.5, 0.5], mu=[0.0, 0.0], sigma=[0.002, 2.0])
        pm.Normal("y", b, 1, observed=y)
    priors = np.array([0.002, 2.0]) ** 2
    masses = [stats.multivariate_normal(cov=np.eye(10) + each).logpdf(y) for each in priors]
    variances = 1 / (10 + 1 / priors)
    return model, on_grid(np.log(0.5) + np.array(masses), b=(y.sum() * variances, variances))


FAMILIES: dict[str, list[Callable[..., Case]]] = {
    "periodic": [periodic, weak_periodic, wave_of_unknown_size],
    "sign-symmetric": [squares, four_squares, one_factor, label_switching],
    "funnels": [funnel, non_centred_funnel],
    "heavy tails": [cauchy_location, heavy_tailed_scale],
    "rare modes": [rare_mode, periodic_in_the_tail, spike_and_slab],
}


def errors_of(fit, truth: Truth) -> tuple[float, float, float]:
    """The worst mean in true sds, the worst sd ratio, and the evidence's error beyond 3 se."""
    found = fit.summary().loc[list(truth.moments)]
    means, sds = np.array(list(truth.moments.values())).T
    evidence, gap = fit.evidence, np.inf
    if evidence is not None and not evidence.failure:
        gap = max(abs(evidence.value - truth.log_evidence) - 3 * evidence.se, 0.0)
    ratio = np.exp(np.abs(np.log(found["sd"].to_numpy() / sds)).max())
    return float(np.abs((found["mean"].to_numpy() - means) / sds).max()), float(ratio), gap


def is_right(fit, truth: Truth) -> bool:
    """An evidence that is refused is not a wrong one, unless the fit is trusted."""
    mean, ratio, gap = errors_of(fit, truth)
    is_excused = gap == np.inf and fit.verdict != "trust"
    return (
        mean <= MAX_MEAN_ERROR
        and ratio <= MAX_SD_RATIO
        and (gap <= MAX_EVIDENCE_ERROR or is_excused)
    )


def results(seed: int, each: int, only: str | None = None) -> Iterator[dict]:
    """One row a posterior. Every other one is fitted with ``accelerate=False``."""
    for kind, families in FAMILIES.items():
        for family in (own for own in families if only in (None, own.__name__)):
            for count in range(each):
                rng = np.random.default_rng([seed, count, *family.__name__.encode()])
                model, truth = family(rng)
                with warnings.catch_warnings(action="ignore", category=ba.InferenceWarning):
                    fit = ba.fit(model, seed=int(rng.integers(2**31)), accelerate=count % 2 == 0)
                outcome = OUTCOMES[2 * (fit.verdict != "trust") + (not is_right(fit, truth))]
                yield {
                    "kind": kind,
                    "family": family.__name__,
                    "outcome": outcome,
                    "fit": fit,
                    "truth": truth,
                }


def table(seed: int = 0, each: int = 8, only: str | None = None) -> list[dict]:
    """The count of each outcome, by kind of posterior and in all."""
    frame = pd.DataFrame((row["kind"], row["outcome"]) for row in results(seed, each, only))
    counts = pd.crosstab(frame[0], frame[1]).reindex(
        frame[0].unique(), columns=list(OUTCOMES), fill_value=0
    )
    counts.loc["all"] = counts.sum()
    return counts.rename_axis("posteriors").reset_index().to_dict("records")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--each", type=int, default=8, help="data sets for each family")
    parser.add_argument("--only", choices=[f.__name__ for own in FAMILIES.values() for f in own])
    print(pd.DataFrame(table(**vars(parser.parse_args()))).to_string(index=False))


if __name__ == "__main__":
    main()
