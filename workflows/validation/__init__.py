"""The parts of `compare` and the cross-validations: shared rows, losses, folds and rankings."""
