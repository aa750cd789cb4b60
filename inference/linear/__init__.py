"""Closed forms, optimisers and kernels for regression with one output."""
