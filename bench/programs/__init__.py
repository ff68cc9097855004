"""Kernels as a user of Triton would write them, for either compiler to run."""
