"""Closed forms and kernels for regression with several outputs."""
