"""Fisher's solution of the linear discriminant."""
