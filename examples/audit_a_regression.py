"""Which approximations can be trusted on this regression? Writes audit.png and audit.html."""

import bayesaudit as ba

penguins = ba.example("penguins").dropna()
model = ba.LinearRegression("body_mass_g ~ flipper_length_mm + bill_length_mm + species")

audit = ba.audit(model, penguins, seed=1)
print(audit)
audit.plot().savefig("audit.png", dpi=130)
audit.to_html("audit.html")

# Mean-field ADVI fails because the coefficients are correlated. Centring removes their
# correlation with the intercept, but not that of the predictors with each other.
centred = "body_mass_g ~ center(flipper_length_mm) + center(bill_length_mm) + species"
print(ba.audit(ba.LinearRegression(centred), penguins, methods=["advi"], seed=1).table)
