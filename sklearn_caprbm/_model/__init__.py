"""The parameters of a gated RBM, and its exact conditional distributions."""
