"""What goes on the page, the figure and the notebook card of a fit, an audit or a comparison."""
