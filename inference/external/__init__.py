"""Answers that were reached elsewhere: anyone's draws, and PyMC's own fitters by name.

Its modules import PyMC, so `inference.solve` imports them on first use.
"""

NEED_EXTRAS = ("pymc.laplace", "pymc.pathfinder")
FITTERS = ("pymc.nuts", "pymc.advi", "pymc.fullrank_advi", "pymc.smc", "pymc.map", *NEED_EXTRAS)
