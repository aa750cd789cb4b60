"""A package, since a dependency installs one of this name that would otherwise hide it."""
