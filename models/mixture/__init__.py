"""Gaussian mixtures. Inside this folder all numbers are in `StandardUnits`."""
