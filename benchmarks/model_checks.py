"""How often the model checks doubt a true model, and how often they catch a wrong one.

python -m benchmarks.model_checks [--fits N] [-k TEXT]
"""

import argparse
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit

import bayesaudit as ba

type Draw = Callable[[np.random.Generator, pd.DataFrame], np.ndarray]


@dataclass(frozen=True)
class Case:
    name: str
    model: object
    """Or a function from the data to a `pm.Model`."""
    draw: Draw
    sizes: tuple[int, ...]
    fault: str | None = None
    """The check that ought to fail, if the model is wrong."""
    share: float = 1.0
    """Of the fits that are asked for: less for a model that is sampled."""

    def data(self, rows: int, seed: int) -> pd.DataFrame:
        rng = np.random.default_rng([seed, rows])
        groups = np.sort(rng.integers(max(rows // 6, 5), size=rows))
        table = pd.DataFrame(rng.normal(size=(rows, 8)), columns=["x", "z", *"cdefhi"]).assign(
            skewed=rng.lognormal(size=rows),
            t=np.arange(rows),
            a=np.array([*"pqr"])[np.arange(rows) * 3 // rows],
            b=np.array([*"uv"])[np.arange(rows) % 2],
            g=groups,
            u=rng.normal(size=groups.max() + 1)[groups],
            v=rng.normal(size=groups.max() + 1)[groups],
            w=rng.lognormal(size=rows),
            n=rng.integers(1, 20, rows),
        )
        return table.assign(y=self.draw(rng, table), y2=table["z"] + rng.normal(size=rows))

    def failures(self, rows: int, fits: int) -> Iterator[list[str]]:
        """The checks that each fit fails."""
        for seed in range(fits):
            data = self.data(rows, seed)
            given = (self.model(data),) if callable(self.model) else (self.model, data)
            table = ba.fit(*given, seed=seed).check()
            if table.attrs["note"]:
                print(f"{self.name}, seed {seed}: {table.attrs['note']}", file=sys.stderr)
            yield list(table.index[~table["passed"]])


def _series(rng: np.random.Generator, rows: int, correlation: float) -> np.ndarray:
    return lfilter([1], [1, -correlation], rng.normal(size=rows + 50))[50:]


def _counts(rng: np.random.Generator, eta: pd.Series, shape: float) -> np.ndarray:
    return rng.poisson(rng.gamma(shape, np.exp(eta) / shape))


FAMILIES: dict[str, Callable[[np.random.Generator, pd.Series, pd.DataFrame], np.ndarray]] = {
    "student_t": lambda rng, eta, _: eta + rng.standard_t(4, len(eta)),
    "bernoulli": lambda rng, eta, _: rng.binomial(1, expit(eta - 0.5)),
    "binomial": lambda rng, eta, table: rng.binomial(table["n"], expit(eta - 1)),
    "poisson": lambda rng, eta, _: rng.poisson(np.exp(eta)),
    "negative_binomial": lambda rng, eta, _: _counts(rng, eta + 1, 1.5),
    "zero_inflated_poisson": lambda rng, eta, _: (
        rng.poisson(np.exp(eta + 1)) * rng.binomial(1, 0.7, len(eta))
    ),
    "gamma": lambda rng, eta, _: rng.gamma(2, np.exp(eta) / 2),
    "beta": lambda rng, eta, _: rng.beta(12 * expit(eta / 2), 12 * expit(-eta / 2)),
    "ordinal": lambda rng, eta, _: np.digitize(eta + rng.logistic(size=len(eta)), [-1, 0.5, 2]),
}
SMALL, USUAL, SAMPLED = (10, 20, 50, 200, 2000), (30, 200), 0.2


def _linear(
    formula: str, mean: Callable[[pd.DataFrame], pd.Series], sizes: tuple[int, ...] = SMALL
) -> Case:
    return Case(formula, ba.LinearRegression(formula), lambda rng, d: rng.normal(mean(d)), sizes)


def _of_family(family: str, *, has_groups: bool) -> Case:
    response = "cbind(y, n - y)" if family == "binomial" else "y"
    model = ba.GLM(f"{response} ~ x + b" + " + (1 | g)" * has_groups, family=family)

    def draw(rng: np.random.Generator, table: pd.DataFrame) -> np.ndarray:
        eta = 0.5 + 0.6 * table["x"] + 0.6 * has_groups * table["u"]
        return FAMILIES[family](rng, eta, table)

    name = family + " with (1 | g)" * has_groups
    return Case(name, model, draw, (120,) if has_groups else (40, 300), share=SAMPLED)


def _by_hand(data: pd.DataFrame) -> object:
    import pymc as pm

    with pm.Model() as model:
        effects = pm.Normal("effects", 0, pm.HalfNormal("sd"), shape=int(data["g"].max()) + 1)
        eta = pm.Normal("level") + pm.Normal("slope") * data["x"].to_numpy()
        pm.Poisson("y", pm.math.exp(eta + effects[data["g"].to_numpy()]), observed=data["y"])
    return model


def _line(rng: np.random.Generator, d: pd.DataFrame) -> np.ndarray:
    return rng.normal(d["x"])


LINE, NOISE = ba.LinearRegression("y ~ x"), ba.priors.HalfNormal(2)
INFORMED = ba.LinearRegression("y ~ x", prior=ba.priors.Normal(0, 0.25, noise=NOISE))
POISSON, LOGISTIC = ba.GLM("y ~ x", family="poisson"), ba.LogisticRegression("y ~ x + skewed")
TRUE = [
    _linear("y ~ x", lambda d: d["x"], (*SMALL, 20_000)),
    _linear("y ~ 1", lambda d: 0 * d["x"], (10, 200)),
    _linear("y ~ t", lambda d: 0.1 * d["t"], (12, 100)),
    _linear("y ~ skewed + w", lambda d: d["skewed"], (15, 60, 500)),
    _linear("y ~ a * b", lambda d: 1.0 * (d["a"] == "p"), (12, 18, 60)),
    _linear("y ~ x + z + c + d + e + f + h + i", lambda d: d["x"] - d["z"], (20, 70, 200)),
    _linear("y ~ x + C(g)", lambda d: d["x"] + d["u"], (60, 900)),
    _linear("y ~ poly(x, 3)", lambda d: d["x"] ** 2, USUAL),
    Case(
        "weights",
        ba.LinearRegression("y ~ x", weights="w"),
        lambda rng, d: rng.normal(d["x"], d["w"] ** -0.5),
        USUAL,
    ),
    Case("known noise", ba.LinearRegression("y ~ x", noise_sd=1.0), _line, USUAL),
    Case("two outputs", ba.LinearRegression("y + y2 ~ x + z"), _line, (50,)),
    Case(
        "drawn from its prior",
        INFORMED,
        lambda rng, d: rng.normal(
            rng.normal(0, 0.5) + rng.normal(0, 0.5) * d["x"], abs(rng.normal(0, 2))
        ),
        USUAL,
    ),
    Case(
        "gaussian with (x | g)",
        ba.GLM("y ~ x + (x | g)"),
        lambda rng, d: rng.normal(d["u"] + d["x"] * d["v"]),
        (120,),
        share=SAMPLED,
    ),
    Case(
        "gaussian with s(x)",
        ba.GLM("y ~ s(x)"),
        lambda rng, d: rng.normal(np.sin(2 * d["x"]), 0.3),
        (150,),
        share=SAMPLED,
    ),
    Case(
        "gaussian with ar1(t)",
        ba.GLM("y ~ t + ar1(t)"),
        lambda rng, d: _series(rng, len(d), 0.7),
        (80,),
        share=SAMPLED,
    ),
    Case(
        "logistic, rare events",
        LOGISTIC,
        lambda rng, d: rng.binomial(1, expit(d["x"] - 3.5)),
        (400,),
        share=SAMPLED,
    ),
    Case(
        "three classes",
        ba.LogisticRegression("y ~ x"),
        lambda rng, d: np.argmax(np.outer(d["x"], [0, 1, -1]) + rng.gumbel(size=(len(d), 3)), 1),
        (150,),
        share=SAMPLED,
    ),
    Case(
        "poisson, mostly zeros",
        POISSON,
        lambda rng, d: rng.poisson(np.exp(d["x"] - 2.5)),
        (300,),
        share=SAMPLED,
    ),
    *(
        _of_family(family, has_groups=has_groups)
        for has_groups in (False, True)
        for family in FAMILIES
    ),
    Case(
        "mixture",
        ba.GaussianMixture(2, ["y"]),
        lambda rng, d: rng.normal(4 * (d["x"] > 0)),
        (200,),
        share=SAMPLED,
    ),
    Case(
        "pm.Model of counts in groups",
        _by_hand,
        lambda rng, d: rng.poisson(np.exp((1 + d["x"] + d["u"]) / 2)),
        (120,),
        share=SAMPLED,
    ),
]
WRONG = [
    Case(
        "AR(1) errors of 0.5",
        LINE,
        lambda rng, d: _series(rng, len(d), 0.5),
        (50, 200),
        "autocorrelation",
        SAMPLED,
    ),
    Case(
        "x² / 2 left out",
        LINE,
        lambda rng, d: rng.normal(d["x"] ** 2 / 2),
        (50, 200),
        "nonlinearity",
        SAMPLED,
    ),
    Case(
        "sd of exp(x / 2)",
        LINE,
        lambda rng, d: rng.normal(d["x"], np.exp(d["x"] / 2)),
        (50, 200),
        "unequal_variance",
        SAMPLED,
    ),
    Case(
        "a tenth of the rows 7 sds out",
        LINE,
        lambda rng, d: rng.normal(7 * (d["t"] % 10 == 0)),
        (50, 200),
        "outliers",
        SAMPLED,
    ),
    Case(
        "exponential noise",
        LINE,
        lambda rng, d: d["x"] + rng.exponential(size=len(d)),
        (50, 200),
        "distribution",
        SAMPLED,
    ),
    Case(
        "a slope 5 prior sds out",
        INFORMED,
        lambda rng, d: rng.normal(2.5 * d["x"]),
        (50, 200),
        "prior_conflict",
        SAMPLED,
    ),
    Case(
        "negative binomial, shape 2",
        POISSON,
        lambda rng, d: _counts(rng, 1 + d["x"] / 2, 2),
        (50, 200),
        "overdispersion",
        SAMPLED / 2,
    ),
    Case(
        "a fifth more zeros",
        POISSON,
        lambda rng, d: rng.poisson(np.exp(1.3 + d["x"] / 3)) * rng.binomial(1, 0.8, len(d)),
        (50, 200),
        "excess_zeros",
        SAMPLED / 2,
    ),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=500, help="for each exact model and size")
    parser.add_argument("-k", default="", help="only cases whose name holds this text")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ba.InferenceWarning)
    alarms = total = 0
    print("| model | rows | fits | alarms | which |\n|---|---|---|---|---|")
    for case in (case for case in TRUE + WRONG if arguments.k in case.name):
        for rows in case.sizes:
            fits = round(arguments.fits * (case.share if rows < 900 else SAMPLED))
            found = list(case.failures(rows, fits))
            count = sum(case.fault in each if case.fault else bool(each) for each in found)
            which = Counter(name for each in found for name in each).most_common(3)
            names = ", ".join(f"{name} {times}" for name, times in which)
            name = ("wrong: " * bool(case.fault) + case.name).replace("|", r"\|")
            print(f"| {name} | {rows:,} | {fits} | {count / fits:.1%} | {names} |", flush=True)
            if not case.fault:
                alarms, total = alarms + count, total + fits
    print(f"\n{alarms} of {total:,} fits of true models raised an alarm.")


if __name__ == "__main__":
    main()
