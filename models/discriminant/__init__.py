"""The linear discriminant, which gives labels and no probabilities."""
