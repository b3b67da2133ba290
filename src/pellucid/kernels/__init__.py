"""What Numba kernels share: vector types and compilation."""
