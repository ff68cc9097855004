"""libdevice's error functions, and their inverses."""

import math

import ir
import numerics
import single
import tl

ERFINV_REACH_64 = 6.25

# fmt: off
# Chebyshev interpolants of (1 + 2x) exp(x^2) erfc(x) in t = (x - c) / (x + c), for all x >= 0, written out in
# powers of t. For fp32 c is 2, and for fp64 it is 4.
ERFCX_32 = (
    1.27697839, -0.0927638157, -0.16603109, 0.164050497, -0.0542119952, -0.0080247391, 0.0086892527,
    0.00123050322, -0.00139580509, -0.000370928411, 0.000160840346, 6.80751476e-05,
)
ERFCX_64 = (
    1.2329951186255526, -0.13962111684056228, 0.015379652102619974, 0.06809705425466839,
    -0.10103906603631811, 0.09373283499911264, -0.06633036581186058, 0.037167515526338006,
    -0.01619773406293477, 0.005031970069102256, -0.0007577732435942576, -0.0001992571524726518,
    0.00015062142608651945, -2.4397731143023292e-05, -1.1221135665965907e-05, 5.70657829924074e-06,
    2.9173425573089733e-07, -8.210647933297337e-07, 7.771943241086912e-08, 1.0631817593818149e-07,
    -2.0725802488181963e-08, -1.2338731403798444e-08, 3.2323973445082033e-09, 9.297625263709659e-10,
    -2.764120233734578e-10,
)

# Minimax fits: of erf(x) / x - 1 in x^2 below 7/8, and of log2(erfc(x)) / x in x from there to 4.
ERF_32 = (0.128379157, -0.376125505, 0.112824553, -0.0267914631, 0.00503218134, -0.000620325483)
LOG_ERFC_32 = (-1.62811378, -0.917108627, -0.151911452, 0.0330553106, -0.00464807259, 0.000309898105)

# The same of -log(erfc(x)) / x - 1 in x, up to 6. Where erfc is small, it need not be close.
LOG_ERFC_64 = (
    0.12837916709551256, 0.636619772367591, 0.10277260330131362, -0.019128446993054934,
    -0.00020919485443027805, 0.0016962076738659866, -0.0005901324509586872, 2.5904575045754732e-05,
    6.44202748104284e-05, -2.9575281989749355e-05, 3.1690958375243247e-06, 3.133630133399519e-06,
    -2.0377967667088837e-06, 5.7107056669423e-07, -1.1958635950815868e-08, -6.561990284595035e-08,
    3.454404409386697e-08, -1.0761845656398563e-08, 2.3580023366375327e-09, -3.7565539766490047e-10,
    4.296753895284443e-11, -3.3601530718398148e-12, 1.6127176629702648e-13, -3.587076723071159e-15,
)

# A minimax fit of erfinv(y) / y in w - 25/8, where w = -log(1 - y^2), for w up to ERFINV_REACH_64.
ERFINV_64 = (
    1.6536545626831027, 0.24015818242558826, -0.006033670871427754, -0.0007407025341539531,
    0.0001867342080242575, -1.3882523395796103e-05, -1.365469184436748e-06, 4.234788190832552e-07,
    -2.907038277324431e-08, -4.112661981683634e-09, 1.051218397618155e-09, -5.414238833891982e-11,
    -1.297695804509943e-11, 2.6303541395575095e-12, -8.1170131802431e-14, -3.9989703225764416e-14,
    6.5947053565445954e-15, -4.2874141546139266e-17, -1.300394676713637e-16, 1.5760387440836246e-17,
    1.144428149505318e-18, -3.5757469921766936e-19, -1.0093799727523777e-21, 3.3761910758170524e-21,
)
# fmt: on


def _scaled_tail(x):
    """exp(x^2) erfc(x), for x >= 0."""
    centre = numerics.pick(x, 2, 4)
    t = 1 - 2 * centre / (x + centre)
    return numerics.polynomial(t, numerics.pick(x, ERFCX_32, ERFCX_64)) * 0.5 / (x + 0.5)


def _gaussian(x, factor):
    """exp(factor x^2), where the factor is a power of two. The square's rounding error is put back."""
    near = numerics.limited(x, 50.0)
    square, lost = numerics.exact_product(near, factor * near)
    return numerics.exp(square) * (1 + lost)


def _single_erf(x):
    size = tl.abs(x)
    near, within = numerics.fma(size, numerics.polynomial(x * x, ERF_32), size), tl.minimum(size, 4.0)
    complement = tl.exp2(within * numerics.polynomial(within, LOG_ERFC_32))
    return tl.where(size >= 0.875, 1 - complement, near)


def _double_erf(x):
    size = tl.abs(x)
    p, n = numerics.split_exp(numerics.fma(-size, numerics.polynomial(size, LOG_ERFC_64), -size))
    power = numerics.power_of_two(n, x.dtype)
    return tl.where(size > 6, 1, numerics.fma(-p, power, 1 - power))


def _erf(x):
    return numerics.with_sign(numerics.pick(x, _single_erf, _double_erf)(x), x)


def erfc(x):
    x = numerics.real(x, "erfc")
    tail = _gaussian(x, -1) * _scaled_tail(tl.abs(x))
    return tl.where(x < 0, 2 - tail, tail)


def erfcx(x):
    x = numerics.real(x, "erfcx")
    scaled = _scaled_tail(tl.abs(x))
    return tl.where(x < 0, 2 * _gaussian(x, 1) - scaled, scaled)


def normcdf(x):
    x = numerics.real(x, "normcdf")
    tail = 0.5 * _gaussian(x, -0.5) * _scaled_tail(tl.abs(x) * math.sqrt(0.5))
    return tl.where(x < 0, tail, 1 - tail)


def _invert_far(complement):
    """The x whose erfc is that, by Newton's method on the logarithm, from the leading term of its series."""
    logarithm = tl.log(complement)
    x = tl.sqrt(-logarithm - 0.5 * tl.log(1 - math.pi * logarithm))
    for _ in range(numerics.pick(x, 2, 3)):
        scaled = _scaled_tail(x)
        x += (tl.log(scaled) - x * x - logarithm) * (math.sqrt(math.pi) / 2) * scaled
    return tl.where(complement == 0, math.inf, x)


def _invert(y, complement):
    """The x whose erf is y, given also 1 - |y|, which may be more precise."""
    rest = complement * (2 - complement)
    if y.dtype == tl.float32:
        usual = y * single.erfinv_ratio(rest)
        is_far = rest < 2.0**-23
    else:
        w = -tl.log(rest)
        usual = y * numerics.polynomial(w - ERFINV_REACH_64 / 2, ERFINV_64)
        is_far = w > ERFINV_REACH_64
    return ir.where_rarely(is_far, numerics.with_sign(_invert_far(complement), y), usual)


def erfinv(y):
    if numerics.real(y, "erfinv").dtype == tl.float32:  # It cannot come near enough to 1 to be far.
        return y * single.erfinv_ratio(numerics.fma(-y, y, 1))
    return _invert(y, 1 - tl.abs(y))


def erfcinv(q):
    q = numerics.real(q, "erfcinv")
    return _invert(numerics.plus(-q, 1), tl.where(q < 1, q, numerics.plus(-q, 2)))


def normcdfinv(p):
    return -math.sqrt(2) * erfcinv(2 * numerics.real(p, "normcdfinv"))
