"""Several responses at once: regression with several outputs, and the vector Gaussian mean.

`binding` picks one of three problems: `full` for a whole noise covariance, `separate` for outputs
that are fitted in turn, and `stacked` for those that one noise or one prior ties together.
`problem` is what the three share.
"""
