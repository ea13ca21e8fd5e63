"""Fused loops for Numba and Triton. Each has a portable twin in torch, which is its reference."""
