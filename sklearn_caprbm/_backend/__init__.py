"""Array namespaces, random sampling, row blocks, matrix products and Numba kernels."""
