"""libdevice's bitcasts and its functions of integers."""

import ir
import tl


def int_as_float(x):
    return tl.cast(x, tl.float32, bitcast=True)


def uint_as_float(x):
    return tl.cast(x, tl.float32, bitcast=True)


def float_as_int(x):
    return tl.cast(x, tl.int32, bitcast=True)


def float_as_uint(x):
    return tl.cast(x, tl.uint32, bitcast=True)


def longlong_as_double(x):
    return tl.cast(x, tl.float64, bitcast=True)


def double_as_longlong(x):
    return tl.cast(x, tl.int64, bitcast=True)


def double2hiint(x):
    return (double_as_longlong(x) >> 32).to(tl.int32)


def double2loint(x):
    return double_as_longlong(x).to(tl.int32)


def hiloint2double(high, low):
    return longlong_as_double(tl.cast(high, tl.int64) << 32 | tl.cast(low, tl.uint32))


def rcp64h(x):
    """A reciprocal that takes and gives only the high word."""
    return hiloint2double(double2hiint(1 / hiloint2double(double2hiint(x), 0)), 0)


def _word(x, use):
    x = tl._integers(x, use)
    assert x.dtype.int_bitwidth >= 32, (f"{use} takes 32 or 64 bits, but this is {x}", "cast it with .to()")
    return x


def clz(x):
    return ir.apply("clz", _word(x, "clz")).to(tl.int32)


def popc(x):
    return ir.apply("popcount", _word(x, "popc")).to(tl.int32)


def ffs(x):
    x = _word(x, "ffs")
    return x.dtype.int_bitwidth - clz(x & -x)


def brev(x):
    width = _word(x, "brev").dtype.int_bitwidth
    bits = x.to(tl.get_int_dtype(width, False))
    for level in range(tl._log2(width)):
        run = 1 << level
        lower_runs = ((1 << width) - 1) // ((1 << run) + 1)
        bits = (bits & lower_runs) << run | (bits >> run) & lower_runs
    return bits.to(x.dtype)


def mulhi(x, y):
    return ir.apply("mul_high", _word(x, "mulhi"), _word(y, "mulhi"))


def mul24(x, y):
    return (_word(x, "mul24") << 8 >> 8) * (_word(y, "mul24") << 8 >> 8)


def sad(x, y, z):
    return tl.maximum(x, y) - tl.minimum(x, y) + z


def hadd(x, y):
    return (x & y) + ((x ^ y) >> 1)


def rhadd(x, y):
    return (x | y) - ((x ^ y) >> 1)


def byte_perm(x, y, selector):
    source = tl.cast(y, tl.uint64) << 32 | tl.cast(x, tl.uint32)
    return sum((source >> (selector >> 4 * i & 7) * 8 & 255) << 8 * i for i in range(4)).to(tl.int32)
