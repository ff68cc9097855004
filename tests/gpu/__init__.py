"""Kernels that exercise the GPU back end, checked against NumPy in float64.

They also run on the CPU. On the simulator, GPUSIM_DEVICES=sm_90 chooses the GPU, and
EFT_TEST_PTXAS_EVERY=1 assembles the PTX of every test instead of one in 64.
"""
