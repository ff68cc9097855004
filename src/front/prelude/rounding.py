"""libdevice's functions that name their rounding. `add_r` stands for add_rn, add_rz, add_rd and add_ru, and
is given that last letter: to nearest, toward zero, down or up.

A GPU's own arithmetic has every mode. The CPU, and conversions, find the nearest result and the sign of its
error, then step to a neighbour where the mode asks."""

import math

import ir
import libdevice
import numerics
import tl


def _step(mode, nearest, excess):
    """`excess` has the sign of the exact result less `nearest`."""
    if mode == "z":
        return tl.where(
            nearest < 0, _step("u", nearest, excess), _step("d", nearest, tl.where(nearest > 0, excess, 0))
        )
    moves = excess > 0 if mode == "u" else excess < 0
    return tl.where(moves, libdevice.nextafter(nearest, math.inf if mode == "u" else -math.inf), nearest)


def _narrow(mode, wide, tail=0):
    nearest = wide.to(tl.float32)
    return _step(mode, nearest, wide - nearest + tail)


def _widen(x, use):
    assert x.dtype == tl.float32, (
        f"on the CPU {use} takes fp32, but this is {x}",
        "round to nearest, with _rn",
    )
    return x.to(tl.float64)


def _is_native(mode):
    return mode == "n" or ir.capability() > 0


def add_r(mode, x, y):
    x, y = numerics.reals(x, y, f"add_r{mode}")
    if _is_native(mode):  # Unlike a plain sum, this is never fused with a product.
        return ir.apply("fma", x, 1, y, rounding=mode)
    if mode == "d":  # Rounding down, opposites add up to -0.
        return -add_r("u", -x, -y)
    total = add_r("n", x, y)
    large, small = tl.where(tl.abs(x) < tl.abs(y), y, x), tl.where(tl.abs(x) < tl.abs(y), x, y)
    return _step(mode, total, add_r("n", small, add_r("n", large, -total)))


def sub_r(mode, x, y):
    x, y = numerics.reals(x, y, f"sub_r{mode}")
    return add_r(mode, x, -y)


def mul_r(mode, x, y):
    x, y = numerics.reals(x, y, f"mul_r{mode}")
    if _is_native(mode):  # One zero leaves the sign of the other alone, and the mode decides which.
        zero = numerics.like(0, x.dtype)
        return ir.apply("fma", x, y, zero if mode == "d" else -zero, rounding=mode)
    return _narrow(mode, _widen(x, f"mul_r{mode}") * y)


def fma_r(mode, x, y, z):
    if mode == "n":
        return tl.fma(x, y, z)
    x, y, z = [numerics.real(each, f"fma_r{mode}") for each in ir.unify(f"fma_r{mode}", x, y, z)]
    if _is_native(mode):
        return ir.apply("fma", x, y, z, rounding=mode)
    if mode == "d":
        return -fma_r("u", -x, y, -z)
    return _narrow(mode, *numerics.exact_sum(_widen(x, f"fma_r{mode}") * y, z.to(tl.float64)))


def div_r(mode, x, y):
    x, y = numerics.reals(x, y, f"div_r{mode}")
    if _is_native(mode):
        return ir.apply("div", x, y, precise=True, rounding=mode)
    return _narrow(mode, _widen(x, f"div_r{mode}") / y)


def rcp_r(mode, x):
    return div_r(mode, 1, x)


def sqrt_r(mode, x):
    x = numerics.real(x, f"sqrt_r{mode}")
    if _is_native(mode):
        return ir.apply("sqrt", x, precise=True, rounding=mode)
    return _narrow(mode, tl.sqrt_rn(_widen(x, f"sqrt_r{mode}")))


def double2float_r(mode, x):
    x = tl.cast(x, tl.float64)
    if mode == "n" or mode == "z":
        return x.to(tl.float32, fp_downcast_rounding="rtne" if mode == "n" else "rtz")
    return _narrow(mode, x)


def _to_integer(mode, x, dtype):
    op = "rint" if mode == "n" else "trunc" if mode == "z" else "floor" if mode == "d" else "ceil"
    return ir.apply(op, numerics.real(x, "a conversion to an integer")).to(dtype)


def _to_float(mode, x, source, dtype):
    x = tl.cast(x, source)
    if mode == "n":
        return x.to(dtype)
    low = x & 0xFFFF  # Both parts are exact in fp64.
    total, tail = numerics.exact_sum((x - low).to(tl.float64), low.to(tl.float64))
    return _step(mode, total, tail) if dtype == tl.float64 else _narrow(mode, total, tail)


def float2int_r(mode, x):
    return _to_integer(mode, x, tl.int32)


def float2uint_r(mode, x):
    return _to_integer(mode, x, tl.uint32)


def float2ll_r(mode, x):
    return _to_integer(mode, x, tl.int64)


def float2ull_r(mode, x):
    return _to_integer(mode, x, tl.uint64)


def double2int_r(mode, x):
    return _to_integer(mode, x, tl.int32)


def double2uint_r(mode, x):
    return _to_integer(mode, x, tl.uint32)


def double2ll_r(mode, x):
    return _to_integer(mode, x, tl.int64)


def double2ull_r(mode, x):
    return _to_integer(mode, x, tl.uint64)


def int2float_r(mode, x):
    return _to_float(mode, x, tl.int32, tl.float32)


def uint2float_r(mode, x):
    return _to_float(mode, x, tl.uint32, tl.float32)


def ll2float_r(mode, x):
    return _to_float(mode, x, tl.int64, tl.float32)


def ull2float_r(mode, x):
    return _to_float(mode, x, tl.uint64, tl.float32)


def int2double_r(mode, x):
    return _to_float(mode, x, tl.int32, tl.float64)


def uint2double_r(mode, x):
    return _to_float(mode, x, tl.uint32, tl.float64)


def ll2double_r(mode, x):
    return _to_float(mode, x, tl.int64, tl.float64)


def ull2double_r(mode, x):
    return _to_float(mode, x, tl.uint64, tl.float64)
