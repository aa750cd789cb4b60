"""Evidence, LOO and an audit for models written in plain PyMC.

From the command line: bayesaudit audit --model bring_your_own_pymc_model.py:robust
"""

import pandas as pd
import pymc as pm

import bayesaudit as ba

penguins = ba.example("penguins").dropna()
species, names = pd.factorize(penguins["species"])
flipper = (penguins["flipper_length_mm"].to_numpy() - 200) / 14
mass = penguins["body_mass_g"].to_numpy() / 1000

with pm.Model(coords={"species": names}) as grouped:
    overall, spread = pm.Normal("overall", 4, 1), pm.HalfNormal("spread", 0.5)
    level = pm.Normal("level", overall, spread, dims="species")
    expected = level[species] + pm.Normal("slope", 0, 1) * flipper
    pm.Normal("mass", expected, pm.HalfNormal("noise", 1), observed=mass)

with pm.Model() as robust:
    expected = pm.Normal("overall", 4, 1) + pm.Normal("slope", 0, 1) * flipper
    pm.StudentT("mass", nu=4, mu=expected, sigma=pm.HalfNormal("noise", 1), observed=mass)

if __name__ == "__main__":
    # Given its two scales the first model is linear and Gaussian, so it is solved exactly.
    fit = ba.fit(grouped, seed=1)
    print(fit.plan, fit, sep="\n")

    # The second has no closed form, so the audit's reference is a long NUTS run.
    audit = ba.audit(robust, seed=1)
    print(audit)
    audit.plot().savefig("robust-audit.png")

    ranked = ba.compare({"grouped": fit, "robust": audit.reference})
    print(ranked)
    ranked.to_html("comparison.html")
