"""A design with its training rows: in memory or in blocks, summarised, extended and split."""
