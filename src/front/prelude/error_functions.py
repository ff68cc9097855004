"""libdevice's error functions, and their inverses."""

import math

import ir
import numerics
import single
import tl

GAUSSIAN_REACH = 50.0  # Beyond this, exp(-x^2 / 2) is zero.
FLAT_FROM = 2.0**64  # From here on, x exp(x^2) erfc(x) is constant.
ERFINV_REACH_64 = 8  # A whole warp waits for one argument beyond this, so few must be.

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

# A minimax fit of erfinv(y) / y in w - 4, where w = -log(1 - y^2), for w up to ERFINV_REACH_64.
ERFINV_64 = (
    1.8587791124269735, 0.22835468533769018, -0.007221059951837038, -0.00020397201750243916,
    0.00011887778912489068, -1.5515141180917444e-05, 4.865424461626648e-07, 1.772437259911979e-07,
    -3.3436462375804396e-08, 1.8500511805126238e-09, 2.909965740881802e-10, -7.176328502836174e-11,
    5.2413157950574154e-12, 4.658773391691817e-13, -1.5370416386604894e-13, 1.378641500774544e-14,
    6.520291546535535e-16, -3.291810350652305e-16, 3.653744088397131e-17, 6.999817747285407e-19,
    -8.072067645782818e-19, 8.90886743761994e-20, 5.01620431536352e-21, -1.7635476970353043e-21,
    5.348080215846487e-23, 1.2455531741080448e-23, -8.138843459315423e-25,
)

# The same of erfcinv(q) / sqrt(v) in v^(-1/4) - 3/8, where v = -log(q), from where the usual form ends.
FAR_32 = (0.97477853, -0.21726656, -0.595288664, -0.338351221, 0.703219033, 0.334083134)
FAR_64 = (
    0.9747785253250614, -0.21726601543314128, -0.5952798713866412, -0.3388050715570435,
    0.702344802557844, 0.419113081109048, -0.41384306972894686, -0.25163186099267587,
    -0.48956133921480255, 0.7511975079887175, 0.35817766189575195, -0.1105237603187561,
    -1.5235185623168945, 1.7288217544555664, 0.15209460258483887, 1.1818466186523438,
    -13.815826416015625, 20.903289794921875,
)
# fmt: on


def _bounded_tail(x):
    """(x + 1/2) exp(x^2) erfc(x), for x from zero to FLAT_FROM."""
    centre = numerics.pick(x, 2, 4)
    t = numerics.fma(numerics.moderate_reciprocal(x + centre), -2 * centre, 1)
    return 0.5 * numerics.polynomial(t, numerics.pick(x, ERFCX_32, ERFCX_64))


def _scaled_tail(x):
    """exp(x^2) erfc(x), for x from zero to GAUSSIAN_REACH."""
    return _bounded_tail(x) * numerics.moderate_reciprocal(x + 0.5)


def _gaussian(x, factor):
    """exp(factor x^2), where the factor is a power of two. The square's rounding error is put back."""
    square, lost = numerics.exact_product(x, factor * x)
    return numerics.exp(square) * (1 + lost)


def _within_reach(x):
    return numerics.limited(tl.abs(x), GAUSSIAN_REACH)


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
    size = _within_reach(numerics.real(x, "erfc"))
    tail = _gaussian(size, -1) * _scaled_tail(size)
    return tl.where(x < 0, 2 - tail, tail)


def erfcx(x):
    size = tl.abs(numerics.real(x, "erfcx"))
    scaled = _bounded_tail(numerics.limited(size, FLAT_FROM)) / (size + 0.5)
    return tl.where(x < 0, 2 * _gaussian(_within_reach(x), 1) - scaled, scaled)


def normcdf(x):
    size = _within_reach(numerics.real(x, "normcdf"))
    tail = 0.5 * _gaussian(size, -0.5) * _scaled_tail(size * math.sqrt(0.5))
    return tl.where(x < 0, tail, 1 - tail)


def _invert_far(v):
    """The x whose erfc is exp(-v)."""
    inverse_root = numerics.moderate_rsqrt(v)
    quarter = inverse_root * numerics.moderate_rsqrt(inverse_root)
    return v * inverse_root * numerics.polynomial(quarter - 0.375, numerics.pick(v, FAR_32, FAR_64))


# These two give the x whose erf is y. They are also given 1 - |y|, which may be more precise.


def _single_inverse(y, complement):
    """The complement is scaled up, as log2 would take a subnormal for zero."""
    shift = 24
    rest = complement * (2 - complement)
    v = (shift - ir.apply("fast_log2", complement * 2.0**shift)) * numerics.LN2
    far = numerics.with_sign(tl.where(complement == 0, math.inf, _invert_far(v)), y)
    return ir.where_lazily(rest < 2.0**-23, far, y * single.erfinv_ratio(rest))


def _double_inverse(y, complement):
    """Both forms share one logarithm, of a product that is scaled so as never to be subnormal."""
    shift = 64
    rest = complement * numerics.fma(complement, -(2.0**shift), 2.0 ** (shift + 1))
    w = -numerics.log_of_normal(rest, -shift)
    usual = y * numerics.polynomial(w - ERFINV_REACH_64 / 2, ERFINV_64)

    log_of_factor = numerics.polynomial(complement, (numerics.LN2, -1 / 2, -1 / 8, -1 / 24))
    edge = tl.where(complement == 0, math.inf, math.nan)
    far = numerics.with_sign(tl.where(complement > 0, _invert_far(w + log_of_factor), edge), y)
    return numerics.piecewise(rest < math.exp(-ERFINV_REACH_64) * 2.0**shift, far, usual)


def erfinv(y):
    if numerics.real(y, "erfinv").dtype == tl.float32:  # It cannot come near enough to 1 to be far.
        return y * single.erfinv_ratio(numerics.fma(-y, y, 1))
    return _double_inverse(y, 1 - tl.abs(y))


def erfcinv(q):
    q = numerics.real(q, "erfcinv")
    invert = numerics.pick(q, _single_inverse, _double_inverse)
    return invert(numerics.plus(-q, 1), tl.where(q < 1, q, numerics.plus(-q, 2)))


def normcdfinv(p):
    return -math.sqrt(2) * erfcinv(2 * numerics.real(p, "normcdfinv"))
