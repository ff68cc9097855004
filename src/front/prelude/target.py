"""`tl.target_info`, for the device that the kernel is being compiled for."""

import ir


def is_cuda():
    return ir.capability() > 0


def is_hip():
    return False


def is_hip_cdna3():
    return False


def is_hip_cdna4():
    return False


def is_hip_gfx1250():
    return False


def cuda_capability_geq(major, minor=0):
    return is_cuda() and ir.capability() >= 10 * major + minor
