"""The components of the scorecard: data sets, jobs, baselines and metrics."""
