"""A user's own `pm.Model`, as one more model. Importing these modules loads PyMC."""
