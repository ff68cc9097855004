"""Kernels that several tests launch. `fresh` gives one that has compiled nothing yet."""

import eft
import eft.language as tl


def fresh(kernel, **options):
    return eft.jit(kernel.fn, **options)


@eft.jit
def double(x, out, count, BLOCK: tl.constexpr = 32):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, 2 * tl.load(x + offsets, offsets < count), offsets < count)


@eft.jit
def increment(x, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + offsets, tl.load(x + offsets, offsets < count) + 1, offsets < count)


@eft.jit
def total(x, out, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out, tl.sum(tl.load(x + offsets, offsets < count)))


@eft.jit
def put(out, value):
    tl.store(out, value)


def blocks(arguments):
    return (eft.cdiv(arguments["count"], arguments["BLOCK"]),)
