"""Linear regression with one output, and the Gaussian mean as its simplest case.

`model` binds a problem. A Gaussian prior becomes a `Belief`, which with the rows' summary gives a
`Spectrum`; the exact posterior, variational Bayes and the engines' target all work from that.
`learned`, `hierarchical` and `penalised` are the priors that are not one fixed Gaussian.
"""
