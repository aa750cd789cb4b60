"""The beta-Bernoulli model of one proportion."""
