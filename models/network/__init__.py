"""Networks of discrete variables, solved exactly by sum-product."""
