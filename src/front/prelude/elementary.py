"""`tl.math`, all of which is also in `tl`. In fp32, exp, exp2, sqrt and rsqrt are the GPU's fast ones."""

import angles
import ir
import libdevice
import numerics
import tl


def abs(x):
    x = ir.number(x, "tl.abs")
    return x if x.dtype.is_int_unsigned() else ir.apply("abs", x)


def exp(x):
    x = numerics.real(x, "tl.exp")
    return ir.apply("exp2", x * numerics.LOG2E) if x.dtype == tl.float32 else numerics.exp(x)


def exp2(x):
    x = numerics.real(x, "tl.exp2")
    return ir.apply("exp2", x) if x.dtype == tl.float32 else numerics.exp2(x)


def log(x):
    return numerics.log(numerics.real(x, "tl.log"))


def log2(x):
    return numerics.log2(numerics.real(x, "tl.log2"))


def sin(x):
    x = numerics.real(x, "tl.sin")
    return numerics.with_sign(angles.sine_in_quadrant(*angles.quarter_turns(x)), x)


def cos(x):
    quadrant, r = angles.quarter_turns(numerics.real(x, "tl.cos"))
    return angles.sine_in_quadrant(quadrant + 1, r)


def erf(x):
    return libdevice._erf(numerics.real(x, "tl.erf"))


def sqrt(x):
    return ir.apply("sqrt", numerics.real(x, "tl.sqrt"))


def sqrt_rn(x):
    return ir.apply("sqrt", numerics.real(x, "tl.sqrt_rn"), precise=True)


def rsqrt(x):
    return ir.apply("rsqrt", numerics.real(x, "tl.rsqrt"))


def floor(x):
    return ir.apply("floor", numerics.real(x, "tl.floor"))


def ceil(x):
    return ir.apply("ceil", numerics.real(x, "tl.ceil"))


def fdiv(x, y, ieee_rounding=False, approx=False):
    assert not (ieee_rounding and approx), "tl.fdiv cannot be both approx and ieee_rounding"
    quotient = (x if isinstance(y, tl.tensor) else ir.number(x, "tl.fdiv")) / y
    if ieee_rounding:
        return numerics.divide(x, numerics.like(y, quotient.dtype))
    return quotient


def div_rn(x, y):
    return numerics.divide(*numerics.reals(x, y, "tl.div_rn"))


def fma(x, y, z):
    x, y, z = ir.unify("tl.fma", x, y, z)
    return ir.apply("fma", x, y, z) if x.dtype.is_floating() else x * y + z


def umulhi(x, y):
    x, y = tl._integers(x, "tl.umulhi"), tl._integers(y, "tl.umulhi")
    dtype = (x + y).dtype
    assert dtype.int_bitwidth >= 32, (f"tl.umulhi takes 32 or 64 bits, not {dtype}", "cast it with .to()")
    unsigned = tl.get_int_dtype(dtype.int_bitwidth, False)
    return ir.apply("mul_high", x.to(unsigned), y.to(unsigned)).to(dtype)
