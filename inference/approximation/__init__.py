"""Gaussian approximations: what Laplace's method and both kinds of ADVI share."""
