"""The back end for NVIDIA's GPUs."""
