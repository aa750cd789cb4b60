"""The example data, with their credit and licence."""
