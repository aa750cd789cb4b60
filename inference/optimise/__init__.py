"""Finding the modes of a log density."""
