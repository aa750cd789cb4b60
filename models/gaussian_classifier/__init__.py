"""The generative classifier with Gaussian classes."""
