"""Judging a result: convergence, importance weights, and the distance from a reference."""
