"""Training: from a dataset and parameters to a fitted model."""
