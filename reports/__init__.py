"""Drawing: plots, tables and pages. It is handed results and computes none.

Every fit imports this package, so matplotlib, jinja2 and ArviZ are imported only where they draw.
"""
