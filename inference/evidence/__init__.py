"""The marginal likelihood from posterior draws."""
