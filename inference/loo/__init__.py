"""Leave-one-out scores, and stacking weights."""
