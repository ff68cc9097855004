"""`tl.extra.cuda`. Launches on a stream never overlap here, so there is no earlier grid to wait for."""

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


def gdc_wait():
    pass


def gdc_launch_dependents():
    pass
