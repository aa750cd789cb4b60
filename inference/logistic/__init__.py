"""Point estimates and compiled targets for logistic regression."""
