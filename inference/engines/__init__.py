"""The methods that serve every family: one a module, with ``run(problem, rng, **options)``."""

import pkgutil

ENGINES = tuple(module.name for module in pkgutil.iter_modules(__path__))
