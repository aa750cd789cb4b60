"""Linear regression with one output, and the Gaussian mean as its simplest case.

`model` binds a problem. A Gaussian prior becomes a `RegressionPrior`, which with the sufficient
statistics gives a `Spectrum`; the exact posterior, variational Bayes and the engines' target all
work from that. `empirical_bayes`, `hierarchical` and `penalised` are the other priors.
"""
