"""Expectation propagation, for a linear predictor under a row-wise likelihood."""
