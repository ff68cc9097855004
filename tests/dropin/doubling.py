"""A Triton program that knows nothing of eft, for the tests to run in every kind of process."""

import numpy
import triton
import triton.language as tl


@triton.jit
def double_kernel(source, target, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < count
    tl.store(target + offsets, 2 * tl.load(source + offsets, mask=inside), mask=inside)


def double(source, target):
    double_kernel[(triton.cdiv(len(source), 64),)](source, target, len(source), BLOCK=64)
    return target


def report(count=1000):
    """Triton's version, and the sum of the first `count` even numbers."""
    numbers = numpy.arange(count, dtype=numpy.int32)
    return f"{triton.__version__} {double(numbers, numpy.zeros_like(numbers)).sum()}"


if __name__ == "__main__":
    print(report())
