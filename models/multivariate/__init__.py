"""Several responses at once: regression with several outputs, and the vector Gaussian mean."""
