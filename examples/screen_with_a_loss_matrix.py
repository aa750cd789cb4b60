"""Sex penguins by their size, and pay for a blood test only where a mistake would cost more."""

import pandas as pd

import bayesaudit as ba

penguins = ba.example("penguins").dropna()
past, new = penguins[penguins["year"] < 2009], penguins[penguins["year"] == 2009]
fit = ba.fit(ba.LogisticRegression("sex ~ body_mass_g + bill_depth_mm"), past, seed=1)

# Rows are the truth, and columns are what can be done.
loss = pd.DataFrame(
    {"call it female": [0, 10], "call it male": [30, 0], "test": [2, 2]}, index=["female", "male"]
)
decided = fit.decide(new, loss=loss)
print(pd.crosstab(new["sex"], decided["decision"]))

paid = [loss.at[case] for case in zip(new["sex"], decided["decision"], strict=True)]
print(
    f"Loss a bird: {decided['expected_loss'].mean():.2f} expected, {sum(paid) / len(new):.2f} paid."
)

fit.plot(data=new, reject_below=0.9).savefig("regions.png")
for kind in ("calibration", "confusion", "rejection"):
    fit.plot(kind=kind, data=new).savefig(f"{kind}.png")
