"""The one way in which an attempt to accelerate a model ends early."""


class Obstacle(Exception):
    """What stood in the way, as a clause for the plan. It never reaches the user as an error."""
