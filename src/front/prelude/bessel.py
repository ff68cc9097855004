"""libdevice's Bessel functions. Orders 0 and 1 are a polynomial near zero, and beyond that a wave or an
exponential over the root of x. Higher orders follow from those, in fp64."""

import math

import angles
import ir
import numerics
import single
import tl

# Each of these pairs is for fp32 and for fp64. The first is for J and Y, and the others for I.
WAVES_FROM = (4, 8)
GROWTH_FROM = (10, 16)
GROWTH_OVERFLOWS = (95.0, 716.0)

# The tables are minimax fits, by order. Below WAVES_FROM, J = x^order first and
# Y = 2/pi (J log(x) - order / x) + x^order second. These are in x^2, less the middle of its interval.
# fmt: off
FIRST_32 = (
    (
        -0.196548089, -0.0707449988, 0.00749262655, -0.000255921972, 4.48060291e-06,
        -4.81865712e-08, 3.5296957e-10, -1.85974565e-12,
    ),
    (
        0.141489998, -0.0299705043, 0.00153553206, -3.58451143e-05, 4.81856773e-07,
        -4.22446256e-09, 2.6154124e-11, -1.1865514e-13,
    ),
)
FIRST_64 = (
    (
        0.04582966485981376, 0.029071913977995533, -0.0006332707842648268, -2.4660913319997736e-05,
        9.902758227765041e-07, -1.5123726303789547e-08, 1.3596271031332872e-10, -8.286651750906418e-13,
        3.6908013391475385e-15, -1.2606333333525924e-17, 3.4171065919490325e-20, -7.543268437902033e-23,
        1.3839499619880604e-25, -2.1455186988564353e-28, 2.8623475521618832e-31, -3.273169529994429e-34,
    ),
    (
        -0.05814382795599107, 0.002533083137059311, 0.00014796547991998666, -7.922206582212225e-06,
        1.5123726303789037e-07, -1.6315525237574755e-09, 1.1601312451306762e-11, -5.905282143977091e-14,
        2.2691399987646364e-16, -6.834212820598044e-19, 1.6595192683056216e-21, -3.321531591450788e-24,
        5.5781772092616814e-27, -7.977659238013723e-30, 9.873047582217442e-33, -1.0433677526405306e-35,
    ),
)
SECOND_32 = (
    (
        0.558383942, 0.0063659614, -0.00630776817, 0.000293743098, -6.02047021e-06,
        7.17696054e-08, -5.67077718e-10, 3.1683729e-12,
    ),
    (
        0.0824863464, 0.0189584978, -0.00157462992, 4.5050856e-05, -6.8519347e-07,
        6.57187149e-09, -4.26229815e-11,
    ),
)
SECOND_64 = (
    (
        -0.38225065445942497, -0.025888621573764332, 0.0016084926551509207, 4.3983863431707926e-06,
        -1.027629598447347e-06, 2.0032437990403588e-08, -2.0392003558789466e-10, 1.349458694491498e-12,
        -6.389874265593265e-15, 2.2912405669603197e-17, -6.465532425652658e-20, 1.476962451702244e-22,
        -2.791561806828225e-25, 4.442900825687693e-28, -6.0693161937475575e-31, 7.088175834160699e-34,
    ),
    (
        0.07075985882118005, -0.007605544712247848, 2.2819894258782746e-05, 7.173830934652626e-06,
        -1.8730010852747247e-07, 2.340908921433355e-09, -1.8280704350314146e-11, 9.960759023379547e-14,
        -4.036495224322046e-16, 1.2697208312641666e-18, -3.198330484033405e-21, 6.6071935231393245e-24,
        -1.1408555715112849e-26, 1.6724318228696964e-29, -2.1166315684154864e-32, 2.2816988197933706e-35,
    ),
)

