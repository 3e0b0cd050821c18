"""Sampling, conditional distributions, scores and the partition function."""
