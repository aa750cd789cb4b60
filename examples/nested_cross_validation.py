"""Tune a penalty, and report an error that the tuning has not flattered."""

import warnings

import numpy as np

import bayesaudit as ba

# Few rows and many terms, so that the penalty matters. Penalties need columns on one scale.
penguins = ba.example("penguins").dropna().sample(40, random_state=1)
measures = "scale(flipper_length_mm) + scale(bill_length_mm) + scale(bill_depth_mm)"
formula = f"body_mass_g ~ ({measures} + sex)**2"

ridges = {
    float(f"{lam:.2g}"): ba.LinearRegression(formula, prior=ba.priors.Ridge(lam))
    for lam in np.geomspace(0.01, 100, 13)
}
nested = ba.nested_cv(ridges, penguins, outer=5, inner=5, loss="squared", seed=1)
print(nested)
figure = nested.plot()
figure.axes[0].set_xlabel("penalty λ")
figure.savefig("validation-curve.png")

# Ridge shrinks every slope, and the lasso sets some to zero. Point estimates always warn.
with warnings.catch_warnings(action="ignore", category=ba.InferenceWarning):
    ridge = ba.fit(ridges[nested.best], penguins)
    lasso = ba.fit(ba.LinearRegression(formula, prior=ba.priors.Lasso(2000)), penguins)
ridge.plot(kind="path").savefig("ridge-path.png")
lasso.plot(kind="path").savefig("lasso-path.png")
