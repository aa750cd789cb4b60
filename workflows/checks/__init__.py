"""Does the model suit the data? The checks behind `Fit.check`.

`sample` picks rows, `residuals` turns any family's rows into normal quantile residuals, and the
other modules test those. Every printout runs them, so they import nothing heavier than
`scipy.special`.
"""
