"""The questions that users ask, and the objects that they hold."""
