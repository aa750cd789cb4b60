"""Drawing: plots, tables and pages. It is handed results and computes none."""
