"""The classifier and the regressor."""
