"""Yesterday's posterior is today's prior: keep one small file, and update it with each batch."""

import matplotlib.pyplot as plt
import pandas as pd

import bayesaudit as ba

penguins = ba.example("penguins").dropna().sample(frac=1, random_state=0)
model = ba.LinearRegression("body_mass_g ~ flipper_length_mm")
first, *later = (penguins[start : start + 12] for start in range(0, len(penguins), 12))

fit = ba.fit(model, first)
fit.save("mass.nc")
fit.plot(kind="draws").savefig("lines-at-first.png")
slopes = {}
for batch in later:
    fit = ba.load("mass.nc").update(batch)
    fit.save("mass.nc")
    slopes[fit.n_rows] = fit.summary().loc["flipper_length_mm"]
fit.plot(kind="draws", data=penguins).savefig("lines-at-last.png")

print("By batches:", fit.log_evidence())
print("All at once:", ba.fit(model, penguins).log_evidence())

history = pd.DataFrame(slopes).T
figure, axes = plt.subplots(figsize=(6, 3.4), layout="constrained")
axes.fill_between(history.index, history["lower"], history["upper"], alpha=0.25, label="95%")
axes.plot(history["mean"], label="mean")
axes.set(xlabel="penguins seen", ylabel="grams for each mm of flipper")
axes.legend()
figure.savefig("stream.png")
plt.close(figure)
