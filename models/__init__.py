"""What is believed: priors, summaries of the data, and a folder for each family of models."""
