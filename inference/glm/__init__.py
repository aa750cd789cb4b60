"""How generalised linear and multilevel models are solved."""
