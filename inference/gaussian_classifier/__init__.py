"""The closed form and the kernel of the generative classifier."""
