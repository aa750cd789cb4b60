"""The closed form and the kernel of a proportion."""
