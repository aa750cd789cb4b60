"""Which approximations can be trusted on this regression?"""

import matplotlib.pyplot as plt

import bayesaudit as ba

penguins = ba.example("penguins").dropna()
model = ba.LinearRegression("body_mass_g ~ flipper_length_mm + bill_length_mm + species")

audit = ba.audit(model, penguins, seed=1)
print(audit)
audit.plot().savefig("audit.png", dpi=130)
audit.to_html("audit.html")

# Mean-field ADVI fails because the coefficients are correlated, and it cannot tilt.
figure, axes = plt.subplots(figsize=(5, 3.6), layout="constrained")
for fit in (audit.reference, audit.fits["advi"]):
    draws = fit.sample(1500, seed=1)
    axes.scatter(draws["Intercept"], draws["flipper_length_mm"], s=4, label=fit.method)
axes.set(xlabel="Intercept", ylabel="flipper_length_mm")
axes.legend(markerscale=3)
figure.savefig("mean-field.png")
plt.close(figure)

# Centring removes their correlation with the intercept, but not that of the predictors.
centred = "body_mass_g ~ center(flipper_length_mm) + center(bill_length_mm) + species"
print(ba.audit(ba.LinearRegression(centred), penguins, methods=["advi"], seed=1).table)
