"""Optimisers and kernels for logistic regression."""
