"""How flexible should a curve be? Choose by evidence, and see the bias and variance behind it."""

import numpy as np
import pandas as pd

import bayesaudit as ba

penguins = ba.example("penguins").dropna()
terms = {
    "line": "flipper_length_mm",
    "parabola": "poly(flipper_length_mm, 2)",
    "cubic": "poly(flipper_length_mm, 3)",
    "spline": "bs(flipper_length_mm, df=6)",
    "bumps": "gaussian(flipper_length_mm, 6)",
}
models = {name: ba.LinearRegression(f"body_mass_g ~ {term}") for name, term in terms.items()}
ranked = ba.compare(models, penguins, by="evidence")
print(ranked)
ranked.fits[ranked.best].plot().savefig("best-curve.png")


# The standard experiment (Bishop 2006, chapter 3), where the truth is known.
def truth(x):
    return np.sin(2 * np.pi * x)


x = np.linspace(0, 1, 25)
wave = pd.DataFrame({"x": x, "y": truth(x) + np.random.default_rng(0).normal(0, 0.3, 25)})

degrees = {degree: ba.LinearRegression(f"y ~ poly(x, {degree})") for degree in range(1, 10)}
by_degree = ba.compare(degrees, wave, by="evidence")
print(f"The evidence chooses degree {by_degree.best}.")
figure = by_degree.plot()
figure.axes[0].set_xlabel("degree")
figure.savefig("evidence-by-degree.png")

for basis in ("poly(x, 5, raw=True)", "gaussian(x, 9)", "sigmoid(x, 9)", "bs(x, df=9)"):
    figure = ba.fit(ba.LinearRegression(f"y ~ {basis}"), wave).plot(kind="bases")
    figure.savefig(f"basis-{basis.partition('(')[0]}.png")

bumps = ba.fit(ba.LinearRegression("y ~ gaussian(x, 9)", prior=ba.priors.EmpiricalBayes()), wave)
for kind in ("fit", "draws"):
    bumps.plot(kind=kind).savefig(f"sinusoid-{kind}.png")

smoothers = {
    log_lam: ba.LinearRegression("y ~ gaussian(x, 24)", prior=ba.priors.Ridge(np.exp(log_lam)))
    for log_lam in np.arange(-3, 2.5, 0.5)
}
parts = ba.bias_variance(smoothers, truth, x, noise_sd=0.3, seed=1)
print(parts.table)
figure = parts.plot()
figure.axes[0].set_xlabel("ln λ")
figure.savefig("bias-and-variance.png")
