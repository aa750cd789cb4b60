"""A linear predictor with Gaussian effects, under any row-wise likelihood, and its sampler."""
