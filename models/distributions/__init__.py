"""The distributions that several families share, and predictive distributions of rows."""
