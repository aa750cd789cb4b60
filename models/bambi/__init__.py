"""A `bambi.Model`, as a `pm.Model` with the names, values and predictions of its own fit."""
