"""From files, tables and arrays to named columns; and the one way in which files are written."""
