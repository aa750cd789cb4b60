"""The exact evidence of every subset of a linear model's terms."""
