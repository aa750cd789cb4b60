"""Saved fits: a netCDF file of ArviZ's groups, with one more that restores the fit."""
