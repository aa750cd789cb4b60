"""Gaussian mixtures. Inside this folder all numbers are in the standard units of a `Frame`."""
