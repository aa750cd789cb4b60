"""How a posterior is reached. No engine names a model."""