# From there on, J + iY = modulus / sqrt(x) exp(i (x - (2 order + 1) pi/4 + phase / x)). These are in 1 / x^2.
MODULUS_32 = (
    (0.797884524, -0.0498545729, 0.0805909112, -0.31611833, 1.02626276),
    (0.797884583, 0.149585664, -0.151612133, 0.488399625, -1.48125041),
)
MODULUS_64 = (
    (
        0.7978845608028651, -0.0498677850484777, 0.08259351516955565, -0.433124944387677,
        4.664306640625, -84.5098876953125, 2196.78125, -66437.0625,
        1819001.0, -34939872.0, 327401728.0,
    ),
    (
        0.7978845608028653, 0.1496033551494139, -0.15427845594709422, 0.6425301652575928,
        -6.173000335693359, 105.0506591796875, -2632.83203125, 78021.125,
        -2113498.0, 40369120.0, -377090560.0,
    ),
)
PHASE_32 = (
    (-0.124998063, 0.064624168, -0.175246075, 0.519647658),
    (0.374999583, -0.163904488, 0.353788912, -1.51418316, 4.88674212),
)
PHASE_64 = (
    (
        -0.12499999999994536, 0.06510416643161061, -0.2095699711649849, 1.637829762568078,
        -23.382888793945312, 513.0830078125, -14121.7578125, 374430.75,
        -7217248.0, 68955648.0,
    ),
    (
        0.3749999999999583, -0.16406249974746726, 0.370898048909395, -2.3691269269213433,
        30.518218994140625, -633.35986328125, 16914.328125, -441587.75,
        8444616.0, -80336384.0,
    ),
)

# Below GROWTH_FROM, I = x^order modified. These are in x^2.
MODIFIED_32 = (
    (
        1, 0.249999925, 0.0156250615, 0.000434009475, 6.78415381e-06,
        6.76399168e-08, 4.78284523e-10, 2.21930287e-12, 1.21717889e-14, 4.30673571e-18,
        1.84025663e-19,
    ),
    (
        0.5, 0.0625, 0.0026041714, 5.42521884e-05, 6.78321157e-07,
        5.64149971e-09, 3.40180939e-11, 1.41307539e-13, 6.48834014e-16, 3.709721e-19,
        7.99660055e-21,
    ),
)
MODIFIED_64 = (
    (
        1.0, 0.24999999999999978, 0.01562500000000027, 0.00043402777777767557,
        6.781684027797084e-06, 6.781684027559182e-08, 4.709502798703397e-10, 2.4028075409865204e-12,
        9.385967311721241e-15, 2.8969024999672736e-17, 7.242277047143458e-20, 1.4963050579836758e-22,
        2.5981578225912286e-25, 3.83959758654403e-28, 4.925347661018843e-31, 5.316431813415857e-34,
        5.856686798457555e-37, 2.9548234840754e-40, 7.120286241351556e-43, -2.629430841751882e-46,
        5.5529688492220644e-49,
    ),
    (
        0.5, 0.0625, 0.00260416666666668, 5.425347222221626e-05,
        6.781684027788601e-07, 5.6514033563707656e-09, 3.3639305700729214e-11, 1.5017547149847561e-13,
        5.214426224958982e-16, 1.4484513892639702e-18, 3.2919416632275197e-21, 6.234637031931753e-24,
        9.992582997595195e-27, 1.3715430340369537e-29, 1.6402481965024965e-32, 1.6682824752623664e-35,
        1.6995295297350534e-38, 8.760425354967392e-42, 1.7837187081506925e-44, -5.682292553412434e-48,
        1.2817043819195627e-50,
    ),
)

# From there on, I = growth exp(x) / sqrt(x). These are in 1 / x.
GROWTH_32 = (
    (0.398942292, 0.0498654954, 0.0282196477, 0.0249708928, 0.0849895775),
    (0.398942262, -0.14960061, -0.046953585, -0.035821341, -0.105828233),
)
GROWTH_64 = (
    (
        0.39894228040143265, 0.049867785050285426, 0.02805062901294051, 0.02921942734508623,
        0.0447390095930883, 0.09087570630020236, 0.21384835243225098, 1.1914596557617188,
        -8.840484619140625, 169.297607421875, -1270.8955078125, 5205.08984375,
    ),
    (
        0.3989422804014327, -0.1496033551506518, -0.04675104840095177, -0.040907191072519826,
        -0.05752227073955151, -0.11102880389228041, -0.25437211990356445, -1.3316545486450195,
        9.275611877441406, -181.1148681640625, 1354.166015625, -5563.4296875,
    ),
)
# fmt: on


def _fitted(x, order, single_tables, double_tables):
    return numerics.polynomial(x, numerics.pick(x, single_tables, double_tables)[order])


def _near(x, order, *tables):
    middle = numerics.pick(x, *WAVES_FROM) ** 2 / 2
    return _fitted(numerics.fma(x, x, -middle), order, *tables) * (x if order else 1)


def _wave(x, order, quadrants):
    """Y, or one quadrant further on, J."""
    root = numerics.moderate_rsqrt(x)
    inverse = root * root
    modulus = _fitted(inverse * inverse, order, MODULUS_32, MODULUS_64)
    phase = _fitted(inverse * inverse, order, PHASE_32, PHASE_64)

    # An eighth of a turn back is also an eighth on, from the quadrant before. One of the two is even.
    quadrant, r = angles.quarter_turns(x)
    quadrant += quadrants - order
    r += tl.where((quadrant & 1) == 0, numerics.like(-math.pi / 4, x.dtype), math.pi / 4)
    wave = root * modulus * angles.rough_sine(numerics.fma(inverse, phase, r))
    return tl.where(x == math.inf, 0, tl.where((quadrant & 2) == 0, wave, -wave))


