"""A `pm.Model` with its linear-Gaussian and conjugate parts compressed or integrated out.

`reading` turns its graphs into `linear_forms` on a `tape`. `structure` finds the `gaussians` and
`conjugate` pairs among them, and `system` integrates those out. `route` decides what is worth
doing, and checks it against the model's own density.
"""


class Obstacle(Exception):
    """What stood in the way, as a clause for the plan. It never reaches the user as an error."""
