"""Several models on the same rows, and their losses on rows that are held out."""
