"""`tl.extra.cuda`."""

import ir
import tl


def num_threads():
    return 32 * tl.extra.cuda.num_warps()


def smid():
    """The CPU counts as one multiprocessor."""
    zero = tl.full((), 0, tl.int32)
    if not ir.capability():
        return zero
    return ir.inline_ptx("mov.u32 $0, %smid;", (), (tl.uint32,), zero, True)[0].to(tl.int32)


def _prefetch(pointer, size):
    """For eft's own kernels to call before `gdc_wait`. 16 must divide the address and the size in bytes."""
    assert pointer.dtype.is_ptr() and not pointer.shape, "a prefetch takes one pointer"
    ir.prefetch(pointer, tl.cast(size, tl.int32))
