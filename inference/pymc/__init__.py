"""A PyMC declaration as the engines see it."""
