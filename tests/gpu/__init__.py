"""Kernels that exercise the GPU back end, checked against NumPy in float64."""