def _first_kind(x, order):
    size = tl.abs(x)
    near = _near(size, order, FIRST_32, FIRST_64)
    value = ir.where_lazily(size >= numerics.pick(x, *WAVES_FROM), _wave(size, order, 1), near)
    return numerics.with_sign(value, x) if order else value


def _second_kind(x, order):
    singular = tl.log(x) * _near(x, order, FIRST_32, FIRST_64)
    near = numerics.fma(singular, 2 / math.pi, _near(x, order, SECOND_32, SECOND_64))
    if order:
        near = tl.where(x == 0, -math.inf, near - numerics.divide(2 / math.pi, x))
    return numerics.piecewise(x >= numerics.pick(x, *WAVES_FROM), _wave(x, order, 0), near)


def _growth(size, order):
    """Part of the exponential is held back, as it overflows before the result."""
    held_back = 8
    size = numerics.limited(size, numerics.pick(size, *GROWTH_OVERFLOWS))
    root = numerics.moderate_rsqrt(size)
    growth = _fitted(root * root, order, GROWTH_32, GROWTH_64)
    return numerics.moderate_exp(size - held_back) * (growth * root * math.exp(held_back))


def _modified(x, order):
    size = tl.abs(x)
    near = _fitted(x * x, order, MODIFIED_32, MODIFIED_64) * (size if order else 1)
    value = ir.where_lazily(size >= numerics.pick(x, *GROWTH_FROM), _growth(size, order), near)
    return numerics.with_sign(value, x) if order else value


def j0(x):
    return _first_kind(numerics.real(x, "j0"), 0)


def j1(x):
    return _first_kind(numerics.real(x, "j1"), 1)


def y0(x):
    return _second_kind(numerics.real(x, "y0"), 0)


def y1(x):
    return _second_kind(numerics.real(x, "y1"), 1)


def cyl_bessel_i0(x):
    return _modified(numerics.real(x, "cyl_bessel_i0"), 0)


def cyl_bessel_i1(x):
    return _modified(numerics.real(x, "cyl_bessel_i1"), 1)


def _orders(n, x, use):
    """Both in one shape, and the highest order among them."""
    n, x = tl.broadcast(tl.cast(n, tl.int32), numerics.real(x, use).to(tl.float64))
    return n, x, tl.max(n) if len(n.shape) else n


def _climb(n, x, highest, zeroth, first):
    """The recurrence that J and Y share, upward. For J it is stable only below order x."""
    inverse = 1 / x
    previous, current = zeroth, first
    for k in range(1, highest):
        following = numerics.fma((2 * k).to(tl.float64) * inverse, current, -previous)
        goes_on = (k < n) & (tl.abs(current) != math.inf)
        previous, current = current, tl.where(goes_on, following, current)
    return tl.where(n == 0, zeroth, current)


def _descend(n, x, highest):
    """J of order n over J of order 1, and that over J of order 0, from the ratios of neighbouring orders.
    Their first guess is forgotten within some multiple of the cube root of n, if x is below n."""
    margin = (8 * single.guess_cbrt(highest.to(tl.float32))).to(tl.int32) + 6
    ratio, product = tl.zeros_like(x), tl.full(x.shape, 1, tl.float64)
    for k in range(highest + margin, 0, -1):
        product = tl.where(k < n, product * ratio, product)
        ratio = x * numerics.moderate_reciprocal(numerics.fma(-x, ratio, (2 * k).to(tl.float64)))
    return product, ratio


def jn(n, x):
    n, wide, highest = _orders(n, x, "jn")
    product, ratio = _descend(n, wide, highest)
    zeroth, first = j0(wide), j1(wide)
    descended = product * tl.where(tl.abs(zeroth) > tl.abs(first), zeroth * ratio, first)
    value = tl.where(tl.abs(wide) >= n, _climb(n, wide, highest, zeroth, first), descended)
    return tl.where(n < 0, math.nan, value).to(numerics.real(x, "jn").dtype)


def yn(n, x):
    n, wide, highest = _orders(n, x, "yn")
    value = _climb(n, wide, highest, y0(wide), y1(wide))
    return tl.where(n < 0, math.nan, value).to(numerics.real(x, "yn").dtype)
