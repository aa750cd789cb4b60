"""EM, variational Bayes, Gibbs sampling and exact sums for Gaussian mixtures."""
