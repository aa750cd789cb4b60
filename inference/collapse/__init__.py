"""Finding the linear-Gaussian and conjugate structure in a user's own `pm.Model`, and using it."""
