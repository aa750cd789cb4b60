"""How a `bambi.Model` is solved."""
