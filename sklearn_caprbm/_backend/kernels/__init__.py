"""Numba kernels for the performance-critical operations. Importing them needs Numba."""
