"""How many kinds of penguin do the bills show, with the species hidden?"""

import pandas as pd

import bayesaudit as ba

penguins = ba.example("penguins").dropna()
bills = ["bill_length_mm", "bill_depth_mm"]

# Spare components predict no worse, so rank by evidence and not by LOO.
models = {count: ba.GaussianMixture(count, bills) for count in range(1, 5)}
ranked = ba.compare(models, penguins, by="evidence", seed=1)
print(ranked)
figure = ranked.plot()
figure.axes[0].set_xlabel("components")
figure.savefig("components.png")

best = ranked.fits[ranked.best]
print(pd.crosstab(penguins["species"], best.predict(penguins)))
best.predict_proba(penguins).to_csv("memberships.csv")
best.plot().savefig("clusters.png")
best.plot(columns=["bill_length_mm"]).savefig("density.png")
