"""Linear algebra, blocks and threads, quadrature and compiled calls. Nothing here knows a model."""
