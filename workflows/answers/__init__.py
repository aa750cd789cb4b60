"""Means, contrasts and hypotheses: rows set to values, their expected response, and its average."""
