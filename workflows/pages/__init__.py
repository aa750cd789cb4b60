"""What goes on the page, the figure and the notebook card of a fit, an audit or a comparison.

Every fit imports this package, so nothing heavy is imported at the top of its modules.
"""
