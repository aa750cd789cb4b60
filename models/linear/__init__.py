"""Linear regression with one output, and the Gaussian mean as its simplest case."""
