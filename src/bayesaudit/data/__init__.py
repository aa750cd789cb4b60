"""From files, tables and formulas to rows of numbers."""
