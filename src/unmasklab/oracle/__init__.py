"""Sum-product circuits: their compilers, their kernels and the oracle that runs them."""
