"""Generalised linear and multilevel models."""
