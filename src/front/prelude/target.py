"""`tl.target_info`. One IR serves every device, so these steer a kernel to its most portable path."""


def is_cuda():
    return False


def is_hip():
    return False


def is_hip_cdna3():
    return False


def is_hip_cdna4():
    return False


def cuda_capability_geq(major, minor=0):
    return False
